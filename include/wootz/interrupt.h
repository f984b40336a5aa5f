#pragma once

namespace wootz {

/// Lets the program stop a long evaluation between two kernels.
struct InterruptHandler {
  /// Called before a run of several kernels. Like `pending`, it runs under the lock of all evaluation,
  /// so it must not wait or use arrays.
  void (*watch)();
  /// Asked before each kernel.
  bool (*pending)();
  /// Called on the same thread, with no lock, if `pending` said so. It throws to abandon the
  /// evaluation, whose unfinished arrays stay lazy, or returns to go on with it.
  void (*handle)();
};

/// Replaces the process's handler. Any of its functions may be null.
void set_interrupt_handler(InterruptHandler handler);

}  // namespace wootz
