#pragma once

#include "bindings.h"
#include "wootz/interrupt.h"

namespace wootz::python {

/// What a signal's handler raised during an evaluation, or another of Python's requests to stop.
class Interrupted : public nb::python_error, public Interruption {};

/// `fun(*positional, **named)`, for a function of the user's. If Python ends a daemon thread inside it,
/// the thread stops there, and the caller's objects are not let go without the GIL.
nb::object call_back(nb::handle fun, nb::handle positional, nb::handle named = {});

/// Makes the main thread's evaluations run Python's handler of SIGINT between kernels, and those of
/// daemon threads stop there when the interpreter ends.
void watch_for_interrupts();

}  // namespace wootz::python
