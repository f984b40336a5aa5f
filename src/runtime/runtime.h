#pragma once

#include <mutex>

#include "graph/node.h"
#include "kernel/backend.h"
#include "wootz/eval.h"

namespace wootz::runtime {

/// Held while a graph is read, planned and run, but not while waiting for the GPU. One evaluation
/// already uses a whole device, so taking turns loses little.
std::mutex& evaluation_lock();

/// Throws, naming what is missing, if there is no such device.
Backend& backend(DeviceType device);

/// Memory from the device's cache, counted as active until it dies. Throws OutOfMemory.
Memory allocate(DeviceType device, size_t bytes);
/// The block at `address` that `allocate` once gave for `bytes`, if the cache has it; else nothing.
Memory reclaim(DeviceType device, size_t bytes, void* address);
/// It takes `memory`, or allocates if that is empty.
std::shared_ptr<Buffer> new_buffer(DeviceType device, size_t bytes, Memory memory = {});
/// Guards the memory cache. Taken after the evaluation lock.
std::mutex& memory_lock();

/// The buffer's bytes on `device`, transferred if they are not there. Needs the evaluation lock.
char* resident(Buffer& buffer, DeviceType device);
/// Drops every copy but the one on `device`, which is about to change. Needs the evaluation lock.
void keep_only(Buffer& buffer, DeviceType device);

/// While it lives, this thread's ops that name no stream run on `stream`, whatever the default device.
class StreamOverride {
 public:
  explicit StreamOverride(const Stream& stream);
  StreamOverride(const StreamOverride&) = delete;
  StreamOverride& operator=(const StreamOverride&) = delete;
  ~StreamOverride();

 private:
  const Stream* previous_;
};

/// Needs the evaluation lock.
bool fusion_enabled();
/// How many evaluations have finished.
uint64_t evaluation_count();
/// Where launches are counted. Needs the evaluation lock.
Counters& running_counts();

}  // namespace wootz::runtime
