// Norms and the cross product.

#include <cmath>

#include "ops/families.h"
#include "runtime/trace.h"
#include "wootz/algebra.h"
#include "wootz/linalg.h"

namespace wootz::linalg {
namespace {

array largest(const array& x, const std::optional<Axes>& axes, Where s) {
  return x.size() == 0 ? sum(x, axes, true, s) : max(x, axes, true, s);
}

/// These keep the axes. Powers of float32 values overflow and underflow long before their norm does, so
/// they are taken in float64; but float32 holds the square of a value that `was_float16` exactly.
array vector_norm(const array& a, double order, const std::optional<Axes>& axes, Where s,
                  bool was_float16 = false) {
  if (order == 0)
    return sum(astype(astype(a, bool_, s), a.dtype() == float64 ? float64 : float32, s), axes, true, s);
  if (order == 1) return sum(abs(a, s), axes, true, s);
  if (std::isinf(order)) return order > 0 ? largest(abs(a, s), axes, s) : min(abs(a, s), axes, true, s);
  const auto squared = [&](const array& y) { return square(was_float16 ? y : astype(y, float64, s), s); };
  const array powers = order != 2 ? power(astype(abs(a, s), float64, s), array(order, float64), s)
                       : a.dtype() == complex64 ? add(squared(real(a, s)), squared(imag(a, s)), s)
                                                : squared(a);
  const array total = sum(powers, axes, true, s);
  const auto root = [&](const array& y) {
    return order == 2 ? sqrt(y, s) : power(y, array(1 / order, float64), s);
  };
  if (order < 0 || !runtime::Trace::active()) return root(total);
  // A root is infinitely steep at 0, which would give a zero vector a gradient of NaN.
  const array vanishes = equal(total, array(0.0F), s);
  return where(vanishes, array(0.0F), root(where(vanishes, array(1.0F), total, s)), s);
}

array matrix_norm(const array& a, const Order& order, int rows, int columns, Where s) {
  const double* power = std::get_if<double>(&order);
  if (order == Order("fro") || order == Order("f")) return vector_norm(a, 2, Axes{rows, columns}, s);
  const auto extreme = [&](const array& x, int axis) {
    return *power > 0 ? largest(x, Axes{axis}, s) : min(x, Axes{axis}, true, s);
  };
  if (power != nullptr && std::abs(*power) == 1) return extreme(vector_norm(a, 1, Axes{rows}, s), columns);
  if (power != nullptr && std::isinf(*power)) return extreme(vector_norm(a, 1, Axes{columns}, s), rows);
  if (power != nullptr ? std::abs(*power) != 2 : order != Order("nuc")) {
    fail(R"(norm: a matrix has the norms 1, 2, inf, their negatives, "fro" and "nuc", got {})",
         std::visit([](const auto& each) { return fmt::to_string(each); }, order));
  }
  const array values =
      svdvals(moveaxis(moveaxis(a, std::max(rows, columns), -1, s), std::min(rows, columns), -2, s), s);
  const array result = power != nullptr ? extreme(values, -1) : sum(values, Axes{-1}, true, s);
  return expand_dims(squeeze(result, Axes{-1}, s), {rows, columns}, s);
}

}  // namespace

array norm(const array& a, const std::optional<Order>& order, const std::optional<Axes>& given, bool keepdims,
           Where s) {
  const uint64_t bits = ops::axis_bits("norm", given, a.ndim());
  const int count = std::popcount(bits);
  const Dtype dtype = is_floating(a.dtype()) ? a.dtype() : float32;
  const array x = astype(a, is_inexact(a.dtype()) ? widened(a.dtype()) : float32, s);
  if (order && count != 2 && (count != 1 || !std::holds_alternative<double>(*order)))
    fail("norm: that order needs {}, got {}",
         std::holds_alternative<double>(*order) ? "1 or 2 axes" : "2 axes", count);
  const auto axis = [&](int i) { return given ? ops::normalize_axis("norm", (*given)[i], a.ndim()) : i; };
  const array result = order && count == 2 ? matrix_norm(x, *order, axis(0), axis(1), s)
                                           : vector_norm(x, std::get<double>(order.value_or(2.0)), given, s,
                                                         a.dtype() == float16);
  return astype(keepdims ? result : squeeze(result, given, s), dtype, s);
}

array cross(const array& a, const array& b, int axis, Where s) {
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const auto components = [&](const array& x) {
    const int64_t length = x.shape(ops::normalize_axis("cross", axis, x.ndim()));
    if (length != 2 && length != 3)
      fail("cross: expected 2 or 3 elements on axis {}, got shape {}", axis, to_string(x.shape()));
    std::vector<array> parts = unstack(astype(x, widened(dtype), s), axis, s);
    parts.resize(3, zeros_like(parts[0], s));
    return parts;
  };
  const std::vector<array> u = components(a), v = components(b);
  const auto term = [&](int i, int j) {
    return astype(subtract(multiply(u[i], v[j], s), multiply(u[j], v[i], s), s), dtype, s);
  };
  return stack({term(1, 2), term(2, 0), term(0, 1)}, axis, s);
}

}  // namespace wootz::linalg
