#pragma once

#include "bindings.h"
#include "wootz/interrupt.h"

namespace wootz::python {

/// What a signal's handler raised during an evaluation, or another of Python's requests to stop.
class Interrupted : public nb::python_error, public Interruption {};

/// Makes the main thread's evaluations run Python's handler of SIGINT between kernels, and those of
/// daemon threads stop there when the interpreter ends.
void watch_for_interrupts();

}  // namespace wootz::python
