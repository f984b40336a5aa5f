#include "cpu/backend.h"

#include <fmt/ranges.h>
#include <hwy/targets.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "core/error.h"
#include "cpu/kernels.h"
#include "cpu/pages.h"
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

  size_t total_memory() const override { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }
  void* allocate(size_t bytes) override { return allocate_pages(bytes); }
  void release(void* pointer, size_t bytes) override { release_pages(pointer, bytes); }

  std::vector<std::unique_ptr<Executable>> prepare(std::span<const Kernel* const> kernels) override {
    std::vector<std::unique_ptr<Executable>> made;
    made.reserve(kernels.size());
    for (const Kernel* kernel : kernels) made.push_back(prepare_one(*kernel, false));
    return made;
  }

  std::string source(const Kernel& kernel) override { return prepare_one(kernel, true)->listing(); }
  void upload(void* device, const void* host, size_t bytes) override { std::memcpy(device, host, bytes); }
  void download(void* host, const void* device, size_t bytes) override { std::memcpy(host, device, bytes); }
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
