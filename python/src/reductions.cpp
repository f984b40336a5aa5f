#include "bindings.h"
#include "operands.h"
#include "refuse.h"

namespace wootz::python {
namespace {

/// Defines a reduction as a function and as a method.
template <class... Parameters>
void define(nb::module_& module, nb::class_<array>& type, const char* name,
            array (*op)(const array&, Parameters...), const char* summary) {
  module.def(
      name, [op](const ArrayLike& a, Parameters... rest) { return op(a, rest...); }, "a"_a,
      "axis"_a = nb::none(), "keepdims"_a = false, WOOTZ_STREAM, summary);
  type.def(name, op, "axis"_a = nb::none(), "keepdims"_a = false, WOOTZ_STREAM, summary);
}

/// `var` or `std`. The array API standard calls `ddof` a correction, and lets it be a float.
void define_spread(nb::module_& module, nb::class_<array>& type, const char* name, decltype(&var) op,
                   const char* summary) {
  module.def(
      name,
      [name, op](const ArrayLike& a, const std::optional<Axes>& axes, bool keepdims, int ddof,
                 std::optional<double> correction, Where s) {
        if (correction) ddof = Scalar(*correction).as<int32_t>();
        if (correction && ddof != *correction)
          refuse("{}: expected a whole correction, got {}", name, *correction);
        return op(a, axes, keepdims, ddof, s);
      },
      "a"_a, "axis"_a = nb::none(), "keepdims"_a = false, "ddof"_a = 0, nb::kw_only(),
      "correction"_a = nb::none(), "stream"_a = nb::none(), summary);
  also_method(module, type, name);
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
  define_spread(module, type, "var", var, "The variance, with divisor `n - ddof`, or `n - correction`.");
  define_spread(module, type, "std", wootz::std, "The standard deviation: the root of `var`.");
  define(module, type, "argmin", argmin, "The first position of the smallest element, or of a NaN.");
  define(module, type, "argmax", argmax, "The first position of the largest element, or of a NaN.");
  module.def("array_equal", on_operands(array_equal), "a"_a, "b"_a, "equal_nan"_a = false, WOOTZ_STREAM,
             "Whether the shapes and all the elements are equal.");
}

}  // namespace wootz::python
