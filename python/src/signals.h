#pragma once

#include "bindings.h"

namespace wootz::python {

/// What Python's handler of SIGINT raised during an evaluation.
class Interrupted : public nb::python_error {};

/// Makes the main thread's evaluations run Python's handler of SIGINT between kernels.
void watch_for_interrupts();

}  // namespace wootz::python
