#include "cuda/compiler.h"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <atomic>
#include <future>
#include <thread>

#include "core/error.h"
#include "cuda/backend.h"
#include "cuda/disk_cache.h"
#include "cuda/libraries.h"

namespace wootz::cuda {
namespace {

constexpr uintmax_t kCacheBytes = uintmax_t{256} << 20;
// Listing the cache takes milliseconds, so it is done once in this many compilations.
constexpr int64_t kPruneEvery = 256;

std::atomic<int64_t> compiled = 0;

/// What, beside a source and the options, machine code depends on.
const std::string& toolchain() {
  static const std::string description = [] {
    int major = 0;
    int minor = 0;
    check(nvrtc().nvrtcVersion(&major, &minor), "tell its version");
    uint64_t hash = 0;
    for (const Header& header : embedded_headers())
      hash = XXH3_64bits_withSeed(header.text, std::string_view(header.text).size(), hash);
    return fmt::format("nvrtc {}.{} headers {:x}", major, minor, hash);
  }();
  return description;
}

std::string run_nvrtc(const std::string& source, std::span<const char* const> options) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names, texts;
  for (const Header& header : embedded_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()),
                               texts.data(), names.data()),
        "start");
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(&program,
                                                                               api.nvrtcDestroyProgram);
  const auto output = [&](auto size_of_output, auto get_output) {
    size_t size = 0;
    check(size_of_output(program, &size), "give its output");
    std::string bytes(size, '\0');
    check(get_output(program, bytes.data()), "give its output");
    return bytes;
  };
  if (api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) != NVRTC_SUCCESS) {
    fail<std::runtime_error>("NVRTC could not compile a kernel:\n{}\n{}",
                             output(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).c_str(), source);
  }
  return output(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

std::string compile_one(const std::string& source, std::string_view architecture, const DiskCache& cache) {
  const std::string for_architecture = fmt::format("--gpu-architecture={}", architecture);
  // Contracting a multiply and an add would make fused results differ from unfused ones.
  const std::array options{for_architecture.c_str(),
                           "--std=c++17",
                           "--minimal",
                           "--fmad=false",
                           "--device-as-default-execution-space",
                           "--no-cache"};
  const std::string key = fmt::format("{} {}\n{}", toolchain(), fmt::join(options, " "), source);
  if (std::optional<std::string> code = cache.read(key)) return *std::move(code);
  std::string code = run_nvrtc(source, options);
  cache.write(key, code);
  if (compiled++ % kPruneEvery == 0) cache.prune();
  return code;
}

}  // namespace

std::vector<std::string> compile(std::span<const std::string> sources, std::string_view architecture) {
  const DiskCache cache(cache_directory(), kCacheBytes);
  std::vector<std::string> codes(sources.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < sources.size(); i = next++)
      codes[i] = compile_one(sources[i], architecture, cache);
  };
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < std::min<size_t>(sources.size(), std::thread::hardware_concurrency()); ++i) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return codes;
}

int64_t kernels_compiled() { return compiled; }

std::string cache_directory() {
  const auto setting = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value != nullptr ? value : "");
  };
  if (std::string chosen = setting("WOOTZ_CACHE_DIR"); !chosen.empty()) return chosen;
  const std::string base = setting("XDG_CACHE_HOME");
  return (base.empty() ? setting("HOME") + "/.cache" : base) + "/wootz";
}

}  // namespace wootz::cuda
