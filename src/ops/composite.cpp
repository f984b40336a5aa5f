// Elementwise ops made of other ops. Fusion makes them as fast as primitives.

#include <cmath>
#include <limits>
#include <numbers>

#include "ops/common.h"

namespace wootz {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

array like(double value, const array& a) { return weak_scalar(value, a.dtype()); }
array nowhere(const array& a, Where s) { return full(a.shape(), false, bool_, s); }

array is_exactly(std::string_view op, const array& a, double value, Where s) {
  if (a.dtype() == complex64) fail("{}: expected a real array, got complex64", op);
  return is_floating(a.dtype()) ? equal(a, like(value, a), s) : nowhere(a, s);
}

}  // namespace

array greater(const array& a, const array& b, Where s) { return less(b, a, s); }
array greater_equal(const array& a, const array& b, Where s) { return less_equal(b, a, s); }
array logical_not(const array& a, Where s) { return bitwise_xor(astype(a, bool_, s), array(true), s); }
array logical_and(const array& a, const array& b, Where s) {
  return bitwise_and(astype(a, bool_, s), astype(b, bool_, s), s);
}
array logical_or(const array& a, const array& b, Where s) {
  return bitwise_or(astype(a, bool_, s), astype(b, bool_, s), s);
}
array logical_xor(const array& a, const array& b, Where s) {
  return bitwise_xor(astype(a, bool_, s), astype(b, bool_, s), s);
}
array square(const array& a, Where s) { return multiply(a, a, s); }
array reciprocal(const array& a, Where s) { return divide(like(1, a), a, s); }
array degrees(const array& a, Where s) { return multiply(a, like(180 / std::numbers::pi, a), s); }
array radians(const array& a, Where s) { return multiply(a, like(std::numbers::pi / 180, a), s); }

std::pair<array, array> divmod(const array& a, const array& b, Where s) {
  array quotient = floor_divide(a, b, s);
  if (!is_integer(quotient.dtype())) return {quotient, remainder(a, b, s)};
  // One division serves both.
  const array rest = subtract(a, multiply(quotient, b, s), s);
  return {quotient, where(b, rest, array(0, rest.dtype()), s)};
}

array round(const array& a, int decimals, Where s) {
  if (decimals == 0 || (decimals > 0 && !is_inexact(a.dtype()))) return rint(a, s);
  if (a.dtype() == complex64)
    return ops::make_complex(round(real(a, s), decimals, s), round(imag(a, s), decimals, s), s);
  const array wide = astype(a, float64, s);
  const array scale(std::min(std::pow(10.0, std::abs(decimals)), largest_finite(float64)), float64);
  if (decimals < 0) return astype(multiply(rint(divide(wide, scale, s), s), scale, s), a.dtype(), s);
  // Where scaling overflows, the value has no digits that far down.
  const array scaled = multiply(wide, scale, s);
  return where(isinf(scaled, s), a, astype(divide(rint(scaled, s), scale, s), a.dtype(), s), s);
}

array clip(const array& a, const std::optional<array>& low, const std::optional<array>& high, Where s) {
  if (!low && !high) fail("clip: expected at least one of a_min and a_max");
  const array raised = low ? maximum(a, *low, s) : a;
  return high ? minimum(raised, *high, s) : raised;
}

array isnan(const array& a, Where s) { return is_inexact(a.dtype()) ? not_equal(a, a, s) : nowhere(a, s); }
array isposinf(const array& a, Where s) { return is_exactly("isposinf", a, kInfinity, s); }
array isneginf(const array& a, Where s) { return is_exactly("isneginf", a, -kInfinity, s); }

array isinf(const array& a, Where s) {
  if (a.dtype() == complex64) return logical_or(isinf(real(a, s), s), isinf(imag(a, s), s), s);
  return isposinf(abs(a, s), s);
}

array isfinite(const array& a, Where s) {
  if (a.dtype() == complex64) return logical_and(isfinite(real(a, s), s), isfinite(imag(a, s), s), s);
  return is_floating(a.dtype()) ? less(abs(a, s), like(kInfinity, a), s) : full(a.shape(), true, bool_, s);
}

array nan_to_num(const array& a, double nan, std::optional<double> posinf, std::optional<double> neginf,
                 Where s) {
  if (a.dtype() == complex64) {
    return ops::make_complex(nan_to_num(real(a, s), nan, posinf, neginf, s),
                             nan_to_num(imag(a, s), nan, posinf, neginf, s), s);
  }
  if (!is_floating(a.dtype())) return a;
  const double largest = largest_finite(a.dtype());
  const array low = where(isneginf(a, s), like(neginf.value_or(-largest), a), a, s);
  const array high = where(isposinf(a, s), like(posinf.value_or(largest), a), low, s);
  return where(isnan(a, s), like(nan, a), high, s);
}

array isclose(const array& a, const array& b, double rtol, double atol, bool equal_nan, Where s) {
  const Dtype promoted = promote_types(a.dtype(), b.dtype());
  const Dtype dtype = is_inexact(promoted) ? widened(promoted) : float64;
  const array x = astype(a, dtype, s);
  const array y = astype(b, dtype, s);
  const array size = abs(y, s);
  const array allowed = add(like(atol, size), multiply(like(rtol, size), size, s), s);
  const array near = logical_and(less_equal(abs(subtract(x, y, s), s), allowed, s), isfinite(y, s), s);
  const array close = logical_or(near, equal(x, y, s), s);
  return equal_nan ? logical_or(close, logical_and(isnan(x, s), isnan(y, s), s), s) : close;
}

}  // namespace wootz
