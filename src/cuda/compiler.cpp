#include "cuda/compiler.h"

#include <fmt/ranges.h>
#include <pthread.h>
#include <xxhash.h>

#include <atomic>
#include <filesystem>
#include <future>
#include <sstream>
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

constexpr std::string_view kUserMark = "// A user's ", kOptionsMark = "// Options: ";

std::atomic<int64_t> compiled = 0;

/// What follows `mark` on the first line that has it.
std::string after(std::string_view mark, const std::string& source) {
  const size_t start = source.find(mark) + mark.size();
  return source.substr(start, source.find('\n', start) - start);
}

/// The toolkit and NVIDIA's wheels both keep CUDA's headers beside the folder that has NVRTC.
std::string cuda_headers() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(nvrtc().nvrtcVersion), &library);
  return std::filesystem::path(library.dli_fname).parent_path() / "../include";
}

std::vector<std::string> options_for(const std::string& source, std::string_view architecture) {
  std::vector<std::string> options{fmt::format("--gpu-architecture={}", architecture),
                                   "--device-as-default-execution-space", "--no-cache"};
  if (source.starts_with(kUserMark)) {
    std::istringstream words(after(kOptionsMark, source));
    options.insert(options.end(), std::istream_iterator<std::string>(words), {});
    for (const char* folder : {"", "/cccl"}) options.push_back("--include-path=" + cuda_headers() + folder);
  } else {
    // Contracting a multiply and an add would make fused results differ from unfused ones.
    options.insert(options.end(), {"--std=c++17", "--minimal", "--fmad=false"});
  }
  return options;
}

/// Whether it may include a file of the user's, which could change while the source does not.
bool includes_own_files(const std::string& source) {
  constexpr std::string_view kInclude = "include";
  if (!source.starts_with(kUserMark)) return false;
  for (size_t at = source.find(kInclude); at != std::string::npos; at = source.find(kInclude, at + 1)) {
    const std::string_view name =
        std::string_view(source).substr(source.find_first_not_of(" \t", at + kInclude.size()));
    if (name.starts_with('"') || name.starts_with("</") || name.starts_with("<.")) return true;
  }
  return false;
}

[[noreturn]] void fail_to_compile(const std::string& source, const char* log_text) {
  const std::string_view log = log_text;
  if (!source.starts_with(kUserMark))
    fail<std::runtime_error>("NVRTC could not compile a kernel:\n{}\n{}", log, source);
  const bool lacks_header = log.find("cannot open source file") != std::string_view::npos ||
                            log.find("could not open source file") != std::string_view::npos;
  fail<std::runtime_error>("{} does not compile:\n{}{}", after(kUserMark, source), log,
                           lacks_header && !std::filesystem::exists(cuda_headers() + "/cccl")
                               ? "For CUDA's headers, run `pip install 'nvidia-cuda-runtime==13.*' "
                                 "'nvidia-cuda-cccl==13.*' 'nvidia-cuda-crt==13.*'`"
                               : "");
}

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

std::string run_nvrtc(const std::string& source, const std::vector<std::string>& words) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> options, names, texts;
  std::ranges::transform(words, std::back_inserter(options), &std::string::c_str);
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
  if (api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) != NVRTC_SUCCESS)
    fail_to_compile(source, output(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).c_str());
  return output(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

std::string compile_one(const std::string& source, std::string_view architecture, const DiskCache& cache) {
  const std::vector<std::string> options = options_for(source, architecture);
  const std::string key = fmt::format("{} {}\n{}", toolchain(), fmt::join(options, " "), source);
  if (std::optional<std::string> code = cache.read(key)) return *std::move(code);
  std::string code = run_nvrtc(source, options);
  if (!includes_own_files(source)) cache.write(key, code);
  if (compiled++ % kPruneEvery == 0) cache.prune();
  return code;
}

}  // namespace

std::string user_source_heading(std::string_view title, std::string_view options) {
  return fmt::format("{}{}\n{}{}\n", kUserMark, title, kOptionsMark, options);
}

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
    helpers.push_back(std::async(std::launch::async, [&] {
      pthread_setname_np(pthread_self(), "wootz-nvrtc");
      work();
    }));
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
