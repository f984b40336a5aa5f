#include "cpu/backend.h"

#include <fmt/ranges.h>
#include <hwy/targets.h>
#include <sys/utsname.h>

#include <cstring>
#include <fstream>

#include "core/error.h"
#include "cpu/kernels.h"
#include "cpu/pages.h"
#include "cpu/system_memory.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

std::string processor_name() {
  std::ifstream description("/proc/cpuinfo");
  for (std::string line; std::getline(description, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "unknown";
}

std::unique_ptr<CpuKernel> prepare_one(const Kernel& kernel, bool named) {
  return std::visit([&](const auto& each) { return make_kernel(each, named); }, kernel);
}

const std::vector<int64_t>& usable_targets() {
  static const std::vector<int64_t> all = hwy::SupportedAndGeneratedTargets();
  return all;
}

class CpuBackend final : public Backend {
 public:
  DeviceInfo info() const override {
    utsname system{};
    uname(&system);
    return {{"device_name", processor_name()},
            {"architecture", system.machine},
            {"instruction_set", hwy::TargetName(hwy::SupportedAndGeneratedTargets().front())},
            {"threads", int64_t{thread_count()}},
            {"total_memory", static_cast<int64_t>(total_memory())}};
  }

  size_t total_memory() const override { return system_.total(); }

  void* allocate(size_t bytes) override {
    // Asking takes far less time than touching this much does.
    constexpr size_t kAskEvery = size_t{32} << 20;
    if (bytes >= kAskEvery - unasked_) {
      if (bytes + kAskEvery > system_.spare(held_)) return nullptr;
      unasked_ = 0;
    } else {
      unasked_ += bytes;
    }
    void* pointer = allocate_pages(bytes);
    if (pointer != nullptr) held_ += bytes;
    return pointer;
  }

  void release(void* pointer, size_t bytes) override {
    release_pages(pointer, bytes);
    held_ -= bytes;
  }

  std::vector<std::unique_ptr<Executable>> prepare(std::span<const Kernel* const> kernels) override {
    std::vector<std::unique_ptr<Executable>> made;
    made.reserve(kernels.size());
    for (const Kernel* kernel : kernels) made.push_back(prepare_one(*kernel, false));
    return made;
  }

  std::string source(const Kernel& kernel) override { return prepare_one(kernel, true)->listing(); }
  void upload(void* device, const void* host, size_t bytes) override { std::memcpy(device, host, bytes); }
  void download(void* host, const void* device, size_t bytes) override { std::memcpy(host, device, bytes); }

 private:
  SystemMemory system_;
  /// The bytes that are allocated, and those since the system was last asked.
  size_t held_ = 0, unasked_ = 0;
};

}  // namespace

Backend& backend() {
  static auto* const instance = new CpuBackend;
  return *instance;
}

std::vector<std::string> targets() {
  std::vector<std::string> names;
  for (const int64_t target : usable_targets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void set_target(std::string_view name) {
  for (const int64_t target : usable_targets()) {
    // Better targets have lower bits.
    if (name == hwy::TargetName(target)) return hwy::DisableTargets(target - 1);
  }
  fail("set_cpu_target: expected one of {}, got {}", fmt::join(targets(), ", "), name);
}

}  // namespace wootz::cpu
