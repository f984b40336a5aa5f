#include "cuda/backend.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/util.h"
#include "cuda/gpu.h"
#include "cuda/modules.h"
#include "wootz/memory.h"

namespace wootz::cuda {
namespace {

std::vector<Recipe> recipes_for(std::span<const Kernel* const> kernels, const Target& target) {
  std::vector<Recipe> recipes;
  recipes.reserve(kernels.size());
  const Overloaded choose{
      [](const ChainKernel&) -> Recipe { throw std::logic_error("a chain was planned for the GPU"); },
      [&](const auto& kernel) { return make_recipe(kernel, target); }};
  for (const Kernel* kernel : kernels) recipes.push_back(std::visit(choose, *kernel));
  return recipes;
}

class GpuKernel final : public Executable {
 public:
  GpuKernel(Recipe recipe, Modules& modules) : recipe_(std::move(recipe)) {
    for (const LibraryStep& step : recipe_.library_steps) {
      library_steps_.push_back(step.prepare());
      library_bytes_ = std::max(library_bytes_, library_steps_.back()->workspace_bytes());
    }
    for (Launch& launch : recipe_.launches) {
      modules_.push_back(modules.find(launch));
      launch.source = std::string();
    }
  }

  size_t workspace_bytes() const override { return recipe_.workspace_bytes + library_bytes_; }

  std::shared_ptr<const Fence> launch(const Arguments& arguments) const override {
    // The most that a kernel's parameters may take.
    constexpr size_t kParameterBytes = 32764;
    Gpu& gpu = Gpu::current();
    std::shared_ptr<IndexCheck> verdict;
    void* fault = nullptr;
    if (!recipe_.checks.empty() && gpu.stream == gpu.queue) {
      verdict = gpu.new_check(recipe_.checks);
      fault = verdict->fault();
    } else if (!recipe_.checks.empty()) {
      const bool only_op = gpu.recorded_checks.empty() || gpu.recorded_checks == recipe_.checks;
      gpu.recorded_checks = only_op ? recipe_.checks : "a compiled function";
      fault = reinterpret_cast<void*>(gpu.graph_fault);  // NOLINT(performance-no-int-to-ptr)
    }
    for (size_t i = 0; i <= modules_.size(); ++i) {
      for (size_t step = 0; step < library_steps_.size(); ++step) {
        if (recipe_.library_steps[step].position == i) library_steps_[step]->launch(arguments);
      }
      if (i == modules_.size()) break;
      const Launch& each = recipe_.launches[i];
      if (each.blocks > INT32_MAX)
        fail("{} needs {} blocks of threads, and a GPU takes at most {}", each.name, each.blocks, INT32_MAX);
      alignas(128) char bytes[kParameterBytes];
      each.fields.fill(bytes, arguments, gpu.counters, fault);
      void* parameters[] = {bytes};
      // From sm_90 on, a kernel is started while the one before finishes, and waits for it itself.
      CUlaunchAttribute early{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                              .value = {.programmaticStreamSerializationAllowed = 1}};
      const CUlaunchConfig config{
          static_cast<unsigned>(each.blocks),           each.more_blocks[0],  each.more_blocks[1],
          static_cast<unsigned>(each.threads),          each.more_threads[0], each.more_threads[1],
          static_cast<unsigned>(each.shared_bytes),     gpu.stream,           &early,
          gpu.capability >= 90 && each.awaits ? 1U : 0U};
      check(driver().cuLaunchKernelEx(&config, modules_[i]->function(), parameters, nullptr),
            "launch a kernel");
    }
    if (verdict != nullptr) verdict->place();
    return verdict;
  }

 private:
  Recipe recipe_;
  std::vector<std::unique_ptr<Executable>> library_steps_;
  size_t library_bytes_ = 0;
  std::vector<std::shared_ptr<const Module>> modules_;
};

class CudaBackend final : public Backend {
 public:
  DeviceInfo info() const override {
    const Gpu& gpu = Gpu::current();
    std::array<char, 256> name{}, bus{};
    CUuuid uuid{};
    check(driver().cuDeviceGetName(name.data(), name.size(), gpu.device), "describe the GPU");
    check(driver().cuDeviceGetPCIBusId(bus.data(), bus.size(), gpu.device), "describe the GPU");
    check(driver().cuDeviceGetUuid(&uuid, gpu.device), "describe the GPU");
    const auto hex = [&](size_t first, size_t count) {
      return fmt::format(
          "{:02x}", fmt::join(std::span(reinterpret_cast<const uint8_t*>(uuid.bytes) + first, count), ""));
    };
    return {
        {"device_name", name.data()},
        {"architecture", gpu.target.architecture},
        {"uuid", fmt::format("GPU-{}-{}-{}-{}-{}", hex(0, 4), hex(4, 2), hex(6, 2), hex(8, 2), hex(10, 6))},
        {"cuda_ordinal", int64_t{gpu.device}},
        {"pci_bus_id", bus.data()},
        {"compute_capability_major", gpu.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)},
        {"compute_capability_minor", gpu.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)},
        {"free_memory", static_cast<int64_t>(free_and_total().first)},
        {"total_memory", static_cast<int64_t>(total_memory())}};
  }

  size_t total_memory() const override { return free_and_total().second; }

  void* allocate(size_t bytes) override {
    CUdeviceptr pointer = 0;
    const CUresult status = driver().cuMemAllocAsync(&pointer, bytes, Gpu::current().queue);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    check(status, "allocate memory");
    return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr)
  }

  void release(void* pointer, size_t /*bytes*/) override {
    if (lost_in_fork()) return;
    Gpu& gpu = Gpu::current();
    driver().cuMemFreeAsync(reinterpret_cast<CUdeviceptr>(pointer), gpu.queue);
    gpu.has_freed = true;
  }

  std::vector<std::unique_ptr<Executable>> prepare(std::span<const Kernel* const> kernels) override {
    // The driver and the libraries take memory of their own, and each has its own way to say that it
    // found none.
    for (bool emptied = false;; emptied = true) {
      try {
        return load(kernels);
      } catch (const std::invalid_argument&) {
        throw;
      } catch (const std::exception& error) {
        if (!is_nearly_full()) throw;
        if (emptied) fail<OutOfMemory>("the GPU's memory is nearly full: {}", error.what());
      }
      clear_cache();
      synchronize();
    }
  }

  std::string source(const Kernel& kernel) override {
    const Recipe recipe = recipes_for(std::array{&kernel}, Gpu::current().target)[0];
    std::string text;
    for (const LibraryStep& step : recipe.library_steps) text += fmt::format("// Calls {}.\n", step.name);
    for (const Launch& launch : recipe.launches)
      text += fmt::format("// {} blocks of {} threads\n{}", launch.blocks, launch.threads, launch.source);
    return text;
  }

  std::shared_ptr<Marker> new_marker() override { return Gpu::current().new_marker(); }

  void synchronize() override {
    if (lost_in_fork()) return;
    const std::shared_lock guard(Gpu::current().recording_lock);
    // At exit, arrays may die after the driver has shut down, and with it all work.
    if (const CUresult status = driver().cuCtxSynchronize(); status != CUDA_ERROR_DEINITIALIZED)
      check(status, "finish its work");
  }

  void upload(void* device, const void* host, size_t bytes) override {
    check(
        driver().cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(device), host, bytes, Gpu::current().queue),
        "copy to the GPU");
  }

  void download(void* host, const void* device, size_t bytes) override {
    CUstream stream = Gpu::current().download_stream;
    check(driver().cuMemcpyDtoHAsync(host, reinterpret_cast<CUdeviceptr>(device), bytes, stream),
          "copy from the GPU");
    check(driver().cuStreamSynchronize(stream), "copy from the GPU");
  }

 private:
  static std::pair<size_t, size_t> free_and_total() {
    Gpu::current();
    std::pair<size_t, size_t> bytes;
    check(driver().cuMemGetInfo(&bytes.first, &bytes.second), "describe the GPU");
    return bytes;
  }

  /// Too full to be sure that a kernel or a library can be loaded.
  static bool is_nearly_full() {
    constexpr size_t kEnough = size_t{1} << 30;
    return free_and_total().first < kEnough;
  }

  std::vector<std::unique_ptr<Executable>> load(std::span<const Kernel* const> kernels) {
    const Target& target = Gpu::current().target;
    std::vector<Recipe> recipes = recipes_for(kernels, target);
    modules_.load(recipes, target);
    std::vector<std::unique_ptr<Executable>> made;
    made.reserve(recipes.size());
    for (Recipe& recipe : recipes) made.push_back(std::make_unique<GpuKernel>(std::move(recipe), modules_));
    return made;
  }

  Modules modules_;
};

/// Why there is no GPU; empty if there is one.
const std::string& what_is_missing() {
  static const std::string reason = []() -> std::string {
    try {
      Gpu::current();
      return "";
    } catch (const std::exception& error) {
      return error.what();
    }
  }();
  return reason;
}

}  // namespace

bool is_available() { return what_is_missing().empty(); }

Backend& backend() {
  if (!is_available()) fail("{}", what_is_missing());
  static auto* const instance = new CudaBackend;
  return *instance;
}

size_t precompile(std::span<const Kernel* const> kernels, std::string_view architecture) {
  // No source depends on the number of multiprocessors, only launches do.
  constexpr int64_t kAnyMultiprocessors = 128;
  const Target target{std::string(architecture), kAnyMultiprocessors};
  return Modules().precompile(recipes_for(kernels, target), target);
}

}  // namespace wootz::cuda
