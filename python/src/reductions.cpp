#include "bindings.h"

namespace wootz::python {
namespace {

/// Defines a reduction as a function and as a method. `more` names its arguments after `keepdims`.
template <class... Parameters, class... More>
void define(nb::module_& module, nb::class_<array>& type, const char* name,
            array (*op)(const array&, Parameters...), const char* summary, const More&... more) {
  module.def(
      name, [op](const ArrayLike& a, Parameters... rest) { return op(a, rest...); }, "a"_a,
      "axis"_a = nb::none(), "keepdims"_a = false, more..., WOOTZ_STREAM, summary);
  type.def(name, op, "axis"_a = nb::none(), "keepdims"_a = false, more..., WOOTZ_STREAM, summary);
}

}  // namespace

void bind_reductions(nb::module_& module, nb::class_<array>& type) {
  define(module, type, "sum", sum, "The sum over the axes, or of everything.");
  define(module, type, "prod", prod, "The product over the axes, or of everything.");
  define(module, type, "min", min, "The smallest element, or NaN if there is one.");
  define(module, type, "max", max, "The largest element, or NaN if there is one.");
  define(module, type, "any", any, "Whether some element is not zero.");
  define(module, type, "all", all, "Whether no element is zero.");
  define(module, type, "mean", mean, "The average over the axes, or of everything.");
  define(module, type, "var", var, "The variance, with divisor `n - ddof`.", "ddof"_a = 0);
  define(module, type, "std", wootz::std, "The standard deviation, with divisor `n - ddof`.", "ddof"_a = 0);
  define(module, type, "argmin", argmin, "The first position of the smallest element, or of a NaN.");
  define(module, type, "argmax", argmax, "The first position of the largest element, or of a NaN.");
  module.def(
      "array_equal",
      [](nb::handle a, nb::handle b, bool equal_nan, Where s) {
        const auto [x, y] = to_operands(a, b);
        return array_equal(x, y, equal_nan, s);
      },
      "a"_a, "b"_a, "equal_nan"_a = false, WOOTZ_STREAM,
      "Whether the shapes and all the elements are equal.");
}

}  // namespace wootz::python
