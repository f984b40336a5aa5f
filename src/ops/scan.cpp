#include "wootz/scan.h"

#include <limits>

#include "kernel/families.h"
#include "ops/call.h"
#include "ops/families.h"

namespace wootz {
namespace {

using Kind = family::Scan::Kind;

/// Complex scans that do not split into real ones double their reach in each round.
array by_doubling(const family::Scan& scan, array a, int axis, Where s) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr array (*kCombine[])(const array&, const array&, Where) = {add, multiply, minimum, maximum,
                                                                      logaddexp};
  constexpr complex64_t kIdentity[] = {0, 1, {kInfinity, kInfinity}, {-kInfinity, -kInfinity}, -kInfinity};
  const int64_t length = a.shape(axis);
  const auto part = [&](int64_t first, int64_t last) { return ops::slice_axis(a, axis, first, last, s); };
  if (scan.reverse) a = flip(a, Axes{axis}, s);
  if (!scan.inclusive) {
    const array identity = full(part(0, 1).shape(), kIdentity[static_cast<int>(scan.kind)], complex64, s);
    a = concatenate({identity, part(0, length - 1)}, axis, s);
  }
  for (int64_t reach = 1; reach < length; reach *= 2) {
    const array later =
        kCombine[static_cast<int>(scan.kind)](part(0, length - reach), part(reach, length), s);
    a = concatenate({part(0, reach), later}, axis, s);
  }
  return scan.reverse ? contiguous(flip(a, Axes{axis}, s), s) : a;
}

/// Min and max of a small integer start from its own extreme, which the wider type's is not.
array within_range(const array& wide, Kind kind, Dtype dtype, Where s) {
  const int bits = dtype == bool_ ? 1 : 8 * static_cast<int>(size_of(dtype)) - (is_signed(dtype) ? 1 : 0);
  return kind == Kind::Min ? minimum(wide, array((1 << bits) - 1, wide.dtype()), s)
                           : maximum(wide, array(is_signed(dtype) ? -(1 << bits) : 0, wide.dtype()), s);
}

array scan(const family::Scan& scan, const array& given, std::optional<int> given_axis, Where s) {
  const array a = given_axis ? given : flatten(given, 0, -1, s);
  const int axis = ops::normalize_axis(scan.name(), given_axis.value_or(0), a.ndim());
  Dtype dtype = a.dtype();
  if (scan.kind == Kind::Sum && dtype == bool_) dtype = int32;
  if (scan.kind == Kind::LogSumExp && !is_inexact(dtype)) dtype = float32;
  if (a.size() == 0) return astype(a, dtype, s);
  if (dtype == complex64) {
    if (scan.kind != Kind::Sum) return by_doubling(scan, a, axis, s);
    return ops::make_complex(wootz::scan(scan, real(a, s), axis, s), wootz::scan(scan, imag(a, s), axis, s),
                             s);
  }

  // Parts of a product are made apart, and may overflow where the running product does not.
  const Dtype wide = scan.kind == Kind::Prod && is_floating(dtype) ? float64 : widened(dtype);
  const int64_t inner = element_count({a.shape().begin() + axis + 1, a.shape().end()});
  const array input = reshape(astype(a, wide, s), {-1, a.shape(axis), inner}, s);
  const bool shows_identity = !scan.inclusive && (scan.kind == Kind::Min || scan.kind == Kind::Max);
  const array result =
      shows_identity && !is_floating(dtype) && wide != dtype
          ? astype(within_range(ops::scan(scan, input, wide, s), scan.kind, dtype, s), dtype, s)
          : ops::scan(scan, input, dtype, s);
  return reshape(result, a.shape(), s);
}

}  // namespace

array ops::scan(const family::Scan& scan, const array& a, Dtype dtype, Where s) {
  return call(scan.name(), std::make_shared<Family>(Family{scan}), {a}, dtype, a.shape(), s);
}

array cumsum(const array& a, std::optional<int> axis, bool reverse, bool inclusive, Where s) {
  return scan({Kind::Sum, reverse, inclusive}, a, axis, s);
}

array cumprod(const array& a, std::optional<int> axis, bool reverse, bool inclusive, Where s) {
  return scan({Kind::Prod, reverse, inclusive}, a, axis, s);
}

array cummin(const array& a, std::optional<int> axis, bool reverse, bool inclusive, Where s) {
  return scan({Kind::Min, reverse, inclusive}, a, axis, s);
}

array cummax(const array& a, std::optional<int> axis, bool reverse, bool inclusive, Where s) {
  return scan({Kind::Max, reverse, inclusive}, a, axis, s);
}

array logcumsumexp(const array& a, std::optional<int> axis, bool reverse, bool inclusive, Where s) {
  return scan({Kind::LogSumExp, reverse, inclusive}, a, axis, s);
}

}  // namespace wootz
