#pragma once

#include "cpu/gemm/amx.h"
#include "cpu/gemm/codes.h"

namespace wootz::cpu {

/// Quantized lines that run along k, against rows of bfloat16. The lines are AMX's left operand, so
/// they are decoded as they lie, and the sums come out transposed.
struct Strip {
  /// The most lines, and the most rows.
  static constexpr int64_t kSide = 2 * amx::kRows;
  /// A line is a whole number of runs, each of which is a row of a tile.
  static constexpr int64_t kRun = amx::kRowBytes / 2;

  /// How many rows `pairs` has room for.
  static constexpr int64_t width_for(int64_t rows) { return rows > amx::kRows ? kSide : amx::kRows; }

  Codes first;
  int64_t lines, depth, rows;
  /// For each two values of k, those of each row in turn.
  const char* pairs;
  /// Room for those of the lines' groups, and a vector more.
  float *scales, *biases;
  /// For each line, `kSide` of them.
  float* sums;
};

struct StripKernel {
  using ReadScales = void (*)(float* to, const char* from, int64_t count);

  /// Needs an `amx::Session`. It prefetches the lines that follow.
  void multiply(const Strip& strip) const { run(strip, read_scales); }

  void (*run)(const Strip& strip, ReadScales read_scales);
  ReadScales read_scales;
};

/// Nothing if AMX cannot be used.
std::optional<StripKernel> strip_kernel(const QuantizedOperand& parts);

}  // namespace wootz::cpu
