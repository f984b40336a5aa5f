#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "core/layout.h"
#include "wootz/device.h"

namespace wootz {

/// Every buffer, and every pointer that a kernel is given, is aligned to this many bytes.
inline constexpr int64_t kBufferAlignment = 16;

/// A block of one device's memory, given back when it dies.
class Memory {
 public:
  using Release = void (*)(void* pointer, size_t capacity);

  Memory() = default;
  Memory(void* pointer, size_t capacity, Release release)
      : pointer_(pointer), capacity_(capacity), release_(release) {}
  Memory(Memory&& other) noexcept { swap(other); }
  Memory& operator=(Memory&& other) noexcept {
    Memory(std::move(other)).swap(*this);
    return *this;
  }
  ~Memory() {
    if (release_ != nullptr) release_(pointer_, capacity_);
  }

  char* data() const { return static_cast<char*>(pointer_); }
  explicit operator bool() const { return pointer_ != nullptr; }

 private:
  void swap(Memory& other) noexcept {
    std::swap(pointer_, other.pointer_);
    std::swap(capacity_, other.capacity_);
    std::swap(release_, other.release_);
  }

  void* pointer_ = nullptr;
  size_t capacity_ = 0;
  Release release_ = nullptr;
};

/// A point in an asynchronous device's work.
class Fence {
 public:
  virtual ~Fence() = default;
  /// Blocks until the device is past it, then throws whatever error was found there.
  virtual void wait() const = 0;
  /// True once the device is past it with no error. Never blocks.
  virtual bool passed() const = 0;
};

using Fences = std::vector<std::shared_ptr<const Fence>>;

/// The bytes of one or more arrays, on each device that has needed them.
/// Its fields change only under the evaluation lock.
struct Buffer {
  Memory& on(DeviceType device) { return copies[static_cast<size_t>(device)]; }
  /// Other code may write to the home copy of a shared buffer, so no other copy can be trusted.
  bool shared() const { return foreign_owner != nullptr || exports > 0; }

  size_t bytes = 0;
  /// Foreign memory is aligned by starting this many bytes before it, which are never touched.
  size_t padding = 0;
  /// The device whose copy is current, and there unless the buffer is deferred and not yet filled.
  DeviceType home = DeviceType::cpu;
  bool read_only = false;
  std::atomic<int> exports = 0;
  std::array<Memory, 2> copies;
  std::shared_ptr<void> foreign_owner;
  /// Passed when the GPU has written it.
  std::shared_ptr<const Fence> written;
  /// The GPU's index checks that its values depend on.
  Fences checks;
};

/// Where an evaluated array's elements are.
struct Storage {
  std::shared_ptr<Buffer> buffer;
  Layout layout;
};

}  // namespace wootz
