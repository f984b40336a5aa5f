#include <atomic>

#include "core/error.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "runtime/interrupts.h"
#include "runtime/runtime.h"
#include "wootz/eval.h"

namespace wootz {
namespace {

constexpr int kUndecided = -1;
std::atomic<int> default_type = kUndecided;
// Streams 0 and 1 are the devices' first defaults.
std::atomic<int> next_stream = 2;
thread_local int default_streams[] = {0, 1};
thread_local const Stream* overriding_stream = nullptr;

void require(Device device) {
  if (device.index != 0) {
    fail("{} does not exist: Wootz uses the CPU and one GPU, which CUDA_VISIBLE_DEVICES picks",
         to_string(device));
  }
  runtime::backend(device.type);
}

}  // namespace

Backend& runtime::backend(DeviceType device) {
  return device == Device::cpu ? cpu::backend() : cuda::backend();
}

Device default_device() {
  int type = default_type.load(std::memory_order_relaxed);
  if (type == kUndecided) {
    const int found = static_cast<int>(cuda::is_available() ? Device::gpu : Device::cpu);
    if (default_type.compare_exchange_strong(type, found)) type = found;
  }
  return static_cast<DeviceType>(type);
}

void set_default_device(Device device) {
  require(device);
  default_type = static_cast<int>(device.type);
}

int device_count(DeviceType type) { return type == Device::cpu || cuda::is_available() ? 1 : 0; }
bool is_available(Device device) { return device.index >= 0 && device.index < device_count(device.type); }

DeviceInfo device_info(Device device) {
  require(device);
  return runtime::backend(device.type).info();
}

Stream default_stream(Device device) {
  require(device);
  return {default_streams[static_cast<int>(device.type)], device};
}

void set_default_stream(Stream stream) {
  require(stream.device);
  default_streams[static_cast<int>(stream.device.type)] = stream.index;
}

Stream new_stream(Device device) {
  require(device);
  return {next_stream++, device};
}

Stream to_stream(const StreamOrDevice& where) {
  if (const auto* stream = std::get_if<Stream>(&where)) return *stream;
  if (const auto* device = std::get_if<Device>(&where)) return default_stream(*device);
  if (overriding_stream != nullptr) return *overriding_stream;
  const Device device = default_device();
  return {default_streams[static_cast<int>(device.type)], device};
}

runtime::StreamOverride::StreamOverride(const Stream& stream)
    : previous_(std::exchange(overriding_stream, &stream)) {}
runtime::StreamOverride::~StreamOverride() { overriding_stream = previous_; }

void synchronize(const StreamOrDevice& where) {
  Backend& device = runtime::backend(to_stream(where).device.type);
  // Our own work is waited for first, since that wait can be interrupted.
  if (const std::shared_ptr<Marker> end = cuda::lost_in_fork() ? nullptr : device.new_marker()) {
    end->place();
    runtime::await(*end);
  }
  device.synchronize();
}

StreamContext::StreamContext(const StreamOrDevice& where)
    : previous_device_(default_device()), previous_stream_(default_stream(to_stream(where).device)) {
  const Stream stream = to_stream(where);
  set_default_device(stream.device);
  set_default_stream(stream);
}

StreamContext::~StreamContext() {
  default_streams[static_cast<int>(previous_stream_.device.type)] = previous_stream_.index;
  default_type = static_cast<int>(previous_device_.type);
}

std::string to_string(Device device) {
  return fmt::format("Device({}, {})", device.type == Device::cpu ? "cpu" : "gpu", device.index);
}

std::string to_string(Stream stream) {
  return fmt::format("Stream({}, {})", to_string(stream.device), stream.index);
}

std::vector<std::string> cpu_targets() { return cpu::targets(); }
std::string kernel_cache_directory() { return cuda::cache_directory(); }

}  // namespace wootz
