#pragma once

#include <mutex>

#include "graph/node.h"
#include "kernel/backend.h"

namespace wootz::runtime {

/// Held while a graph is read, planned and run, but not while waiting for the GPU. One evaluation
/// already uses a whole device, so taking turns loses little.
std::mutex& evaluation_lock();

/// Throws, naming what is missing, if there is no such device.
Backend& backend(DeviceType device);

/// Memory from the device's cache, counted as active until it dies. Throws OutOfMemory.
Memory allocate(DeviceType device, size_t bytes);
std::shared_ptr<Buffer> new_buffer(DeviceType device, size_t bytes);
/// Guards the memory cache. Taken after the evaluation lock.
std::mutex& memory_lock();

/// The buffer's bytes on `device`, transferred if they are not there. Needs the evaluation lock.
char* resident(Buffer& buffer, DeviceType device);
/// Drops every copy but the one on `device`, which is about to change. Needs the evaluation lock.
void keep_only(Buffer& buffer, DeviceType device);

/// Needs the evaluation lock.
bool fusion_enabled();

}  // namespace wootz::runtime
