// Metal's scalar types, their traits and their limits.
//
// A user's code goes in `wootz_metal`, where the names of `metal` hide CUDA's own `float4` and `max`.
// What Metal does not have stays in `wootz`, so that it collides with nothing of the user's.

#pragma once

using Index = int;
#include "custom_kernel.cuh"
#include "types.cuh"

namespace wootz_metal::metal {
template <class Storage>
struct basic_half;
}

namespace wootz {

template <class T, class... Among>
concept OneOf = (same<T, Among> || ...);
template <class T>
concept Integer = OneOf<T, bool, char, i8, u8, i16, u16, i32, u32, long, unsigned long, i64, u64>;
template <class T>
concept Half = OneOf<T, wootz_metal::metal::basic_half<f16>, wootz_metal::metal::basic_half<bf16>>;
template <class T>
concept Number = Integer<T> || Half<T> || is_float<T>;

/// Conversions for constant expressions, where the instructions cannot run.
template <class Storage>
constexpr u16 constant_bits(float x) {
  const u32 all = __builtin_bit_cast(u32, x), magnitude = all & 0x7fffffff, sign = all >> 16 & 0x8000;
  if (magnitude > 0x7f800000) return 0x7fff;
  if (same<Storage, bf16>) return (all + 0x7fff + (all >> 16 & 1)) >> 16;
  const float size = __builtin_bit_cast(float, magnitude);
  if (size >= 65520) return sign | 0x7c00;
  // Beside one half, a float's last place is that of a subnormal.
  if (size < 0x1p-14f) return sign | __builtin_bit_cast(u32, size + 0.5f) & 0x7ff;
  return sign | (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

template <class Storage>
constexpr float constant_value(u32 bits) {
  if (same<Storage, bf16>) return __builtin_bit_cast(float, bits << 16);
  const u32 magnitude = bits & 0x7fff, bias = magnitude >= 0x7c00 ? 224 : 112;
  const float size =
      magnitude < 0x400 ? magnitude * 0x1p-24f : __builtin_bit_cast(float, (magnitude << 13) + (bias << 23));
  return bits & 0x8000 ? -size : size;
}

/// `c ? a : b` is rewritten to `c ? Arm() = a : Arm() = b`, which makes a half a float: as classes,
/// halves convert both ways, and C++ would not choose. An assignment reaches as far as an arm does.
struct Arm {
  template <class T>
  constexpr auto operator=(T value) const {
    if constexpr (Half<T>) {
      return float(value);
    } else {
      return value;
    }
  }
  template <class T>
    requires(!Half<T> && !same<T, const T>)
  constexpr T& operator=(T& variable) {
    return variable;
  }
};

}  // namespace wootz

namespace wootz_metal::metal {

using uchar = u8;
using ushort = u16;
using uint = u32;
using ulong = unsigned long;
using int8_t = i8;
using int16_t = i16;
using int32_t = i32;
using int64_t = long;
using uint8_t = uchar;
using uint16_t = ushort;
using uint32_t = uint;
using uint64_t = ulong;
using size_t = ulong;
using ptrdiff_t = long;
using uintptr_t = ulong;

/// Arithmetic among halves and integers rounds to a half. With a float, it is a float's.
template <class Storage>
struct basic_half {
  basic_half() = default;
  constexpr basic_half(float x)
      : bits(__builtin_is_constant_evaluated() ? wootz::constant_bits<Storage>(x) : ::to<Storage>(x).bits) {}
  template <wootz::Number T>
  constexpr basic_half(T x) : basic_half(float(x)) {}
  constexpr operator float() const {
    return __builtin_is_constant_evaluated() ? wootz::constant_value<Storage>(bits) : ::widen(Storage{bits});
  }
  constexpr basic_half operator-() const { return -float(*this); }

  u16 bits;
};

using half = basic_half<f16>;
using bfloat = basic_half<bf16>;
using float16_t = half;
using bfloat16_t = bfloat;

// clang-format off
#define WOOTZ_HALF_OPERATOR(op)                       \
  template <wootz::Half H, class T>                   \
    requires(same<H, T> || wootz::Integer<T>)         \
  constexpr H operator op(H a, T b) {                 \
    return float(a) op float(H(b));                   \
  }                                                   \
  template <wootz::Integer T, wootz::Half H>          \
  constexpr H operator op(T a, H b) {                 \
    return H(a) op b;                                 \
  }                                                   \
  template <wootz::Half H, wootz::Number T>           \
  constexpr H& operator op##=(H& a, T b) {            \
    return a = a op b;                                \
  }
WOOTZ_HALF_OPERATOR(+) WOOTZ_HALF_OPERATOR(-) WOOTZ_HALF_OPERATOR(*) WOOTZ_HALF_OPERATOR(/)

template <class T, T kValue> struct integral_constant {
  static constexpr T value = kValue;
  constexpr operator T() const { return kValue; }
};
template <bool kValue> using bool_constant = integral_constant<bool, kValue>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool kIf, class T = void> using enable_if_t = typename enable_if<kIf, T>::type;
template <bool, class A, class B> struct conditional { using type = B; };
template <class A, class B> struct conditional<true, A, B> { using type = A; };
template <bool kIf, class A, class B> using conditional_t = typename conditional<kIf, A, B>::type;
template <class A, class B> constexpr bool is_same_v = same<A, B>;
template <class A, class B> struct is_same : bool_constant<same<A, B>> {};

#define WOOTZ_REMOVER(name, pattern)                           \
  template <class T> struct name { using type = T; };          \
  template <class T> struct name<pattern> { using type = T; }; \
  template <class T> using name##_t = typename name<T>::type;
WOOTZ_REMOVER(remove_const, const T) WOOTZ_REMOVER(remove_cv, const T)
WOOTZ_REMOVER(remove_reference, T&) WOOTZ_REMOVER(remove_pointer, T*)

#define WOOTZ_TRAIT(name, test)                                                                  \
  template <class Given, class T = remove_cv_t<Given>> constexpr bool name##_v = test;           \
  template <class T> struct name : bool_constant<name##_v<T>> {};
WOOTZ_TRAIT(is_integral, wootz::Integer<T>)
WOOTZ_TRAIT(is_floating_point, wootz::Half<T> || is_float<T>)
WOOTZ_TRAIT(is_arithmetic, wootz::Number<T>)
WOOTZ_TRAIT(is_unsigned, (wootz::OneOf<T, bool, uchar, ushort, uint, ulong, u64>))
WOOTZ_TRAIT(is_signed, wootz::Number<T> && !is_unsigned_v<T>)
    // clang-format on

    template <class To, class From>
    __forceinline__ constexpr To as_type(From value) {
  static_assert(sizeof(To) == sizeof(From), "as_type needs two types of one size");
  return __builtin_bit_cast(To, value);
}

template <class T>
struct numeric_limits {
  static constexpr bool is_integer = true, is_signed = is_signed_v<T>, has_infinity = false;
  static constexpr int digits = same<T, bool> ? 1 : 8 * sizeof(T) - is_signed;
  static constexpr T max() { return T(~0ULL >> (64 - digits)); }
  static constexpr T min() { return is_signed ? T(-max() - 1) : T(0); }
  static constexpr T lowest() { return min(); }
  static constexpr T epsilon() { return 0; }
  static constexpr T infinity() { return 0; }
};

template <class T>
  requires is_floating_point_v<T>
struct numeric_limits<T> {
  static constexpr bool is_integer = false, is_signed = true, has_infinity = true, has_quiet_NaN = true;
  static constexpr int digits = same<T, half> ? 11 : same<T, bfloat> ? 8 : same<T, float> ? 24 : 53;
  static constexpr T max() { return with_bits(kExponent - 1); }
  static constexpr T min() { return with_bits(kOne); }
  static constexpr T lowest() { return -max(); }
  static constexpr T denorm_min() { return with_bits(1); }
  static constexpr T epsilon() { return T(1.0 / kOne); }
  static constexpr T infinity() { return with_bits(kExponent); }
  static constexpr T quiet_NaN() { return with_bits(kExponent | kOne >> 1); }

 private:
  /// The lowest bit of the exponent, and all its bits.
  static constexpr u64 kOne = 1ULL << (digits - 1), kExponent = (1ULL << (8 * sizeof(T) - 1)) - kOne;
  static constexpr T with_bits(u64 bits) {
    return as_type<T>(conditional_t<sizeof(T) == 2, u16, conditional_t<sizeof(T) == 4, u32, u64>>(bits));
  }
};

/// MLX's.
template <class T>
struct Limits {
  static constexpr T finite_max = numeric_limits<T>::max(), finite_min = numeric_limits<T>::lowest();
  static constexpr T max = is_floating_point_v<T> ? numeric_limits<T>::infinity() : finite_max;
  static constexpr T min = is_floating_point_v<T> ? T(-max) : finite_min;
};

/// MLX's.
struct alignas(8) complex64_t {
  complex64_t() = default;
  constexpr complex64_t(float real, float imag) : real(real), imag(imag) {}
  template <wootz::Number T>
  constexpr complex64_t(T real) : real(real), imag(0) {}

  using C = complex64_t;
  friend constexpr bool operator==(C a, C b) { return a.real == b.real && a.imag == b.imag; }
  friend constexpr C operator-(C a) { return {-a.real, -a.imag}; }
  friend constexpr C operator+(C a, C b) { return {a.real + b.real, a.imag + b.imag}; }
  friend constexpr C operator-(C a, C b) { return a + -b; }
  friend constexpr C operator*(C a, C b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
  }
  friend constexpr C operator/(C a, C b) {
    const C top = a * C(b.real, -b.imag);
    const float bottom = b.real * b.real + b.imag * b.imag;
    return {top.real / bottom, top.imag / bottom};
  }
  constexpr C& operator+=(C b) { return *this = *this + b; }
  constexpr C& operator-=(C b) { return *this = *this - b; }
  constexpr C& operator*=(C b) { return *this = *this * b; }
  constexpr C& operator/=(C b) { return *this = *this / b; }

  float real, imag;
};

}  // namespace wootz_metal::metal

#define MAXFLOAT 0x1.fffffep127f
#define HUGE_VALF INFINITY
#define FLT_MAX MAXFLOAT
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define MAXHALF half(65504)
#define HUGE_VALH half(INFINITY)
#define HALF_MAX MAXHALF
#define HALF_MIN half(0x1p-14f)
#define HALF_EPSILON half(0x1p-10f)
#define SHRT_MAX 32767
#define SHRT_MIN (-SHRT_MAX - 1)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295U
#define LONG_MAX 9223372036854775807L
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX 18446744073709551615UL
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX LONG_MAX
#define UINT64_MAX ULONG_MAX
#define M_E_F 2.718281828f
#define M_LOG2E_F 1.442695041f
#define M_LOG10E_F 0.4342944819f
#define M_LN2_F 0.6931471806f
#define M_LN10_F 2.302585093f
#define M_PI_F 3.141592654f
#define M_PI_2_F 1.570796327f
#define M_PI_4_F 0.7853981634f
#define M_1_PI_F 0.3183098862f
#define M_2_PI_F 0.6366197724f
#define M_2_SQRTPI_F 1.128379167f
#define M_SQRT2_F 1.414213562f
#define M_SQRT1_2_F 0.7071067812f
#define M_PI_H half(M_PI_F)
