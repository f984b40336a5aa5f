#pragma once

#include <bit>

#include "kernel/call.h"

namespace wootz::family {

/// A discrete Fourier transform along one axis, in single precision, times `scale`.
struct Fourier {
  /// With the positive exponent.
  bool inverse;
  /// Whether the signal is real, and the spectrum only its first `n / 2 + 1` frequencies. Then
  /// the axis is the last, and an inverse ignores imaginary parts that no real signal could have.
  bool real;
  int axis;
  float scale;

  std::string_view name() const { return "fourier"; }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const { return {inverse ? 1 : 0, real ? 1 : 0, axis, std::bit_cast<int32_t>(scale)}; }

  /// The signal as a row-major array of three axes, of which the middle one is transformed.
  struct Lines {
    int64_t outer, length, inner;
  };
  Lines lines(const CallKernel& call) const {
    const Shape& shape = (inverse ? call.outputs[0] : call.inputs[0]).shape;
    return {element_count({shape.begin(), shape.begin() + axis}), shape[axis],
            element_count({shape.begin() + axis + 1, shape.end()})};
  }
};

}  // namespace wootz::family
