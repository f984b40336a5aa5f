#include "runtime/interrupts.h"

#include <chrono>
#include <thread>

#include "cuda/backend.h"
#include "wootz/interrupt.h"

namespace wootz {
namespace {

std::atomic<void (*)()> watch = nullptr, handle = nullptr;
std::atomic<bool (*)()> pending = nullptr;

}  // namespace

void set_interrupt_handler(InterruptHandler handler) {
  handle = handler.handle;
  pending = handler.pending;
  watch = handler.watch;
}

void runtime::watch_for_interrupts() {
  if (const auto call = watch.load()) call();
}

void runtime::pause_if_interrupted() {
  if (const auto call = pending.load(); call != nullptr && call()) throw Paused();
}

void runtime::handle_interrupt() {
  if (const auto call = handle.load()) call();
}

void runtime::await_or_pause(const Fence& fence) {
  using namespace std::chrono_literals;
  // The driver's own wait spins too, but cannot be left. To yield would cost a time slice on a busy
  // machine, so only a long wait sleeps.
  constexpr auto kShort = 100us, kNap = 100us;
  constexpr auto kLong = 100ms;
  const auto start = std::chrono::steady_clock::now();
  bool watching = false;
  while (!cuda::has_reached(fence)) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < kShort) continue;
    if (!std::exchange(watching, true)) watch_for_interrupts();
    pause_if_interrupted();
    if (waited > kLong) std::this_thread::sleep_for(kNap);
  }
}

void runtime::await(const Fence& fence) {
  while (true) {
    try {
      await_or_pause(fence);
      return fence.wait();
    } catch (const Paused&) {
      handle_interrupt();
    }
  }
}

}  // namespace wootz
