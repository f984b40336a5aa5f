#pragma once

#include <string_view>

#include "wootz/ops.h"

// The modes are "affine", "mxfp4", "mxfp8" and "nvfp4". An affine format has 2, 3, 4, 5, 6 or 8 bits
// in groups of 32, 64 or 128, by default 4 in groups of 64. The others fix both.
namespace wootz {

/// Quantizes groups along the last axis: packed uint32 codes, scales, and in affine mode biases.
/// `global_scale`, for nvfp4, is the magnitude that the largest scale and code together stand for.
std::vector<array> quantize(const array& w, std::optional<int> group_size = {}, std::optional<int> bits = {},
                            std::string_view mode = "affine", const std::optional<array>& global_scale = {},
                            Where s = {});
/// Without a dtype, the result has that of affine scales, or else is bfloat16.
array dequantize(const array& w, const array& scales, const std::optional<array>& biases = {},
                 std::optional<int> group_size = {}, std::optional<int> bits = {},
                 std::string_view mode = "affine", const std::optional<array>& global_scale = {},
                 std::optional<Dtype> dtype = {}, Where s = {});

/// `x` times the quantized matrix `w`, or times its transpose. Leading axes broadcast.
array quantized_matmul(const array& x, const array& w, const array& scales,
                       const std::optional<array>& biases = {}, bool transpose = true,
                       std::optional<int> group_size = {}, std::optional<int> bits = {},
                       std::string_view mode = "affine", Where s = {});
/// `quantized_matmul` of the matrices that the indices pick from the flattened batches of `x` and `w`.
/// `global_scale` has one element, or one for each matrix of `w`.
array gather_qmm(const array& x, const array& w, const array& scales, const std::optional<array>& biases = {},
                 const std::optional<array>& lhs_indices = {}, const std::optional<array>& rhs_indices = {},
                 bool transpose = true, std::optional<int> group_size = {}, std::optional<int> bits = {},
                 std::string_view mode = "affine", const std::optional<array>& global_scale = {},
                 bool sorted_indices = false, Where s = {});
/// `x`, quantized, times the transpose of `w`, which is quantized first unless it comes with scales.
array qqmm(const array& x, const array& w, const std::optional<array>& scales = {},
           std::optional<int> group_size = {}, std::optional<int> bits = {}, std::string_view mode = "nvfp4",
           const std::optional<array>& global_scale_x = {}, const std::optional<array>& global_scale_w = {},
           Where s = {});
/// `qqmm` of the matrices that the indices pick.
array gather_qqmm(const array& x, const array& w, const std::optional<array>& scales = {},
                  const std::optional<array>& lhs_indices = {}, const std::optional<array>& rhs_indices = {},
                  std::optional<int> group_size = {}, std::optional<int> bits = {},
                  std::string_view mode = "nvfp4", const std::optional<array>& global_scale_x = {},
                  const std::optional<array>& global_scale_w = {}, bool sorted_indices = false, Where s = {});

/// The nearest E4M3 floats, as uint8. What is beyond 448, or is NaN, saturates.
array to_fp8(const array& x, Where s = {});
array from_fp8(const array& x, Dtype dtype = bfloat16, Where s = {});

/// The Hadamard transform of the last axis, whose length is a power of two times 1, 12, 20 or 28.
/// The default scale makes it orthonormal.
array hadamard_transform(const array& a, std::optional<double> scale = {}, Where s = {});

}  // namespace wootz
