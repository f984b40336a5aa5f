#pragma once

#include <string_view>

#include "wootz/ops.h"

// Inputs are (batch, spatial..., channels) and weights are (out, taps..., channels / groups). A
// list that has a value for each spatial axis may have just one for all of them.
namespace wootz {

/// The cross-correlation of `input` with `weight` over one to three axes; with `flip`, their
/// convolution. The input is dilated first and then padded, and negative padding crops it.
array conv_general(const array& input, const array& weight, const Shape& stride = {1},
                   const Shape& padding_low = {0}, const Shape& padding_high = {0},
                   const Shape& kernel_dilation = {1}, const Shape& input_dilation = {1}, int64_t groups = 1,
                   bool flip = false, Where s = {});

array conv1d(const array& input, const array& weight, int64_t stride = 1, int64_t padding = 0,
             int64_t dilation = 1, int64_t groups = 1, Where s = {});
array conv2d(const array& input, const array& weight, const Shape& stride = {1}, const Shape& padding = {0},
             const Shape& dilation = {1}, int64_t groups = 1, Where s = {});
array conv3d(const array& input, const array& weight, const Shape& stride = {1}, const Shape& padding = {0},
             const Shape& dilation = {1}, int64_t groups = 1, Where s = {});

/// Each input adds its multiple of the weight to the output, `stride` after the one before. Then
/// `padding` is cropped from both ends, and `output_padding` is added to the far one.
array conv_transpose1d(const array& input, const array& weight, int64_t stride = 1, int64_t padding = 0,
                       int64_t dilation = 1, int64_t output_padding = 0, int64_t groups = 1, Where s = {});
array conv_transpose2d(const array& input, const array& weight, const Shape& stride = {1},
                       const Shape& padding = {0}, const Shape& dilation = {1},
                       const Shape& output_padding = {0}, int64_t groups = 1, Where s = {});
array conv_transpose3d(const array& input, const array& weight, const Shape& stride = {1},
                       const Shape& padding = {0}, const Shape& dilation = {1},
                       const Shape& output_padding = {0}, int64_t groups = 1, Where s = {});

/// NumPy's convolution of two vectors. `mode` is "full", "same" or "valid".
array convolve(const array& a, const array& v, std::string_view mode = "full", Where s = {});

}  // namespace wootz
