#pragma once

#include <memory>

#include "wootz/array.h"

namespace wootz {

/// Strided elements in memory that Wootz and other code both reach.
struct SharedMemory {
  /// The element at index (0, ..., 0).
  void* data;
  Dtype dtype;
  Shape shape;
  Strides strides;
  DeviceType device;
  /// The memory is valid while a copy of this lives.
  std::shared_ptr<void> owner;
  bool read_only = false;
};

/// An array over `memory`, without a copy. Wootz never writes to it.
array from_shared(SharedMemory memory);
/// An array with the values that `memory` holds now, converted to `dtype`.
array copy_from(SharedMemory memory, Dtype dtype);

/// Evaluates `a` and exposes its memory on `device`. Writes to it change `a` and no array that was
/// made before; to that end `a` may move to a buffer of its own.
SharedMemory share(array& a, DeviceType device);
/// Evaluates `a` and exposes a row-major copy of it on `device`.
SharedMemory share_copy(const array& a, DeviceType device);
/// The device on which `share` can expose `a` without a transfer.
DeviceType home_device(const array& a);

}  // namespace wootz
