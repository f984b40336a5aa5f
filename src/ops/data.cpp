// Values on their way in and out, copied or shared.

#include <cstring>

#include "ops/common.h"
#include "runtime/runtime.h"
#include "runtime/trace.h"
#include "wootz/eval.h"
#include "wootz/sharing.h"

namespace wootz {
namespace {

// Arrays that are made from values belong to no device until an op uses them.
constexpr Stream kHost{0, Device::cpu};

/// A row-major copy in a buffer of its own on `device`, evaluated.
array fresh_copy(const array& a, Dtype dtype, DeviceType device) {
  const Stream stream = default_stream(device);
  const array cast = astype(a, dtype, stream);
  array copy =
      make_array(primitive::Concatenate{0}, dtype, {a.size()}, stream, {flatten(cast, 0, -1, stream).node()});
  eval(copy);
  const std::scoped_lock guard(runtime::evaluation_lock());
  return make_evaluated({copy.node()->storage.buffer, {row_major_strides(a.shape())}}, dtype, a.shape(),
                        to_stream({}));
}

/// Needs the evaluation lock.
SharedMemory expose(const Node& node, DeviceType device) {
  const std::shared_ptr<Buffer>& buffer = node.storage.buffer;
  char* bytes = runtime::resident(*buffer, device);
  runtime::keep_only(*buffer, device);
  ++buffer->exports;
  const auto finish = [buffer, device](void*) {
    // The borrower's kernels may still be running when it lets go.
    runtime::backend(device).synchronize();
    --buffer->exports;
  };
  return {.data = bytes + node.storage.layout.offset * static_cast<int64_t>(size_of(node.dtype)),
          .dtype = node.dtype,
          .shape = node.shape,
          .strides = node.storage.layout.strides,
          .device = device,
          .owner = std::shared_ptr<void>(bytes, finish),
          .read_only = buffer->read_only};
}

/// Whether borrowers can take the layout: not all accept negative steps, and zero ones alias writes.
bool is_plain(const Node& node) {
  for (size_t axis = 0; axis < node.shape.size(); ++axis) {
    if (node.size > 0 && node.shape[axis] > 1 && node.storage.layout.strides[axis] <= 0) return false;
  }
  return true;
}

array copy_where_it_is(SharedMemory memory, Dtype dtype) {
  // Below this a plain copy is done before a kernel is planned.
  constexpr size_t kSmall = size_t{1} << 20;
  const int64_t count = checked_element_count("array", memory.shape);
  if (count == 0) return zeros(memory.shape, dtype);
  const size_t item = size_of(memory.dtype);
  const bool as_it_is = dtype == memory.dtype && is_row_major(memory.shape, memory.strides);
  const bool misaligned = reinterpret_cast<uintptr_t>(memory.data) % item != 0;
  if (memory.device == Device::gpu || !(misaligned || (as_it_is && count * item < kSmall))) {
    const DeviceType device = memory.device;
    return fresh_copy(from_shared(std::move(memory)), dtype, device);
  }
  const Reach reach = reach_of(memory.shape, {memory.strides});
  auto buffer = runtime::new_buffer(Device::cpu, (reach.highest - reach.lowest + 1) * item);
  std::memcpy(buffer->on(Device::cpu).data(), static_cast<char*>(memory.data) + reach.lowest * int64_t(item),
              buffer->bytes);
  if (as_it_is) memory.strides = row_major_strides(memory.shape);
  array raw = make_evaluated({std::move(buffer), {memory.strides, -reach.lowest}}, memory.dtype, memory.shape,
                             to_stream({}));
  return as_it_is ? raw : fresh_copy(raw, dtype, Device::cpu);
}

}  // namespace

array::array(Scalar value, Dtype dtype) : array(make_constant(value, dtype, {}, kHost)) {}

array::array(const void* values, size_t count, Dtype source, Shape shape, Dtype dtype) : node_(nullptr) {
  if (checked_element_count("array", shape) != static_cast<int64_t>(count)) {
    fail("array: shape {} does not hold {} values", to_string(shape), count);
  }
  Strides strides = row_major_strides(shape);
  *this = copy_from({const_cast<void*>(values), source, std::move(shape), std::move(strides), Device::cpu},
                    dtype);
}

void array::copy_to(void* out, Dtype dtype) const {
  const StreamOrDevice here = Device(home_device(*this));
  // Evaluated first, so that the array itself keeps the value.
  eval(*this);
  if (size() == 0) return;
  const array flat =
      size() == 1 && dtype == this->dtype() ? *this : contiguous(astype(*this, dtype, here), here);
  eval(flat);
  const std::scoped_lock guard(runtime::evaluation_lock());
  const Storage& storage = flat.node()->storage;
  Buffer& buffer = *storage.buffer;
  const int64_t start = storage.layout.offset * static_cast<int64_t>(size_of(dtype));
  if (buffer.on(Device::cpu)) {
    std::memcpy(out, buffer.on(Device::cpu).data() + start, flat.nbytes());
    return;
  }
  Backend& gpu = runtime::backend(Device::gpu);
  if (buffer.shared()) gpu.synchronize();
  gpu.download(out, buffer.on(Device::gpu).data() + start, flat.nbytes());
}

Scalar array::item() const {
  if (size() != 1) fail("item: expected an array of one element, got shape {}", to_string(shape()));
  if (const auto* constant = node_->as<primitive::Constant>()) return Scalar::read(&constant->bits, dtype());
  uint64_t bits = 0;
  copy_to(&bits, dtype());
  return Scalar::read(&bits, dtype());
}

array from_shared(SharedMemory memory) {
  const auto item = static_cast<int64_t>(size_of(memory.dtype));
  const auto address = reinterpret_cast<intptr_t>(memory.data);
  if (memory.strides.size() != memory.shape.size()) {
    fail("from_shared: shape {} needs as many strides, got {}", to_string(memory.shape),
         to_string(memory.strides));
  }
  if (checked_element_count("from_shared", memory.shape) == 0) return zeros(memory.shape, memory.dtype);
  if (address % item != 0)
    fail("{} data at an address that is not a multiple of {} cannot be shared, only copied", memory.dtype,
         item);

  const Reach reach = reach_of(memory.shape, {memory.strides});
  auto buffer = std::make_shared<Buffer>();
  buffer->padding = (address + reach.lowest * item) % kBufferAlignment;
  buffer->bytes = buffer->padding + (reach.highest - reach.lowest + 1) * item;
  buffer->home = memory.device;
  buffer->read_only = memory.read_only;
  const int64_t offset = static_cast<int64_t>(buffer->padding) / item - reach.lowest;
  buffer->on(memory.device) = Memory(static_cast<char*>(memory.data) - offset * item, buffer->bytes, nullptr);
  // Our kernels may still be reading when the last array goes.
  Backend* device = &runtime::backend(memory.device);
  buffer->foreign_owner = std::shared_ptr<void>(
      memory.data, [device, owner = std::move(memory.owner)](void*) { device->synchronize(); });
  return make_evaluated({std::move(buffer), {std::move(memory.strides), offset}}, memory.dtype,
                        std::move(memory.shape), default_stream(memory.device));
}

array copy_from(SharedMemory memory, Dtype dtype) {
  array copy = copy_where_it_is(std::move(memory), dtype);
  // Small values are as likely to be read back as to be computed with, so they wait to be needed.
  constexpr size_t kUploadFrom = size_t{1} << 16;
  if (default_device() == Device::gpu && copy.nbytes() >= kUploadFrom) {
    const std::scoped_lock guard(runtime::evaluation_lock());
    runtime::resident(*copy.node()->storage.buffer, Device::gpu);
    runtime::keep_only(*copy.node()->storage.buffer, Device::gpu);
  }
  return copy;
}

SharedMemory share_copy(const array& a, DeviceType device) {
  eval(a);
  const array copy = fresh_copy(a, a.dtype(), home_device(a));
  const std::scoped_lock guard(runtime::evaluation_lock());
  return expose(*copy.node(), device);
}

SharedMemory share(array& a, DeviceType device) {
  eval(a);
  std::unique_lock guard(runtime::evaluation_lock());
  Node& node = *a.node();
  const Buffer& buffer = *node.storage.buffer;
  const bool already_shared = buffer.shared();
  // A traced array must keep its node, or its derivatives would be lost.
  if ((already_shared && buffer.home != device) || runtime::Trace::follows(a)) {
    guard.unlock();
    return share_copy(a, device);
  }
  // Whatever else refers to the node, or to an unshared buffer, must keep the values that it has.
  const bool alone =
      node.references == 1 && (already_shared || (node.storage.buffer.use_count() == 1 && is_plain(node)));
  Storage storage = node.storage;
  if (!alone) {
    const DeviceType source = buffer.home;
    guard.unlock();
    const array copy = fresh_copy(a, a.dtype(), source);
    guard.lock();
    (already_shared ? node.storage : storage) = copy.node()->storage;
  }
  // A new node, since a constant must no longer be taken for one.
  a = make_evaluated(std::move(storage), node.dtype, node.shape, default_stream(device));
  return expose(*a.node(), device);
}

DeviceType home_device(const array& a) {
  const std::scoped_lock guard(runtime::evaluation_lock());
  const Node& node = *a.node();
  return node.evaluated() && node.storage.buffer->shared() ? node.storage.buffer->home
                                                           : node.stream.device.type;
}

}  // namespace wootz
