#pragma once

#include "cpu/copy.h"
#include "wootz/dtype.h"

namespace wootz::cpu {

/// `count` products, each a step after the one before. The rows of `b` are adjacent, and so are all the sums.
struct DirectWork {
  const char *a, *b;
  char* sums;
  int64_t count, m, n, k;
  TileStrides a_strides;
  int64_t b_pitch, a_step, b_step;
};

using DirectKernel = void (*)(const DirectWork& work);
/// For float32 or float64.
DirectKernel direct_kernel(Dtype dtype);

}  // namespace wootz::cpu
