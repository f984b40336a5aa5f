#pragma once

// The calls to the program's `InterruptHandler`.

#include "core/buffer.h"

namespace wootz::runtime {

/// Carries an interrupt out to where no lock is held, and `handle_interrupt` may be called.
struct Paused {};

void watch_for_interrupts();
void pause_if_interrupted();
void handle_interrupt();

/// Waits until `fence.wait()` would not block, or throws `Paused`.
void await_or_pause(const Fence& fence);
/// `fence.wait()`, which handles interrupts meanwhile. No lock may be held.
void await(const Fence& fence);

}  // namespace wootz::runtime
