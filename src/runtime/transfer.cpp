#include "runtime/runtime.h"

namespace wootz::runtime {

char* resident(Buffer& buffer, DeviceType device) {
  if (device == Device::cpu) {
    if (buffer.written != nullptr) buffer.written->wait();
    for (const auto& check : buffer.checks) check->wait();
    buffer.written = nullptr;
    buffer.checks.clear();
  }
  if (buffer.on(device)) return buffer.on(device).data();

  Memory copy = allocate(device, buffer.bytes);
  if (buffer.bytes > 0) {
    Backend& gpu = backend(Device::gpu);
    char* to = copy.data() + buffer.padding;
    const char* from = buffer.on(buffer.home).data() + buffer.padding;
    if (device == Device::gpu) {
      gpu.upload(to, from, buffer.bytes - buffer.padding);
      // Foreign memory may be pinned, and then the copy is still under way.
      if (buffer.shared()) gpu.synchronize();
    } else {
      if (buffer.shared()) gpu.synchronize();
      gpu.download(to, from, buffer.bytes - buffer.padding);
    }
  }
  buffer.on(device) = std::move(copy);
  return buffer.on(device).data();
}

void keep_only(Buffer& buffer, DeviceType device) {
  buffer.home = device;
  buffer.on(device == Device::cpu ? Device::gpu : Device::cpu) = {};
}

}  // namespace wootz::runtime
