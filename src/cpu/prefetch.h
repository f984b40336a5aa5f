#pragma once

#include <vector>

#include "cpu/machine/sweep.h"
#include "cpu/tiling.h"

namespace wootz::cpu {

/// In one pass over each tile, the memory at `place` is asked for and not read.
struct Prefetch {
  int pass;
  Place place;
};

/// The hardware stops fetching while a core computes, so large inputs are asked for ahead.
std::vector<Prefetch> choose_prefetches(const FusedKernel& kernel, const Tiling& tiling, int passes);

}  // namespace wootz::cpu
