#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>

namespace wootz {

struct Device {
  enum class DeviceType : uint8_t { cpu, gpu };
  static constexpr DeviceType cpu = DeviceType::cpu;
  static constexpr DeviceType gpu = DeviceType::gpu;

  constexpr Device(DeviceType type, int index = 0) : type(type), index(index) {}
  friend bool operator==(const Device&, const Device&) = default;

  DeviceType type;
  int index;
};
using DeviceType = Device::DeviceType;

/// Where an operation runs. Any thread may use any stream.
struct Stream {
  int index;
  Device device;
  friend bool operator==(const Stream&, const Stream&) = default;
};

/// The last argument of every op. Left out, it is the default stream of the default device.
using StreamOrDevice = std::variant<std::monostate, Stream, Device>;
Stream to_stream(const StreamOrDevice& where);

/// The GPU where there is one, until `set_default_device` says otherwise. It is process-wide.
Device default_device();
/// Throws std::invalid_argument, naming what is missing, if the device cannot be used.
void set_default_device(Device device);
bool is_available(Device device);
int device_count(DeviceType type);

using DeviceInfo = std::map<std::string, std::variant<std::string, int64_t>>;
DeviceInfo device_info(Device device = default_device());

/// The calling thread's default stream on `device`.
Stream default_stream(Device device);
void set_default_stream(Stream stream);
Stream new_stream(Device device);
/// Waits for all the work that was started on the stream's device.
void synchronize(const StreamOrDevice& where = {});

/// Makes a stream, and its device, the default for as long as it lives.
class StreamContext {
 public:
  explicit StreamContext(const StreamOrDevice& where);
  StreamContext(const StreamContext&) = delete;
  StreamContext& operator=(const StreamContext&) = delete;
  ~StreamContext();

 private:
  Device previous_device_;
  Stream previous_stream_;
};

std::string to_string(Device device);
std::string to_string(Stream stream);

}  // namespace wootz
