#pragma once

#include "convert.h"
#include "wootz/indexing.h"

namespace wootz::python {

/// `a` with `a[key]` updated by `value`.
array updated_item(const array& a, nb::handle key, nb::handle value, Update update);

}  // namespace wootz::python
