#include "ops/fourier.h"

#include <cmath>

#include "kernel/families.h"
#include "ops/call.h"
#include "ops/families.h"
#include "wootz/algebra.h"
#include "wootz/fft.h"

namespace wootz {

array ops::fourier(const family::Fourier& transform, const array& a, int64_t n, Where s) {
  Shape shape = a.shape();
  shape[transform.axis] = transform.real && !transform.inverse ? n / 2 + 1 : n;
  const Dtype dtype = transform.real && transform.inverse ? float32 : complex64;
  if (a.size() == 0) return zeros(std::move(shape), dtype, s);
  return call("fft", std::make_shared<Family>(Family{transform}), {a}, dtype, std::move(shape), s);
}

namespace fft {
namespace {

struct Kind {
  bool inverse, real;
};
constexpr Kind kComplex{false, false}, kComplexInverse{true, false}, kReal{false, true},
    kRealInverse{true, true};

array with_length(const array& a, int axis, int64_t length, Where s) {
  if (length <= a.shape(axis)) return ops::slice_axis(a, axis, 0, length, s);
  Shape missing = a.shape();
  missing[axis] = length - a.shape(axis);
  return concatenate({a, zeros(missing, a.dtype(), s)}, axis, s);
}

array along_axis(Kind kind, const array& a, int axis, int64_t n, Norm norm, Where s) {
  const int last = a.ndim() - 1;
  if (kind.real && axis != last)
    return swapaxes(along_axis(kind, swapaxes(a, axis, last, s), last, n, norm, s), axis, last, s);
  const auto count = static_cast<double>(n);
  const double divisor = norm == Norm::Ortho                        ? std::sqrt(count)
                         : (norm == Norm::Backward) == kind.inverse ? count
                                                                    : 1;
  const array typed = kind.real && !kind.inverse ? astype(real(a, s), float32, s) : astype(a, complex64, s);
  return ops::fourier({kind.inverse, kind.real, axis, static_cast<float>(1 / divisor)},
                      with_length(typed, axis, kind.real && kind.inverse ? n / 2 + 1 : n, s), n, s);
}

array transform(std::string_view op, Kind kind, array a, const std::optional<Shape>& given,
                const std::optional<Axes>& chosen, Norm norm, Where s) {
  if (a.ndim() == 0) fail("{}: expected an array with at least one axis", op);
  Axes axes = chosen.value_or(Axes{});
  for (int back = given ? static_cast<int>(given->size()) : a.ndim(); !chosen && back > 0; --back)
    axes.push_back(-back);
  if (given && given->size() != axes.size())
    fail("{}: expected a length for each of {} axes, got {}", op, axes.size(), to_string(*given));
  ops::axis_bits(op, axes, a.ndim());
  if (axes.empty()) return a;

  const size_t last = axes.size() - 1;
  Shape shape = a.shape();
  for (size_t i = 0; i <= last; ++i) {
    const int axis = axes[i] = ops::normalize_axis(op, axes[i], a.ndim());
    if (given) {
      shape[axis] = (*given)[i];
    } else if (i == last && kind.real && kind.inverse) {
      shape[axis] = 2 * (shape[axis] - 1);
    }
    if (shape[axis] < 1)
      fail("{}: the signal needs a length of at least 1 on axis {}, got {}", op, axis, shape[axis]);
  }
  checked_element_count(op, shape);

  // The last of the axes is the real one, so it is the nearest to the signal.
  for (size_t step = 0; step <= last; ++step) {
    const size_t i = kind.inverse ? step : last - step;
    a = along_axis({kind.inverse, kind.real && i == last}, a, axes[i], shape[axes[i]], norm, s);
  }
  return a;
}

std::optional<Shape> as_shape(std::optional<int64_t> n) {
  return n ? std::optional(Shape{*n}) : std::nullopt;
}

array frequencies(std::string_view op, int64_t n, double d, bool real, Where s) {
  if (n < 1 || d == 0) fail("{}: expected a positive n and a d that is not 0, got {} and {}", op, n, d);
  const array index = ops::iota(real ? n / 2 + 1 : n, s);
  const auto number = [&](int64_t value) { return array(value, index.dtype()); };
  const array cycles =
      real ? index : where(less(index, number((n + 1) / 2), s), index, add(index, number(-n), s), s);
  return astype(divide(astype(cycles, float64, s), array(static_cast<double>(n) * d, float64), s), float32,
                s);
}

array shifted(std::string_view op, array a, const std::optional<Axes>& axes, bool back, Where s) {
  const uint64_t chosen = ops::axis_bits(op, axes, a.ndim());
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (ops::has_axis(chosen, axis)) a = roll(a, {a.shape(axis) / (back ? -2 : 2)}, Axes{axis}, s);
  }
  return a;
}

}  // namespace

#define WOOTZ_TRANSFORMS(name, kind)                                                                       \
  array name##n(const array& a, const std::optional<Shape>& n, const std::optional<Axes>& axes, Norm norm, \
                Where s) {                                                                                 \
    return transform(#name "n", kind, a, n, axes, norm, s);                                                \
  }                                                                                                        \
  array name##2(const array& a, const std::optional<Shape>& n, const std::optional<Axes>& axes, Norm norm, \
                Where s) {                                                                                 \
    return transform(#name "2", kind, a, n, axes, norm, s);                                                \
  }                                                                                                        \
  array name(const array& a, std::optional<int64_t> n, int axis, Norm norm, Where s) {                     \
    return transform(#name, kind, a, as_shape(n), Axes{axis}, norm, s);                                    \
  }
WOOTZ_TRANSFORMS(fft, kComplex)
WOOTZ_TRANSFORMS(ifft, kComplexInverse)
WOOTZ_TRANSFORMS(rfft, kReal)
WOOTZ_TRANSFORMS(irfft, kRealInverse)

array fftfreq(int64_t n, double d, Where s) { return frequencies("fftfreq", n, d, false, s); }
array rfftfreq(int64_t n, double d, Where s) { return frequencies("rfftfreq", n, d, true, s); }
array fftshift(const array& a, const std::optional<Axes>& axes, Where s) {
  return shifted("fftshift", a, axes, false, s);
}
array ifftshift(const array& a, const std::optional<Axes>& axes, Where s) {
  return shifted("ifftshift", a, axes, true, s);
}

}  // namespace fft
}  // namespace wootz
