#pragma once

#include "kernel/families/linalg.h"

namespace wootz::family {

/// Whether a GPU factors such matrices all at once, each in one warp. For a solve they are the triangles.
inline bool fits_in_a_warp(Factor::Kind kind, Dtype dtype, const Shape& matrices) {
  using enum Factor::Kind;
  const int64_t side = matrices.back();
  return (kind == Lu || kind == Cholesky || kind == Solve) && dtype != complex64 && side <= 32 &&
         side == matrices[matrices.size() - 2];
}

}  // namespace wootz::family
