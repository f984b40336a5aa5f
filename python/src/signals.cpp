// Python tells of a pending signal only to the holder of the GIL, which must not be waited for under
// the evaluation lock. So our own handler stands before Python's, and notes the signal too.

#include "signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "wootz/interrupt.h"

namespace wootz::python {
namespace {

std::atomic<bool> signalled = false;
/// Set once, so that a later handler which calls ours is never called by ours.
std::atomic<void (*)(int)> pythons_handler = nullptr;

void note_signal(int number) {
  pythons_handler.load()(number);
  signalled = true;
}

bool on_main_thread() { return gettid() == getpid(); }

/// Each `signal.signal` puts Python's handler back.
void stand_before_python() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN || (action.sa_flags & SA_SIGINFO) != 0)
    return;
  if (pythons_handler == nullptr) pythons_handler = action.sa_handler;
  if (action.sa_handler != pythons_handler || !on_main_thread()) return;
  action.sa_handler = note_signal;
  sigaction(SIGINT, &action, nullptr);
}

bool pending() { return signalled && on_main_thread() && signalled.exchange(false); }

void run_pythons_handlers() {
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw Interrupted();
}

}  // namespace

void watch_for_interrupts() { set_interrupt_handler({stand_before_python, pending, run_pythons_handlers}); }

}  // namespace wootz::python
