#pragma once

#include <bit>

#include "kernel/kernel.h"

namespace wootz::family {

/// Decodes quantized values. Inputs: codes, scales, and for an affine format biases. Affine values
/// are rounded to the result's dtype after the multiplication and again after the addition.
struct Dequantize {
  Quantization format;

  QuantizedOperand parts_of(const CallKernel& call) const {
    const auto part = [&](size_t i) {
      return Operand{call.inputs[i].buffer, call.inputs[i].dtype, call.inputs[i].layout};
    };
    return {format, part(0), part(1), format.is_affine() ? std::optional(part(2)) : std::nullopt};
  }

  std::string_view name() const { return "dequantize"; }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const { return {format.key()}; }
};

/// The Walsh-Hadamard transform of each row, in the widened dtype, times `scale`. A row's length is a
/// power of two. The result has the input's dtype, or the widened one.
struct Hadamard {
  /// A row this long fits a core's L1 and a block's shared memory.
  static constexpr int64_t kMostRowBytes = 32 << 10;

  double scale;

  std::string_view name() const { return "hadamard"; }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const { return {std::bit_cast<int64_t>(scale)}; }
};

}  // namespace wootz::family
