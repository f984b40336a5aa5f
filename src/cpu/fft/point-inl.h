// A vector of complex numbers, as real and imaginary parts.

#if defined(WOOTZ_CPU_FFT_POINT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WOOTZ_CPU_FFT_POINT_INL_H
#undef WOOTZ_CPU_FFT_POINT_INL_H
#else
#define WOOTZ_CPU_FFT_POINT_INL_H
#endif

#include <hwy/highway.h>

#include "cpu/fft/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::fft::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
using Vector = hn::Vec<hn::ScalableTag<float>>;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats), kPointFloats = 2 * kLanes;

struct Point {
  Vector re, im;
};

HWY_INLINE Point load_point(const float* from) {
  return {hn::Load(kFloats, from), hn::Load(kFloats, from + kLanes)};
}
HWY_INLINE void store_point(Point value, float* to) {
  hn::Store(value.re, kFloats, to);
  hn::Store(value.im, kFloats, to + kLanes);
}
HWY_INLINE Point in_every_lane(const Complex& value) {
  const auto* parts = reinterpret_cast<const float*>(&value);
  return {hn::Set(kFloats, parts[0]), hn::Set(kFloats, parts[1])};
}

HWY_INLINE Point plus(Point a, Point b) { return {a.re + b.re, a.im + b.im}; }
HWY_INLINE Point minus(Point a, Point b) { return {a.re - b.re, a.im - b.im}; }
HWY_INLINE Point times(Point a, Point b) {
  return {hn::MulSub(a.re, b.re, a.im * b.im), hn::MulAdd(a.re, b.im, a.im * b.re)};
}

}  // namespace wootz::cpu::fft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
