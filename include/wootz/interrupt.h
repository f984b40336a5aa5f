#pragma once

namespace wootz {

/// Lets the program stop a long evaluation between two kernels.
struct InterruptHandler {
  /// Asked before each kernel, under the lock of all evaluation: it must not wait or use arrays.
  bool (*pending)();
  /// Called on the same thread, with no lock, if `pending` said so. It throws to abandon the
  /// evaluation, whose unfinished arrays stay lazy, or returns to go on with it.
  void (*handle)();
};

/// Replaces the process's handler. The default value is none.
void set_interrupt_handler(InterruptHandler handler);

}  // namespace wootz
