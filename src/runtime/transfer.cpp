#include "cpu/backend.h"
#include "runtime/deferred.h"
#include "runtime/observers.h"
#include "runtime/runtime.h"

namespace wootz::runtime {
namespace {

/// The only kind of buffer that can have bytes and yet no home copy.
struct DeferredBuffer : Buffer {
  Deferred contents;
};

bool is_unfilled(Buffer& buffer) { return buffer.bytes > 0 && !buffer.on(buffer.home); }

/// If it throws, the buffer stays unfilled and may be tried again.
void fill(DeferredBuffer& buffer, DeviceType device) {
  Memory host = allocate(Device::cpu, buffer.bytes);
  cpu::parallel_for(buffer.contents.pieces, [&](int64_t piece) { buffer.contents.fill(host.data(), piece); });
  buffer.on(Device::cpu) = std::move(host);
  buffer.contents = {};
  resident(buffer, device);
  keep_only(buffer, device);
}

}  // namespace

std::shared_ptr<Buffer> deferred_buffer(Deferred contents) {
  auto buffer = std::make_shared<DeferredBuffer>();
  buffer->bytes = contents.bytes;
  if (contents.bytes > 0) buffer->contents = std::move(contents);
  return buffer;
}

void fill_if_deferred(const Node& node) {
  if (is_unfilled(*node.storage.buffer)) resident(*node.storage.buffer, node.stream.device.type);
}

char* resident(Buffer& buffer, DeviceType device) {
  if (is_unfilled(buffer)) fill(static_cast<DeferredBuffer&>(buffer), device);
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
    const size_t bytes = buffer.bytes - buffer.padding;
    const auto label = [&] { return transfer_label(device, bytes); };
    if (device == Device::gpu) {
      observed(label, [&] { gpu.upload(to, from, bytes); });
      // Foreign memory may be pinned, and then the copy is still under way.
      if (buffer.shared()) gpu.synchronize();
    } else {
      if (buffer.shared()) gpu.synchronize();
      observed(label, [&] { gpu.download(to, from, bytes); });
    }
  }
  buffer.on(device) = std::move(copy);
  return buffer.on(device).data();
}

void keep_only(Buffer& buffer, DeviceType device) {
  if (buffer.home == Device::cpu && device == Device::gpu && buffer.written == nullptr) {
    // The upload may still be queued, and reading it back waits for nothing but this.
    const std::shared_ptr<Marker> uploaded = backend(device).new_marker();
    uploaded->place();
    buffer.written = uploaded;
  }
  buffer.home = device;
  buffer.on(device == Device::cpu ? Device::gpu : Device::cpu) = {};
}

}  // namespace wootz::runtime
