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

  /// `count` adjacent values, a multiple of 16.
  void decode(char* to, const Codes& from, int64_t count) const { run(to, from, count, read_scales); }
  /// Packs lines that run along k as `Microkernel::pack_b` would, and prefetches the lines that follow.
  void pack_panel(char* to, const Panel& from, char* spare) const { panel(to, from, spare, read_scales); }

  void (*run)(char* to, const Codes& from, int64_t count, ReadScales read_scales);
  void (*panel)(char* to, const Panel& from, char* spare, ReadScales read_scales);
  ReadScales read_scales;
};

/// For the GEMM, which rounds each value once: to float32, or for its pairs to bfloat16.
Decoder packing_decoder(const QuantizedOperand& parts, bool pairs);
/// For `dequantize`, which rounds after each operation. It packs no panels.
Decoder exact_decoder(const QuantizedOperand& parts, Dtype dtype);

/// What `pack_panel` needs: for each value a byte of code, and a little for its scale and bias.
constexpr int64_t panel_spare_bytes(int64_t columns, int64_t depth) { return 2 * columns * (depth + 64); }

}  // namespace wootz::cpu
