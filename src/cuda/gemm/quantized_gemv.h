#pragma once

#include "cuda/gemm/problem.h"

namespace wootz::cuda {

/// How blocks are laid over a quantized p and a few vectors (kernels/quantized_gemv.cuh).
struct QuantizedTiling {
  enum class Form : uint8_t { Dots, Combining, TensorCores };
  Form form;
  /// A block's vectors and rows.
  int vectors, rows;
  /// How many parts of k it takes to fill the GPU.
  int64_t splits = 1;
  /// On tensor cores: a warp's tiles of 16 rows, the warps that share those, and the steps between barriers.
  int tiles = 0, along = 0, steps = 0;
};

/// For `count` products of `vectors` vectors each. Nothing if the GEMM is faster, which it is sooner if it
/// `takes_codes` as they are.
std::optional<QuantizedTiling> choose_quantized_tiling(const Problem& problem, int64_t vectors, int64_t count,
                                                       bool takes_codes);

Launch quantized_gemv_launch(const Problem& problem, const QuantizedTiling& tiling);

}  // namespace wootz::cuda
