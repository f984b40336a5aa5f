#pragma once

#include <cstdint>
#include <string>

namespace wootz::cuda {

/// All that the choice of a kernel may depend on, so that choosing needs no device.
struct Target {
  /// As NVRTC names it: "sm_80", "sm_90a".
  std::string architecture;
  int64_t multiprocessors;

  bool is_hopper() const { return architecture == "sm_90a"; }
};

/// How many counters `Gpu::counters` has.
inline constexpr int64_t kCounters = 1 << 16;

}  // namespace wootz::cuda
