#pragma once

#include "kernel/call.h"

namespace wootz::family {

/// A convolution ties three arrays together: an input (batch, spatial..., in), a weight
/// (out, taps..., in / groups) and an output (batch, spatial..., out). A call makes one of them as
/// a sum of products of the other two.
struct Convolution {
  enum class Product : uint8_t {
    /// From the input and the weight, in that order.
    Output,
    /// From the output and the weight.
    InputGradient,
    /// From the input and the output.
    WeightGradient,
  };

  /// Along each spatial axis, output `o` meets input `i` at tap `k` (from the end, with `flip`) if
  ///
  ///     o * stride + k * kernel_dilation - padding == i * input_dilation.
  ///
  /// `padding` is that before the input, and may be negative. The shapes imply that after it.
  struct Window {
    Shape stride, padding, kernel_dilation, input_dilation;
    int64_t groups = 1;
    bool flip = false;
  };

  Product product;
  Window window;

  std::string_view name() const { return "convolution"; }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const {
    Shape words{static_cast<int64_t>(product), window.groups, window.flip ? 1 : 0};
    for (const Shape* each :
         {&window.stride, &window.padding, &window.kernel_dilation, &window.input_dilation})
      words.append(each->begin(), each->end());
    return words;
  }
};

}  // namespace wootz::family
