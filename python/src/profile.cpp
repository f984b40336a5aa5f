#include "bindings.h"

namespace wootz::python {

void bind_profile(nb::module_& /*module*/) {}

}  // namespace wootz::python
