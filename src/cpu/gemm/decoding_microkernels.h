#pragma once

#include "cpu/gemm/codes.h"

namespace wootz::cpu {

/// Writes out quantized values of one format in one dtype.
struct Decoder {
  using ReadScales = void (*)(float* to, const char* from, int64_t count);

  /// Up to `columns` lines, `pitch` values apart, for one panel of the GEMM.
  struct Panel {
    Codes first;
    int64_t pitch, columns, depth;
  };

  static constexpr int64_t kBand = 16, kTurnedDepth = 1024;
  /// Rows of bfloat16 in whole bands. For each run of 16 values, a band has those of each row in turn,
  /// and for each group the sum of each row.
  struct Rows {
    int64_t count;
    const float *pairs, *group_sums;
    /// For each row, a panel's columns.
    float* sums;
  };

  /// `count` adjacent values, a multiple of 16.
  void decode(char* to, const Codes& from, int64_t count) const { run(to, from, count, read_scales); }
  /// Packs lines that run along k as `Microkernel::pack_b` would, and prefetches the lines that follow.
  void pack_panel(char* to, const Panel& from, char* spare) const { pack(to, from, spare, read_scales); }
  /// Adds the products of whole lines to the rows' sums, with no packing. It takes spare for kTurnedDepth.
  void multiply_panel(const Panel& from, const Rows& rows, char* spare) const {
    multiply(from, rows, spare, read_scales);
  }

  void (*run)(char* to, const Codes& from, int64_t count, ReadScales read_scales);
  void (*pack)(char* to, const Panel& from, char* spare, ReadScales read_scales);
  /// Only with pairs.
  void (*multiply)(const Panel& from, const Rows& rows, char* spare, ReadScales read_scales);
  ReadScales read_scales;
  int64_t panel_columns;
};

/// For the GEMM, which rounds each value once: to float32, or to bfloat16 if `pairs` are wanted and
/// the CPU multiplies such.
Decoder packing_decoder(const QuantizedOperand& parts, bool pairs);
/// For `dequantize`, which rounds after each operation. It packs no panels.
Decoder exact_decoder(const QuantizedOperand& parts, Dtype dtype);

/// What `pack_panel` needs: for each value a byte of code, and a little for its scale and bias.
constexpr int64_t panel_spare_bytes(int64_t columns, int64_t depth) { return 2 * columns * (depth + 64); }

}  // namespace wootz::cpu
