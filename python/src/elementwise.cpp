#include "bindings.h"
#include "operands.h"

namespace wootz::python {
namespace {

void define(nb::module_& module, const char* name, array (*op)(const array&, Where), const char* summary) {
  module.def(name, [op](const ArrayLike& a, Where s) { return op(a, s); }, "a"_a, WOOTZ_STREAM, summary);
}

template <class Result>
void define(nb::module_& module, const char* name, Result (*op)(const array&, const array&, Where),
            const char* summary) {
  module.def(name, on_operands(op), "a"_a, "b"_a, WOOTZ_STREAM, summary);
}

array select(const ArrayLike& condition, nb::handle x, nb::handle y, Where s) {
  const auto [yes, no] = to_operands(x, y);
  return where(condition, yes, no, s);
}

array clip_between(const ArrayLike& a, nb::handle low, nb::handle high, Where s) {
  const auto bound = [&](nb::handle given) {
    return given.is_none() ? std::nullopt : std::optional(to_operand(given, a->dtype()));
  };
  return clip(a, bound(low), bound(high), s);
}

template <class Op>
void define_closeness(nb::module_& module, const char* name, Op op, const char* summary) {
  module.def(name, on_operands(op), "a"_a, "b"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8, nb::kw_only(),
             "equal_nan"_a = false, "stream"_a = nb::none(), summary);
}

}  // namespace

void bind_elementwise(nb::module_& module, nb::class_<array>& type) {
#define WOOTZ_OP(Name, name, arity, rule, cost, summary) define(module, #name, wootz::name, summary);
#include "wootz/elementwise.def"
  define(module, "divmod", divmod, "`floor_divide` and `remainder` together.");
  define(module, "greater", greater, "a > b.");
  define(module, "greater_equal", greater_equal, "a >= b.");
  define(module, "logical_not", logical_not, "True where `a` is zero.");
  define(module, "logical_and", logical_and, "True where neither is zero.");
  define(module, "logical_or", logical_or, "True where either is not zero.");
  define(module, "logical_xor", logical_xor, "True where exactly one is not zero.");
  define(module, "positive", [](const array& a, Where) { return a; }, "The same values.");
  define(module, "square", square, "a * a.");
  define(module, "reciprocal", reciprocal, "1 / a.");
  define(module, "degrees", degrees, "Radians as degrees.");
  define(module, "radians", radians, "Degrees as radians.");
  define(module, "isnan", wootz::isnan, "True where `a` is NaN.");
  define(module, "isinf", wootz::isinf, "True where `a` is infinite.");
  define(module, "isfinite", wootz::isfinite, "True where `a` is neither infinite nor NaN.");
  define(module, "isposinf", isposinf, "True where `a` is plus infinity.");
  define(module, "isneginf", isneginf, "True where `a` is minus infinity.");
  define(module, "real", wootz::real, "The real part.");
  define(module, "imag", wootz::imag, "The imaginary part.");
  define(module, "conjugate", conjugate, "The complex conjugate.");
  define_closeness(module, "isclose", isclose, "True where `a` is within `atol + rtol * abs(b)` of `b`.");
  define_closeness(module, "allclose", allclose, "Whether `isclose` holds everywhere.");

  module.def("where", select, "condition"_a, "x"_a, "y"_a, WOOTZ_STREAM,
             "`x` where the condition is not zero, else `y`.");
  module.def("clip", clip_between, "a"_a, "a_min"_a.none(), "a_max"_a.none(), WOOTZ_STREAM,
             "`a` held between two bounds, either of which may be None.");
  module.def(
      "round", [](const ArrayLike& a, int decimals, Where s) { return round(a, decimals, s); }, "a"_a,
      "decimals"_a = 0, "stream"_a = nb::none(), "Rounds to `decimals` places, ties to even.");
  module.def(
      "nan_to_num",
      [](const ArrayLike& a, double nan, std::optional<double> posinf, std::optional<double> neginf,
         Where s) { return nan_to_num(a, nan, posinf, neginf, s); },
      "a"_a, "nan"_a = 0.0, "posinf"_a = nb::none(), "neginf"_a = nb::none(), WOOTZ_STREAM,
      "Replaces NaN and the infinities with finite numbers.");
  module.def(
      "astype", [](const ArrayLike& a, Dtype dtype, Where s) { return astype(a, dtype, s); }, "a"_a,
      "dtype"_a, WOOTZ_STREAM, "The values in another dtype.");
  type.def("astype", &astype, "dtype"_a, "stream"_a = nb::none(), "The values in another dtype.");

  for (const auto& [alias, name] : {std::pair{"acos", "arccos"},
                                    {"acosh", "arccosh"},
                                    {"asin", "arcsin"},
                                    {"asinh", "arcsinh"},
                                    {"atan", "arctan"},
                                    {"atan2", "arctan2"},
                                    {"atanh", "arctanh"},
                                    {"pow", "power"},
                                    {"conj", "conjugate"},
                                    {"bitwise_left_shift", "left_shift"},
                                    {"bitwise_right_shift", "right_shift"}}) {
    module.attr(alias) = module.attr(name);
  }
  for (const char* name : {"abs", "conj", "cos", "exp", "log", "log10", "log1p", "log2", "reciprocal",
                           "round", "rsqrt", "sin", "sqrt", "square"}) {
    also_method(module, type, name);
  }
}

}  // namespace wootz::python
