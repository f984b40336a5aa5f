#include "wootz/quantized.h"

#include "bindings.h"

#define WOOTZ_FORMAT(default_mode) "group_size"_a = nb::none(), "bits"_a = nb::none(), "mode"_a = default_mode

namespace wootz::python {

void bind_quantized(nb::module_& module) {
  module.def(
      "quantize", &quantize, "w"_a, WOOTZ_FORMAT("affine"), nb::kw_only(), "global_scale"_a = nb::none(),
      "stream"_a = nb::none(),
      "Quantizes groups along the last axis, into packed codes, scales, and in affine mode biases.\n\n"
      "The affine mode has 2, 3, 4, 5, 6 or 8 bits in groups of 32, 64 or 128, by default 4 in groups of "
      "64. 'mxfp4', 'mxfp8' and 'nvfp4' fix both.");
  module.def(
      "dequantize", &dequantize, "w"_a, "scales"_a, "biases"_a = nb::none(), WOOTZ_FORMAT("affine"),
      "global_scale"_a = nb::none(), "dtype"_a = nb::none(), WOOTZ_STREAM,
      "The values that `quantize` stored: by default in the dtype of affine scales, or else bfloat16.");
  module.def("quantized_matmul", &quantized_matmul, "x"_a, "w"_a, "scales"_a, "biases"_a = nb::none(),
             "transpose"_a = true, WOOTZ_FORMAT("affine"), WOOTZ_STREAM,
             "`x @ w.T` for a quantized `w`, or without `transpose`, `x @ w`. Leading axes broadcast.");
  module.def(
      "gather_qmm", &gather_qmm, "x"_a, "w"_a, "scales"_a, "biases"_a = nb::none(),
      "lhs_indices"_a = nb::none(), "rhs_indices"_a = nb::none(), "transpose"_a = true,
      WOOTZ_FORMAT("affine"), "global_scale"_a = nb::none(), nb::kw_only(), "sorted_indices"_a = false,
      "stream"_a = nb::none(),
      "`quantized_matmul` of the matrices that the indices pick from the flattened batches of `x` and `w`.");
  module.def("qqmm", &qqmm, "x"_a, "w"_a, "scales"_a = nb::none(), WOOTZ_FORMAT("nvfp4"),
             "global_scale_x"_a = nb::none(), "global_scale_w"_a = nb::none(), WOOTZ_STREAM,
             "`x @ w.T` with both quantized to a float mode. A `w` that comes with scales already is.");
  module.def("gather_qqmm", &gather_qqmm, "x"_a, "w"_a, "scales"_a = nb::none(), "lhs_indices"_a = nb::none(),
             "rhs_indices"_a = nb::none(), WOOTZ_FORMAT("nvfp4"), "global_scale_x"_a = nb::none(),
             "global_scale_w"_a = nb::none(), nb::kw_only(), "sorted_indices"_a = false,
             "stream"_a = nb::none(),
             "`qqmm` of the matrices that the indices pick from the flattened batches of `x` and `w`.");
  module.def("to_fp8", &to_fp8, "x"_a, WOOTZ_STREAM,
             "The nearest E4M3 floats, as uint8. What is beyond 448, or is NaN, saturates.");
  module.def("from_fp8", &from_fp8, "x"_a, "dtype"_a = bfloat16, WOOTZ_STREAM,
             "The values of E4M3 floats in uint8.");
  module.def(
      "hadamard_transform",
      [](const ArrayLike& a, std::optional<double> scale, Where s) {
        return hadamard_transform(a, scale, s);
      },
      "a"_a, "scale"_a = nb::none(), WOOTZ_STREAM,
      "The Hadamard transform of the last axis, whose length is a power of two times 1, 12, 20 or 28.\n\n"
      "The default scale makes it orthonormal.");
}

}  // namespace wootz::python
