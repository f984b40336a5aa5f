#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/buffer.h"
#include "kernel/kernel.h"

namespace wootz {

struct Arguments {
  /// Each is aligned to kBufferAlignment.
  std::span<char* const> buffers;
  /// Each holds one element in its low bytes.
  std::span<const uint64_t> scalars;
  char* workspace;
};

/// A kernel made ready for one device. Launches come from one thread at a time.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual size_t workspace_bytes() const { return 0; }
  /// Runs or queues the kernel. If a queued one checks indices, returns the fence that has its verdict.
  virtual std::shared_ptr<const Fence> launch(const Arguments& arguments) const = 0;
};

/// A fence that is handed out first and placed in the queue later.
class Marker : public Fence {
 public:
  virtual void place() = 0;
};

/// One kind of device. Its work runs in the order in which it was launched, so memory may be
/// released, and handed out again, while kernels that use it are still queued.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceInfo info() const = 0;
  virtual size_t total_memory() const = 0;
  /// Returns null if there is no room.
  virtual void* allocate(size_t bytes) = 0;
  virtual void release(void* pointer, size_t bytes) = 0;

  virtual std::vector<std::unique_ptr<Executable>> prepare(std::span<const Kernel* const> kernels) = 0;
  /// What `prepare` would make of the kernel, for people to read.
  virtual std::string source(const Kernel& kernel) = 0;

  /// Null on a device whose launches finish before they return.
  virtual std::shared_ptr<Marker> new_marker() { return nullptr; }
  /// Waits for all the device's work, other libraries' included.
  virtual void synchronize() {}
  /// Copies from the host, in order with launches. `host` may be reused on return.
  virtual void upload(void* device, const void* host, size_t bytes) = 0;
  /// Copies finished results to the host, without waiting for other work.
  virtual void download(void* host, const void* device, size_t bytes) = 0;
};

}  // namespace wootz
