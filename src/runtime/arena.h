#pragma once

#include <vector>

#include "runtime/plan_cache.h"

namespace wootz::runtime {

/// What cuBLAS and cuDNN ask of a workspace, and what the GPU's allocator gives.
inline constexpr int64_t kArenaAlignment = 256;

/// The places, in one block of memory, of all that a program needs only while it runs.
struct Arena {
  static constexpr int64_t kOutside = -1;

  /// The slots in `outside` outlive the run, and get no place.
  Arena(const Program& program, const std::vector<bool>& outside);

  int64_t bytes = 0;
  /// For each slot.
  std::vector<int64_t> offsets;
  /// For each launch.
  std::vector<int64_t> workspaces;
  /// A copy is skipped if its source and destination have one place.
  std::vector<bool> skipped;
};

}  // namespace wootz::runtime
