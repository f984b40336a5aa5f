#pragma once

#include "kernel/quantization.h"
#include "ops/common.h"

namespace wootz::ops {

/// What a global scale stands for: the largest E4M3 scale times the largest E2M1 code.
inline constexpr double kGlobalRange = 448 * 6;

inline constexpr int kWordBits = 32;

inline Shape with_last(Shape shape, int64_t length) {
  shape.back() = length;
  return shape;
}

void require_matrices(std::string_view op, const array& w);
Quantization format_of(std::string_view op, std::string_view mode, std::optional<int> group_size,
                       std::optional<int> bits);

/// Quantized matrices whose parts fit together. Affine scales and biases have one dtype.
struct QuantizedArray {
  array codes, scales;
  std::optional<array> biases;
  Quantization format;

  /// The number of values along the last axis.
  int64_t length() const { return scales.shape(-1) * format.group_size; }
};

QuantizedArray checked_parts(std::string_view op, const array& w, const array& scales,
                             const std::optional<array>& biases, const Quantization& format, Where s);
/// Checks that a global scale suits the format, and has one element or `matrices`.
void check_global_scale(std::string_view op, const std::optional<array>& global_scale,
                        const Quantization& format, int64_t matrices = 1);

QuantizedArray quantized(std::string_view op, const array& w, const Quantization& format,
                         const std::optional<array>& global_scale, Where s);
array dequantized(const QuantizedArray& w, Dtype dtype, Where s);
/// The values that `x` has in a float format, without the factor that a global scale gives them.
array rounded_to(std::string_view op, const array& x, const Quantization& format,
                 const std::optional<array>& global_scale, Where s);

}  // namespace wootz::ops
