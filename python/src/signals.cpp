// Python tells of a pending signal only to the holder of the GIL, which must not be waited for under
// the evaluation lock. So our own handler stands before Python's, and notes the signal too.

#include "signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <exception>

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

/// Once the interpreter has ended, the thread that ended it.
std::atomic<pid_t> last_thread = 0;
std::terminate_handler earlier_terminate = nullptr;

bool is_left_behind() { return last_thread != 0 && last_thread != gettid(); }

[[noreturn]] void sleep_until_exit() {
  while (true) pause();
}

/// The libraries that kernels call, and the compiler, are about to destroy their static objects.
void stop_daemon_threads() {
  last_thread = gettid();
  // It waits for the evaluation lock, and so for the kernel that is running.
  counters();
}

/// Before 3.14, Python ends a daemon thread that asks for the GIL at exit by unwinding its stack,
/// which a destructor's frame does not allow.
[[noreturn]] void spare_daemon_threads() {
  if (Py_IsInitialized() == 0 && !on_main_thread()) sleep_until_exit();
  earlier_terminate();
  std::abort();
}

bool pending() { return (signalled && on_main_thread() && signalled.exchange(false)) || is_left_behind(); }

void run_pythons_handlers() {
  if (is_left_behind()) sleep_until_exit();
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw Interrupted();
}

}  // namespace

nb::object call_back(nb::handle fun, nb::handle positional, nb::handle named) {
  const nb::tuple arguments(positional);
  // Unwinding into this frame terminates, and so comes to `spare_daemon_threads`.
  const auto call = [&]() noexcept { return PyObject_Call(fun.ptr(), arguments.ptr(), named.ptr()); };
  PyObject* result = call();
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void watch_for_interrupts() {
  set_interrupt_handler({stand_before_python, pending, run_pythons_handlers});
  Py_AtExit(stop_daemon_threads);
  earlier_terminate = std::set_terminate(spare_daemon_threads);
}

}  // namespace wootz::python
