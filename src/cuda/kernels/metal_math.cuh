// Metal's functions of scalars and vectors.

#pragma once

#include "metal_vectors.cuh"

namespace wootz {

/// The type in which a function of `T` is computed.
template <class T>
using Real = conditional_t<same<T, double>, double, float>;

/// `function` of each lane as a float, rounded again if the lanes are halves.
template <class Function, class... A>
__forceinline__ auto by_real_lane(Function function, A... arguments) {
  using T = typename Common<A...>::Element;
  const auto rounded = [&](auto... x) { return conditional_t<Half<T>, T, Real<T>>(function(Real<T>(x)...)); };
  return by_lane(rounded, arguments...);
}

template <class T>
constexpr int kBits = 8 * sizeof(T);
template <class T>
__forceinline__ u64 unsigned_bits(T x) {
  return u64(x) & ~0ULL >> (64 - kBits<T>);
}

/// Holds any sum of two `T`, and any product that `T` holds the halves of.
template <class T>
using Wide = conditional_t<sizeof(T) < 8, i64, __int128>;

template <class T>
__forceinline__ T saturated(Wide<T> x) {
  using Limits = wootz_metal::metal::numeric_limits<T>;
  return x < Limits::min() ? Limits::min() : x > Limits::max() ? Limits::max() : T(x);
}

template <class T>
__forceinline__ T high_product(T x, T y) {
  if constexpr (sizeof(T) < 8) {
    return T(u64(x) * u64(y) >> kBits<T>);
  } else {
    return wootz_metal::metal::is_signed_v<T> ? T(__mul64hi(x, y)) : T(__umul64hi(x, y));
  }
}

}  // namespace wootz

// clang-format off
#define WOOTZ_FUNCTION(name, count, through, function) \
  template <wootz::Numeric... A>                       \
    requires(sizeof...(A) == count)                    \
  __forceinline__ constexpr auto name(A... a) { return wootz::through(function, a...); }
// Of floats.
#define WOOTZ_REAL1(name, value) WOOTZ_FUNCTION(name, 1, by_real_lane, ([]<class T>(T x) { return value; }))
#define WOOTZ_REAL2(name, value) WOOTZ_FUNCTION(name, 2, by_real_lane, ([]<class T>(T x, T y) { return value; }))
#define WOOTZ_REAL3(name, value) WOOTZ_FUNCTION(name, 3, by_real_lane, ([]<class T>(T x, T y, T z) { return value; }))
#define WOOTZ_CUDA1(name) WOOTZ_REAL1(name, ::name(x))
#define WOOTZ_CUDA2(name) WOOTZ_REAL2(name, ::name(x, y))
#define WOOTZ_TEST(name, value) \
  WOOTZ_FUNCTION(name, 1, by_lane, ([]<class T>(T given) -> bool { const wootz::Real<T> x = given; return value; }))
// In the arguments' own type.
#define WOOTZ_OWN1(name, value) WOOTZ_FUNCTION(name, 1, by_lane, ([]<class T>(T x) { return T(value); }))
#define WOOTZ_OWN2(name, value) WOOTZ_FUNCTION(name, 2, by_lane, ([]<class T>(T x, T y) { return T(value); }))
#define WOOTZ_OWN3(name, value) WOOTZ_FUNCTION(name, 3, by_lane, ([]<class T>(T x, T y, T z) { return T(value); }))

namespace wootz_metal::metal {
inline namespace precise {

WOOTZ_CUDA1(acos) WOOTZ_CUDA1(acosh) WOOTZ_CUDA1(asin) WOOTZ_CUDA1(asinh) WOOTZ_CUDA1(atan) WOOTZ_CUDA1(atanh)
WOOTZ_CUDA1(ceil) WOOTZ_CUDA1(cos) WOOTZ_CUDA1(cosh) WOOTZ_CUDA1(cospi) WOOTZ_CUDA1(exp) WOOTZ_CUDA1(exp2)
WOOTZ_CUDA1(exp10) WOOTZ_CUDA1(fabs) WOOTZ_CUDA1(floor) WOOTZ_CUDA1(log) WOOTZ_CUDA1(log1p) WOOTZ_CUDA1(log2)
WOOTZ_CUDA1(log10) WOOTZ_CUDA1(rint) WOOTZ_CUDA1(round) WOOTZ_CUDA1(rsqrt) WOOTZ_CUDA1(sin) WOOTZ_CUDA1(sinh)
WOOTZ_CUDA1(sinpi) WOOTZ_CUDA1(tan) WOOTZ_CUDA1(tanh) WOOTZ_CUDA1(trunc)
WOOTZ_CUDA2(atan2) WOOTZ_CUDA2(copysign) WOOTZ_CUDA2(fdim) WOOTZ_CUDA2(fmax) WOOTZ_CUDA2(fmin) WOOTZ_CUDA2(fmod)
WOOTZ_CUDA2(pow)
WOOTZ_REAL1(sqrt, (same<T, float> ? __fsqrt_rn(x) : T(__dsqrt_rn(x))))
WOOTZ_REAL2(divide, (same<T, float> ? __fdiv_rn(x, y) : T(x / y)))
WOOTZ_REAL1(tanpi, ::sinpi(x) / ::cospi(x))
WOOTZ_REAL2(powr, x < 0 ? T(NAN) : ::pow(x, y))
WOOTZ_REAL3(fma, ::fma(x, y, z))
WOOTZ_REAL3(mix, x + (y - x) * z)
WOOTZ_REAL1(saturate, ::fmin(::fmax(x, T(0)), T(1)))
WOOTZ_REAL1(sign, x > 0 ? T(1) : x < 0 ? T(-1) : x == 0 ? x : T(0))
WOOTZ_REAL2(step, T(!(y < x)))
WOOTZ_REAL3(smoothstep, (z = saturate((z - x) / (y - x)), z * z * (3 - 2 * z)))
// A fraction is below 1 even where the difference rounds up to it.
WOOTZ_OWN1(fract, (x = x - floor(x), x >= 1 ? T(1 - numeric_limits<T>::epsilon() / 2) : x))

WOOTZ_TEST(isnan, x != x) WOOTZ_TEST(isinf, ::fabs(x) == INFINITY) WOOTZ_TEST(isfinite, ::fabs(x) < INFINITY)
WOOTZ_TEST(isnormal, isfinite(x) && ::fabs(x) >= numeric_limits<T>::min())
WOOTZ_TEST(signbit, ::copysign(decltype(x)(1), x) < 0)

WOOTZ_OWN1(abs, wootz::Integer<T> ? x < 0 ? T(-x) : x : T(fabs(x)))
WOOTZ_OWN2(max, wootz::Integer<T> || __builtin_is_constant_evaluated() ? x < y ? y : x : T(fmax(x, y)))
WOOTZ_OWN2(min, wootz::Integer<T> || __builtin_is_constant_evaluated() ? y < x ? y : x : T(fmin(x, y)))
WOOTZ_OWN3(clamp, min(max(x, y), z))
WOOTZ_OWN3(max3, max(max(x, y), z)) WOOTZ_OWN3(min3, min(min(x, y), z))
WOOTZ_OWN3(median3, max(min(x, y), min(max(x, y), z)))
WOOTZ_OWN3(fmax3, max3(x, y, z)) WOOTZ_OWN3(fmin3, min3(x, y, z)) WOOTZ_OWN3(fmedian3, median3(x, y, z))

WOOTZ_OWN1(popcount, __popcll(wootz::unsigned_bits(x)))
WOOTZ_OWN1(clz, __clzll(wootz::unsigned_bits(x)) - (64 - wootz::kBits<T>))
WOOTZ_OWN1(ctz, x == 0 ? wootz::kBits<T> : __ffsll(x) - 1)
WOOTZ_OWN1(reverse_bits, __brevll(x) >> (64 - wootz::kBits<T>))
WOOTZ_OWN2(rotate, u64(x) << (y & wootz::kBits<T> - 1) | wootz::unsigned_bits(x) >> (-y & wootz::kBits<T> - 1))
WOOTZ_OWN2(absdiff, max(x, y) - min(x, y))
WOOTZ_OWN2(hadd, (x & y) + ((x ^ y) >> 1)) WOOTZ_OWN2(rhadd, (x | y) - ((x ^ y) >> 1))
WOOTZ_OWN2(addsat, wootz::saturated<T>(wootz::Wide<T>(x) + y))
WOOTZ_OWN2(subsat, wootz::saturated<T>(wootz::Wide<T>(x) - y))
WOOTZ_OWN2(mulhi, wootz::high_product(x, y)) WOOTZ_OWN3(madhi, mulhi(x, y) + z)
WOOTZ_OWN2(mul24, x * y) WOOTZ_OWN3(mad24, x * y + z)
    // clang-format on

    template <wootz::Numeric A>
    __forceinline__ A extract_bits(A a, uint offset, uint bits) {
  // Shifting down extends the sign of a signed type.
  const int spare = wootz::kBits<typename wootz::Form<A>::Element> - bits;
  return bits == 0 ? A(0) : A(A(a << (spare - offset)) >> spare);
}

template <wootz::Numeric A>
__forceinline__ A insert_bits(A base, A inserted, uint offset, uint bits) {
  if (bits == 0) return base;
  const A field(~0ULL >> (64 - bits) << offset);
  return base & ~field | inserted << offset & field;
}

template <wootz::Numeric A, wootz::Numeric B, wootz::Numeric Condition>
__forceinline__ constexpr auto select(A a, B b, Condition pick_b) {
  auto result = wootz::by_lane([](auto x, auto) { return x; }, a, b);
  using T = typename wootz::Common<A, B>::Element;
  if constexpr (wootz::Vector<Condition>) {
    vec<T, wootz::Form<Condition>::kLanes> lanes(result);
#pragma unroll
    for (int i = 0; i < wootz::Form<Condition>::kLanes; ++i) {
      if (pick_b[i]) lanes[i] = wootz::lane_of(b, i);
    }
    return lanes;
  } else {
    return pick_b ? decltype(result)(b) : result;
  }
}

template <wootz::Numeric A>
__forceinline__ A sincos(A a, A& cosine) {
  cosine = cos(a);
  return sin(a);
}
template <wootz::Numeric A>
__forceinline__ A modf(A a, A& whole) {
  whole = trunc(a);
  return copysign(select(a - whole, A(0), isinf(a)), a);
}
template <wootz::Number T>
__forceinline__ T frexp(T x, int& exponent) {
  return ::frexp(wootz::Real<T>(x), &exponent);
}
template <wootz::Number T>
__forceinline__ T ldexp(T x, int exponent) {
  return ::ldexp(wootz::Real<T>(x), exponent);
}
__forceinline__ int ilogb(float x) { return ::ilogbf(x); }
template <wootz::OneOf<float, double> T>
__forceinline__ T nextafter(T x, T toward) {
  return ::nextafter(x, toward);
}

template <class T, int N, bool kPacked>
__forceinline__ T dot(vec<T, N, kPacked> a, wootz::Vector auto b) {
  wootz::Real<T> sum = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) sum += wootz::Real<T>(a[i]) * b[i];
  return sum;
}

// clang-format off
__forceinline__ constexpr bool any(bool a) { return a; }
__forceinline__ constexpr bool all(bool a) { return a; }
template <int N> __forceinline__ constexpr bool any(vec<bool, N> a) { return a[0] || a[1] || a[N - 2] || a[N - 1]; }
template <int N> __forceinline__ constexpr bool all(vec<bool, N> a) { return !any(!a); }

#define WOOTZ_OF_VECTOR(name, value) __forceinline__ auto name(wootz::Vector auto a) { return value; }
#define WOOTZ_OF_VECTORS(name, value) \
  __forceinline__ auto name(wootz::Vector auto a, wootz::Vector auto b) { return value; }
WOOTZ_OF_VECTOR(length_squared, dot(a, a))
WOOTZ_OF_VECTOR(length, sqrt(dot(a, a)))
WOOTZ_OF_VECTOR(normalize, a * rsqrt(dot(a, a)))
WOOTZ_OF_VECTORS(distance, length(a - b))
WOOTZ_OF_VECTORS(distance_squared, length_squared(a - b))
WOOTZ_OF_VECTORS(reflect, a - 2 * dot(a, b) * b)
WOOTZ_OF_VECTORS(cross, (decltype(+a)(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)))

}  // namespace precise

/// The hardware's approximations, where they are as close as Metal promises. Its sines lose their
/// accuracy beyond pi, where rotary encodings use them.
namespace fast {
using namespace precise;
#define WOOTZ_FAST(name) WOOTZ_REAL1(name, (same<T, float> ? __##name##f(x) : ::name(x)))
WOOTZ_FAST(exp) WOOTZ_FAST(exp10) WOOTZ_FAST(log) WOOTZ_FAST(log2) WOOTZ_FAST(log10)
WOOTZ_REAL2(divide, (same<T, float> ? __fdividef(x, y) : x / y))
}  // namespace fast
// clang-format on

}  // namespace wootz_metal::metal
