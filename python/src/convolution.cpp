#include "wootz/convolution.h"

#include "bindings.h"
#include "operands.h"

namespace wootz::python {

void bind_convolution(nb::module_& module) {
  const auto forward = [&](const char* name, auto function, const char* summary) {
    module.def(name, on_operands(function), "input"_a, "weight"_a, "stride"_a = 1, "padding"_a = 0,
               "dilation"_a = 1, "groups"_a = 1, WOOTZ_STREAM, summary);
  };
  forward("conv1d", &conv1d, "Correlates an input (N, L, C) with a weight (O, K, C / groups).");
  forward("conv2d", &conv2d, "Correlates an input (N, H, W, C) with a weight (O, KH, KW, C / groups).");
  forward("conv3d", &conv3d,
          "Correlates an input (N, D, H, W, C) with a weight (O, KD, KH, KW, C / groups).");

  const auto transposed = [&](const char* name, auto function, const char* summary) {
    module.def(name, on_operands(function), "input"_a, "weight"_a, "stride"_a = 1, "padding"_a = 0,
               "dilation"_a = 1, "output_padding"_a = 0, "groups"_a = 1, WOOTZ_STREAM, summary);
  };
  transposed("conv_transpose1d", &conv_transpose1d,
             "The transposed convolution of an input (N, L, C) with a weight (O, K, C / groups).");
  transposed("conv_transpose2d", &conv_transpose2d,
             "The transposed convolution of an input (N, H, W, C) with a weight (O, KH, KW, C / groups).");
  transposed(
      "conv_transpose3d", &conv_transpose3d,
      "The transposed convolution of an input (N, D, H, W, C) with a weight (O, KD, KH, KW, C / groups).");

  using Sides = std::pair<Shape, Shape>;
  module.def(
      "conv_general",
      [](nb::handle first, nb::handle second, const Shape& stride, const std::variant<Shape, Sides>& padding,
         const Shape& kernel_dilation, const Shape& input_dilation, int64_t groups, bool flip, Where s) {
        const auto [input, weight] = to_operands(first, second);
        const Shape* both = std::get_if<Shape>(&padding);
        const auto [low, high] = both != nullptr ? Sides(*both, *both) : std::get<Sides>(padding);
        return conv_general(input, weight, stride, low, high, kernel_dilation, input_dilation, groups, flip,
                            s);
      },
      "input"_a, "weight"_a, "stride"_a = 1, "padding"_a = 0, "kernel_dilation"_a = 1, "input_dilation"_a = 1,
      "groups"_a = 1, "flip"_a = false, WOOTZ_STREAM,
      "Correlates over one to three axes or, with `flip`, convolves.\n\n"
      "The input is dilated and then padded. `padding` may be two lists, for before and after it, and "
      "crops where it is negative.");
  module.def("convolve", on_operands(convolve), "a"_a, "v"_a, "mode"_a = "full", WOOTZ_STREAM,
             "The convolution of two vectors. `mode` is 'full', 'same' or 'valid', as in NumPy.");
}

}  // namespace wootz::python
