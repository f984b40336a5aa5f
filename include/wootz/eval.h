#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "wootz/array.h"

namespace wootz {

/// Computes the arrays and waits for them.
void eval(std::span<const array> arrays);
/// Starts to compute the arrays. GPU work is left in flight; CPU work runs on the calling thread.
void async_eval(std::span<const array> arrays);

template <std::same_as<array>... Arrays>
void eval(const Arrays&... arrays) {
  eval(std::span<const array>({arrays...}));
}
template <std::same_as<array>... Arrays>
void async_eval(const Arrays&... arrays) {
  async_eval(std::span<const array>({arrays...}));
}

/// One kernel that an evaluation would run.
struct KernelSummary {
  /// "map", "reduce", "row", "chain", "matmul", "gather", or the name of a family, such as "sort".
  std::string kind;
  DeviceType device;
  /// The index space that it sweeps.
  std::string extent;
  std::vector<std::string> ops;
  int64_t bytes_read;
  int64_t bytes_written;
  /// CUDA C++ on the GPU, the machine's steps on the CPU. Empty unless asked for.
  std::string source;
};

/// The kernels that `eval(arrays)` would run now, in order. Nothing is computed.
std::vector<KernelSummary> planned_kernels(std::span<const array> arrays, bool with_source = false);
/// `planned_kernels` as text.
std::string explain(std::span<const array> arrays, bool with_source = false);

/// Compiles into the disk cache the kernels that evaluating `arrays` on a GPU of `architecture`
/// ("sm_80", "sm_90a") would need, and returns how many there are. It needs NVRTC but no GPU.
size_t precompile(std::span<const array> arrays, std::string_view architecture);

/// With fusion off, each primitive is a kernel of its own. `WOOTZ_FUSION=0` starts that way.
void set_fusion(bool enabled);
/// The instruction sets that this build can use on this CPU, best first.
std::vector<std::string> cpu_targets();
/// Makes the CPU back end use one of `cpu_targets()`.
void set_cpu_target(std::string_view name);

struct Counters {
  int64_t plans_made;
  int64_t kernels_launched;
  /// GPU kernels that NVRTC built because neither cache had them.
  int64_t kernels_compiled;
  /// Calls of compiled functions that ran as one CUDA graph.
  int64_t graphs_launched;
};
/// Totals since the process started.
Counters counters();

/// Where compiled GPU kernels are kept: `WOOTZ_CACHE_DIR`, else `wootz` in the XDG cache.
std::string kernel_cache_directory();

}  // namespace wootz
