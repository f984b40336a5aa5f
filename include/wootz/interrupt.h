#pragma once

namespace wootz {

/// Lets the program stop a long evaluation between two kernels, or while it waits for the GPU.
struct InterruptHandler {
  /// Called before a run of several kernels, and in a long wait. Like `pending`, it may run under the lock
  /// of all evaluation, so it must not wait or use arrays.
  void (*watch)();
  /// Asked before each kernel, and again and again in a wait.
  bool (*pending)();
  /// Called on the same thread, with no lock, if `pending` said so. It throws to abandon the
  /// evaluation, whose unfinished arrays stay lazy, or returns to go on with it.
  void (*handle)();
};

/// Replaces the process's handler. Any of its functions may be null.
void set_interrupt_handler(InterruptHandler handler);

/// Wootz never recovers from an exception that has this among its bases, or from one that is no
/// `std::exception`.
class Interruption {};

}  // namespace wootz
