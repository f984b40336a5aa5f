#include "wootz/norms.h"

#include "bindings.h"

namespace wootz::python {

void bind_norms(nb::module_& module, nb::class_<array>& type, nb::module_& fast) {
  module.def(
      "softmax",
      [](const ArrayLike& a, const std::optional<Axes>& axes, bool /*precise*/, Where s) {
        return softmax(a, axes, s);
      },
      "a"_a, "axis"_a = nb::none(), nb::kw_only(), "precise"_a = false, "stream"_a = nb::none(),
      "`exp(a)` over its sum along the axes, or over everything. Half types are always computed in float32.");
  module.def(
      "logsumexp",
      [](const ArrayLike& a, const std::optional<Axes>& axes, bool keepdims, Where s) {
        return logsumexp(a, axes, keepdims, s);
      },
      "a"_a, "axis"_a = nb::none(), "keepdims"_a = false, WOOTZ_STREAM,
      "`log(sum(exp(a)))`, without overflow.");
  also_method(module, type, "logsumexp");

  fast.def("rms_norm", &fast::rms_norm, "x"_a, "weight"_a.none(), "eps"_a, WOOTZ_STREAM,
           "Over the last axis: `x / sqrt(mean(x * x) + eps) * weight`.");
  fast.def("layer_norm", &fast::layer_norm, "x"_a, "weight"_a.none(), "bias"_a.none(), "eps"_a, WOOTZ_STREAM,
           "Over the last axis: `(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`.");
  fast.def("cross_entropy", &fast::cross_entropy, "logits"_a, "targets"_a, WOOTZ_STREAM,
           "`logsumexp` of the last axis less the logit of each target class, in float32 or wider.");
  fast.def(
      "rope",
      [](const array& a, int64_t dims, bool traditional, std::optional<double> base, double scale,
         const ArrayLike& offset, const std::optional<array>& freqs,
         Where s) { return fast::rope(a, dims, traditional, base, scale, offset, freqs, s); },
      "a"_a, "dims"_a, nb::kw_only(), "traditional"_a, "base"_a.none(), "scale"_a, "offset"_a,
      "freqs"_a = nb::none(), "stream"_a = nb::none(),
      "Rotary position encoding of the first `dims` features of a (batch, ..., length, features) array.\n\n"
      "Pair i at position p turns by `(offset + p) * scale / freqs[i]`, where `freqs[i]` is "
      "`base ** (2 * i / dims)` if a base is given instead. `offset` is one integer, or one for each batch. "
      "A `traditional` pair is two neighbours; otherwise they are `dims / 2` apart.");
}

}  // namespace wootz::python
