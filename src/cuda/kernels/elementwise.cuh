// The body of each row of the table of elementwise ops, on widened values.

#pragma once

#include "types.cuh"

namespace op {

template <class T>
constexpr bool is_signed = T(-1) < T(0);

/// The same bits as a type whose arithmetic wraps.
template <class T>
__forceinline__ auto wrapping(T x) {
  if constexpr (is_float<T>) {
    return x;
  } else if constexpr (sizeof(T) == 8) {
    return u64(x);
  } else {
    return u32(x);
  }
}

#define WOOTZ_UNARY(name, body) \
  template <class T>            \
  __forceinline__ T name(T a) { \
    return body;                \
  }
#define WOOTZ_BINARY(name, Result, body)  \
  template <class T>                      \
  __forceinline__ Result name(T a, T b) { \
    return body;                          \
  }

WOOTZ_UNARY(negative, -wrapping(a))
WOOTZ_UNARY(sign, a > 0 ? T(1) : a < 0 ? T(-1) : a + T(0))
WOOTZ_UNARY(ceil, ::ceil(a))
WOOTZ_UNARY(floor, ::floor(a))
WOOTZ_UNARY(trunc, ::trunc(a))
WOOTZ_UNARY(rint, ::rint(a))
WOOTZ_UNARY(sqrt, ::sqrt(a))
WOOTZ_UNARY(rsqrt, ::rsqrt(a))
WOOTZ_UNARY(exp, ::exp(a))
WOOTZ_UNARY(expm1, ::expm1(a))
WOOTZ_UNARY(log, ::log(a))
WOOTZ_UNARY(log10, ::log10(a))
WOOTZ_UNARY(log1p, ::log1p(a))
WOOTZ_UNARY(arcsin, ::asin(a))
WOOTZ_UNARY(arccos, ::acos(a))
WOOTZ_UNARY(arctan, ::atan(a))
WOOTZ_UNARY(sinh, ::sinh(a))
WOOTZ_UNARY(cosh, ::cosh(a))
WOOTZ_UNARY(tanh, ::tanh(a))
WOOTZ_UNARY(arcsinh, ::asinh(a))
WOOTZ_UNARY(arccosh, ::acosh(a))
WOOTZ_UNARY(arctanh, ::atanh(a))
WOOTZ_UNARY(erf, ::erf(a))
WOOTZ_UNARY(erfinv, ::erfinv(a))
WOOTZ_UNARY(bitwise_invert, ~a)

WOOTZ_BINARY(add, T, wrapping(a) + wrapping(b))
WOOTZ_BINARY(subtract, T, wrapping(a) - wrapping(b))
WOOTZ_BINARY(multiply, T, wrapping(a) * wrapping(b))
WOOTZ_BINARY(divide, T, a / b)
WOOTZ_BINARY(equal, bool, a == b)
WOOTZ_BINARY(not_equal, bool, a != b)
WOOTZ_BINARY(less, bool, a < b)
WOOTZ_BINARY(less_equal, bool, a <= b)
WOOTZ_BINARY(bitwise_and, T, (a & b))
WOOTZ_BINARY(bitwise_or, T, a | b)
WOOTZ_BINARY(bitwise_xor, T, a ^ b)
WOOTZ_BINARY(left_shift, T, wrapping(b) < 8 * sizeof(T) ? wrapping(a) << b : 0)
WOOTZ_BINARY(right_shift, T, wrapping(b) < 8 * sizeof(T) ? a >> b : is_signed<T>&& a < 0 ? T(-1) : T(0))

// These are long, and a copy for each use would make a kernel slow to compile.
// clang-format off
template <class T> __noinline__ T sin(T a) { return ::sin(a); }
template <class T> __noinline__ T cos(T a) { return ::cos(a); }
template <class T> __noinline__ T tan(T a) { return ::tan(a); }
template <class T> __noinline__ T arctan2(T a, T b) { return ::atan2(a, b); }
// clang-format on

/// Divides many numbers by one, with the bits that `/` gives. Where nothing overflows or underflows, one
/// correction of the product with the rounded reciprocal is exact (Brisebarre, Muller and Raina, 2004).
class KeptDivisor {
 public:
  __forceinline__ explicit KeptDivisor(f32 b)
      : b_(b), reciprocal_(1 / b), most_(::fabs(b) >= kLeast && ::fabs(b) <= kMost ? kMost : 0) {}

  __forceinline__ f32 divide(f32 a) const {
    const f32 rough = a * reciprocal_;
    f32 quotient = ::fmaf(::fmaf(-rough, b_, a), reciprocal_, rough);
    if (!(::fabs(a) >= kLeast && ::fabs(a) <= most_)) quotient = plainly(a, b_);
    return quotient;
  }

 private:
  static constexpr f32 kLeast = 0x1p-60F, kMost = 0x1p60F;
  static __noinline__ f32 plainly(f32 a, f32 b) { return a / b; }

  f32 b_, reciprocal_, most_;
};

template <class T>
__forceinline__ T abs(T a) {
  if constexpr (is_float<T>) return ::fabs(a);
  return a < 0 ? negative(a) : a;
}

template <class T>
__forceinline__ T log2(T a) {
  // The library's float64 form is not always whole at a power of two.
  int exponent;
  return same<T, f64> && ::frexp(a, &exponent) == T(0.5) ? T(exponent - 1) : ::log2(a);
}

template <class T>
__forceinline__ T sigmoid(T a) {
  const T small = ::exp(-::fabs(a));
  return (a < 0 ? small : T(1)) / (small + 1);
}

template <class T>
__forceinline__ T maximum(T a, T b) {
  if constexpr (same<T, f32>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
  if constexpr (same<T, f64>) return a != a || b != b ? a + b : ::fmax(a, b);
  return a > b ? a : b;
}

template <class T>
__forceinline__ T minimum(T a, T b) {
  if constexpr (same<T, f32>) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
  if constexpr (same<T, f64>) return a != a || b != b ? a + b : ::fmin(a, b);
  return a < b ? a : b;
}

template <class T>
__forceinline__ T logaddexp(T a, T b) {
  return maximum(a, b) + ::log1p(::exp(a == b ? T(0) : -::fabs(a - b)));
}

template <class T>
__noinline__ T truncated_remainder(T a, T b) {
  return ::fmod(a, b);
}

template <class T>
__noinline__ T floor_by_remainder(T a, T b) {
  if (b == 0) return a / b;
  const T rest = ::fmod(a, b);
  const T ratio = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
  const T low = ::floor(ratio);
  return ::copysign(ratio - low > T(0.5) ? low + 1 : low, ::copysign(T(1), a) * b);
}

template <class T>
__forceinline__ T floor_divide(T a, T b) {
  if constexpr (is_float<T>) {
    // A small quotient is one too large at most, and then what is left has the wrong sign.
    const T guess = ::floor(a / b), rest = ::fma(-guess, b, a);
    if (!(::fabs(guess) < T(0x1p21)) || rest != rest) return floor_by_remainder(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? guess - 1 : guess;
  } else {
    if (b == 0) return 0;
    // The one quotient that overflows is a negation, which wraps.
    if (is_signed<T> && b == T(-1)) return negative(a);
    const T quotient = a / b;
    return quotient - (is_signed<T> && quotient * b != a && (a ^ b) < 0);
  }
}

template <class T>
__forceinline__ T remainder(T a, T b) {
  if constexpr (is_float<T>) {
    const T rest = truncated_remainder(a, b);
    return ::copysign(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);
  } else {
    return b == 0 ? 0 : subtract(a, multiply(floor_divide(a, b), b));
  }
}

template <class T>
__noinline__ T power(T base, T exponent) {
  if constexpr (is_float<T>) {
    return ::pow(base, exponent);
  } else {
    // Under a negative exponent only 1 and -1 do not truncate to 0.
    if (is_signed<T> && exponent < 0) return base != 1 && base != T(-1) ? 0 : exponent & 1 ? base : 1;
    T result = 1;
    for (; exponent != 0; exponent >>= 1, base = multiply(base, base)) {
      if (exponent & 1) result = multiply(result, base);
    }
    return result;
  }
}

template <class To, class From>
__forceinline__ To view(From x) {
  if constexpr (same<From, f32>)
    return __float_as_uint(x);
  else if constexpr (same<From, f64>)
    return __double_as_longlong(x);
  else if constexpr (same<To, f32>)
    return __uint_as_float(x);
  else if constexpr (same<To, f64>)
    return __longlong_as_double(x);
  else if constexpr (same<To, u16>)
    return x.bits;
  else
    return To{x};
}

__forceinline__ f32 real(c64 z) { return z.re; }
__forceinline__ f32 imag(c64 z) { return z.im; }
__forceinline__ c64 complex(f32 re, f32 im) { return {re, im}; }

/// Threefry-2x32 with 20 rounds.
__forceinline__ u64 threefry(u64 key, u64 counter) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const u32 schedule[] = {u32(key), u32(key >> 32), u32(key) ^ u32(key >> 32) ^ 0x1BD11BDA};
  u32 a = u32(counter) + schedule[0], b = u32(counter >> 32) + schedule[1];
#pragma unroll
  for (int set = 1; set <= 5; ++set) {
#pragma unroll
    for (int round = 0; round < 4; ++round) {
      a += b;
      b = __funnelshift_l(b, b, kRotations[(set - 1) % 2][round]) ^ a;
    }
    a += schedule[set % 3];
    b += schedule[(set + 1) % 3] + set;
  }
  return a | u64(b) << 32;
}

template <class T>
__noinline__ T threefry_rarely(T key, T counter) {
  return threefry(key, counter);
}

}  // namespace op
