// Vector functions for float and double that are right over the whole range, infinities and NaN
// included. The polynomials are weighted minimax fits, lowest power first.

#if defined(WOOTZ_CPU_MACHINE_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WOOTZ_CPU_MACHINE_MATH_INL_H
#undef WOOTZ_CPU_MACHINE_MATH_INL_H
#else
#define WOOTZ_CPU_MACHINE_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <numbers>

#include "cpu/machine/step-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {

template <class T>
struct Math {
  using V = Vec<T>;
  using Bits = hwy::MakeSigned<T>;
  static constexpr Tag<T> d{};
  static constexpr Tag<Bits> di{};
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kMantissa = hwy::MantissaBits<T>();
  // Adding this leaves a number's nearest integer in the low bits of the sum.
  static constexpr double kRounder = kSingle ? 0x1.8p23 : 0x1.8p52;
  // The high part has so few bits that its product with any exponent is exact.
  static constexpr double kLn2High = kSingle ? 0x1.62ep-1 : 0x1.62e42feep-1;
  static constexpr double kLn2Low = kSingle ? 0x1.0bfbe8e7bcd5ep-15 : 0x1.a39ef35793c76p-33;
  // exp is finite below this.
  static constexpr double kExpLimit = kSingle ? 88.5 : 709.5;
  // And it is 0 or infinite beyond this.
  static constexpr double kExpBeyond = kSingle ? 105 : 746;

  static HWY_INLINE V k(double value) { return hn::Set(d, static_cast<T>(value)); }

  template <class... Rest>
  static HWY_INLINE V polynomial(V x, double first, Rest... rest) {
    if constexpr (sizeof...(rest) == 0) {
      return k(first);
    } else {
      return hn::MulAdd(polynomial(x, rest...), x, k(first));
    }
  }

  // These two keep a NaN, which Min and Max do not on every target.
  // On x86, min and max give their second operand if either is NaN.
  static HWY_INLINE V at_most(V x, double limit) {
    return HWY_ARCH_X86 ? hn::Min(k(limit), x) : hn::IfThenElse(hn::Gt(x, k(limit)), k(limit), x);
  }
  static HWY_INLINE V at_least(V x, double limit) {
    return HWY_ARCH_X86 ? hn::Max(k(limit), x) : hn::IfThenElse(hn::Lt(x, k(limit)), k(limit), x);
  }

  static HWY_INLINE V nearest_whole(V x, double factor) {
    return hn::Sub(hn::MulAdd(x, k(factor), k(kRounder)), k(kRounder));
  }

  /// 2^n for a whole n in the normal range.
  static HWY_INLINE V power_of_two(V n) {
    const V biased = hn::Add(n, k(kRounder + (hwy::MaxExponentField<T>() >> 1)));
    return hn::BitCast(d, hn::ShiftLeft<kMantissa>(hn::BitCast(di, biased)));
  }

  /// (exp(r) - 1 - r) / r^2, for an r of at most half log(2).
  static HWY_INLINE V exp_tail(V r) {
    return kSingle ? polynomial(r, 0.500000006, 0.166665425, 0.0416662808, 0.00836664476, 0.00139465388)
                   : polynomial(r, 0.5, 0.16666666666666677, 0.0416666666666667, 0.00833333333332153,
                                0.0013888888888866691, 0.00019841269886403833, 2.4801587360846492e-05,
                                2.755724390918802e-06, 2.755724251021881e-07, 2.510914818113385e-08,
                                2.0924520804572447e-09);
  }

  /// Splits exp(x) into 2^n (1 + p), and returns p.
  static HWY_INLINE V reduce_exp(V x, V& n) {
    n = nearest_whole(x, std::numbers::log2e);
    const V r = hn::NegMulAdd(n, k(kLn2Low), hn::NegMulAdd(n, k(kLn2High), x));
    return hn::MulAdd(hn::Mul(r, r), exp_tail(r), r);
  }

  /// fraction 2^n, for a whole n.
  static HWY_INLINE V scaled(V fraction, V n) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    return hn::MulByFloorPow2(fraction, n);
#else
    // In two steps, to reach subnormals and infinity.
    const V half = nearest_whole(n, 0.5);
    return hn::Mul(hn::Mul(fraction, power_of_two(half)), power_of_two(hn::Sub(n, half)));
#endif
  }

  static HWY_INLINE V exp(V x) {
    V n;
    const V fraction = hn::Add(reduce_exp(at_least(at_most(x, kExpBeyond), -kExpBeyond), n), k(1));
    return scaled(fraction, n);
  }

  /// expm1 for an x of moderate size.
  static HWY_INLINE V bounded_expm1(V x) {
    V n;
    const V p = reduce_exp(x, n);
    const V scale = power_of_two(n);
    return hn::MulAdd(scale, p, hn::Sub(scale, k(1)));
  }

  static HWY_INLINE V expm1(V x) {
    const V result = hn::CopySign(bounded_expm1(at_least(x, -40)), x);
    return redo_lanes(hn::Gt(x, k(kExpLimit - 0.5)), result, x, x, [](T a, T) { return std::expm1(a); });
  }

  static HWY_INLINE V sigmoid(V x) {
    const V small = exp(hn::Neg(hn::Abs(x)));
    return hn::Div(hn::IfNegativeThenElse(x, small, k(1)), hn::Add(small, k(1)));
  }

  static HWY_INLINE V tanh(V x) {
    const V size = hn::Abs(x);
    const V grown = bounded_expm1(at_most(hn::Add(size, size), 40));
    return hn::CopySign(hn::Div(grown, hn::Add(grown, k(2))), x);
  }

  static HWY_INLINE V sinh(V x) {
    const V grown = bounded_expm1(hn::Abs(x));
    const V result = hn::CopySign(hn::Mul(hn::Add(grown, hn::Div(grown, hn::Add(grown, k(1)))), k(0.5)), x);
    return redo_lanes(hn::Gt(hn::Abs(x), k(kExpLimit - 0.5)), result, x, x,
                      [](T a, T) { return std::sinh(a); });
  }

  static HWY_INLINE V cosh(V x) {
    const V grown = exp(hn::Abs(x));
    const V result = hn::MulAdd(grown, k(0.5), hn::Div(k(0.5), grown));
    return redo_lanes(hn::Gt(hn::Abs(x), k(kExpLimit)), result, x, x, [](T a, T) { return std::cosh(a); });
  }

  /// Splits a positive finite x into 2^e (1 + f) with f near 0, and returns f.
  static HWY_INLINE V split_exponent(V x, V& e) {
    constexpr double kLift = kSingle ? 0x1p32 : 0x1p64;
    const auto tiny = hn::Lt(x, k(std::numeric_limits<T>::min()));
    const auto bits = hn::BitCast(di, hn::MaskedMulOr(x, tiny, x, k(kLift)));
    const auto exponent =
        hn::ShiftRight<kMantissa>(hn::Sub(bits, hn::BitCast(di, k(std::numbers::sqrt2 / 2))));
    e = hn::Sub(hn::BitCast(d, hn::Add(exponent, hn::BitCast(di, k(kRounder)))),
                hn::IfThenElse(tiny, k(kRounder + (kSingle ? 32 : 64)), k(kRounder)));
    return hn::Sub(hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<kMantissa>(exponent))), k(1));
  }

  /// The same, but returns log(1 + f).
  static HWY_INLINE V reduce_log(V x, V& e) {
    const V f = split_exponent(x, e);
    // log(1 + f) = 2 atanh(s), and 2s = f - s f.
    const V s = hn::Div(f, hn::Add(f, k(2)));
    const V z = hn::Mul(s, s);
    const V tail = kSingle ? polynomial(z, 0.666667767, 0.399774946, 0.298730946)
                           : polynomial(z, 0.6666666666666735, 0.39999999999411046, 0.28571428743271776,
                                        0.22222198475173563, 0.18183569777529277, 0.15313902368984272,
                                        0.14797515802511846);
    return hn::NegMulAdd(s, hn::NegMulAdd(z, tail, f), f);
  }

  /// `logarithm`, except where x is not positive and finite.
  static HWY_INLINE V with_log_limits(V x, V logarithm) {
    const V outside = hn::IfThenElse(hn::Eq(x, k(0)), hn::Neg(hn::Inf(d)), hn::NaN(d));
    return hn::IfThenElse(hn::Gt(x, k(0)), hn::IfThenElse(hn::Eq(x, hn::Inf(d)), x, logarithm), outside);
  }

  /// log(x) + correction, where the correction is tiny.
  static HWY_INLINE V corrected_log(V x, V correction) {
    V e;
    const V of_mantissa = reduce_log(x, e);
    return with_log_limits(
        x, hn::MulAdd(e, k(kLn2High), hn::Add(of_mantissa, hn::MulAdd(e, k(kLn2Low), correction))));
  }

  static HWY_INLINE V log(V x) { return corrected_log(x, k(0)); }

  static HWY_INLINE V log2(V x) {
    V e;
    const V of_mantissa = reduce_log(x, e);
    return with_log_limits(x, hn::MulAdd(of_mantissa, k(std::numbers::log2e), e));
  }

  static HWY_INLINE V log1p(V x) {
    const V sum = hn::Add(x, k(1));
    return hn::IfThenElse(hn::Eq(sum, k(1)), x,
                          corrected_log(sum, hn::Div(hn::Sub(x, hn::Sub(sum, k(1))), sum)));
  }

  static HWY_INLINE V log10(V x) {
    // As for log(2). Powers of ten must come out whole.
    constexpr double kHigh = 0x1.344p-2, kLow = 0x1.3509f79fef312p-18;
    V e;
    const V of_mantissa = reduce_log(x, e);
    return with_log_limits(
        x, hn::MulAdd(e, k(kHigh), hn::MulAdd(of_mantissa, k(std::numbers::log10e), hn::Mul(e, k(kLow)))));
  }

  static HWY_INLINE V logaddexp(V a, V b) {
    const V gap = hn::IfThenZeroElse(hn::Eq(a, b), hn::Abs(hn::Sub(a, b)));
    return hn::Add(hn::Max(a, b), log1p(exp(hn::Neg(gap))));
  }

  // Three parts of pi reduce exactly enough up to here, given fused multiply-add.
  static constexpr double kWaveReach = !HWY_NATIVE_FMA ? -1 : kSingle ? 0x1p15 : 0x1p30;

  static HWY_INLINE V less_times_pi(V x, V turns) {
    V r = hn::NegMulAdd(turns, k(std::numbers::pi), x);
    r = hn::NegMulAdd(turns, k(kSingle ? -0x1.777a5cp-24 : 0x1.1a62633145c07p-53), r);
    return hn::NegMulAdd(turns, k(kSingle ? -0x1.ee59dap-49 : -0x1.f1976b7ed8fbcp-109), r);
  }

  /// sin(x), or cos(x), as a sine within a quarter turn of zero.
  template <bool kCosine>
  static HWY_INLINE V wave(V x) {
    const V shifted = hn::Add(hn::MulAdd(x, k(std::numbers::inv_pi), k(kCosine ? 0.5 : 0)), k(kRounder));
    const V turns = hn::Sub(hn::Sub(shifted, k(kRounder)), k(kCosine ? 0.5 : 0));
    const V r = less_times_pi(x, turns);
    const V z = hn::Mul(r, r);
    const V tail =
        kSingle ? polynomial(z, -0.166666666, 0.00833333116, -0.000198408717, 2.75254119e-06, -2.3887138e-08)
                : polynomial(z, -0.16666666666666666, 0.00833333333333321, -0.00019841269841214693,
                             2.755731921202469e-06, -2.505210694988084e-08, 1.605894338957454e-10,
                             -7.643082809507209e-13, 2.722092516473085e-15);
    const V odd_turn = hn::BitCast(d, hn::ShiftLeft<8 * sizeof(T) - 1>(hn::BitCast(di, shifted)));
    // This near a crest the result rounds to 1, which the polynomial may just miss.
    const auto crest =
        hn::Lt(hn::AbsDiff(hn::Abs(r), k(std::numbers::pi / 2)), k(kSingle ? 0x1p-12 : 0x1p-27));
    V result = hn::Xor(hn::IfThenElse(crest, hn::CopySignToAbs(k(1), r), hn::MulAdd(hn::Mul(z, tail), r, r)),
                       odd_turn);
    if (!kCosine) result = hn::IfThenElse(hn::Eq(x, k(0)), x, result);
    return redo_lanes(hn::Gt(hn::Abs(x), k(kWaveReach)), result, x, x,
                      [](T a, T) { return kCosine ? std::cos(a) : std::sin(a); });
  }

  static HWY_INLINE V sin(V x) { return wave<false>(x); }
  static HWY_INLINE V cos(V x) { return wave<true>(x); }

  static HWY_INLINE V tan(V x) {
    if (!kSingle) return hn::Div(sin(x), cos(x));
    // Within an eighth of a turn of zero; a quarter turn on, it is the negated reciprocal.
    const V shifted = hn::MulAdd(x, k(2 * std::numbers::inv_pi), k(kRounder));
    const V r = less_times_pi(x, hn::Mul(hn::Sub(shifted, k(kRounder)), k(0.5)));
    const V z = hn::Mul(r, r);
    const V tail = polynomial(z, 0.333333505, 0.133326369, 0.0540630178, 0.0212656763, 0.0108798445,
                              3.22183819e-05, 0.00440525902);
    const V near = hn::IfThenElse(hn::Eq(x, k(0)), x, hn::MulAdd(hn::Mul(z, tail), r, r));
    const auto odd = hn::RebindMask(d, hn::TestBit(hn::BitCast(di, shifted), hn::Set(di, 1)));
    return redo_lanes(hn::Gt(hn::Abs(x), k(kWaveReach)), hn::MaskedDivOr(near, odd, k(-1), near), x, x,
                      [](T a, T) { return std::tan(a); });
  }

  static HWY_INLINE V within_one(V x, V result) {
    return hn::IfThenElse(hn::Le(hn::Abs(x), k(1)), result, hn::NaN(d));
  }
  static HWY_INLINE V arcsin(V x) { return within_one(x, hn::Asin(d, x)); }
  static HWY_INLINE V arccos(V x) { return within_one(x, hn::Acos(d, x)); }
  static HWY_INLINE V arctan(V x) { return hn::Atan(d, x); }

  static HWY_INLINE V arctan2(V y, V x) {
    // Highway takes an x of -0 for a positive one.
    return hn::Atan2(d, y,
                     hn::IfThenElse(hn::And(hn::Eq(x, k(0)), hn::Eq(y, k(0))), hn::CopySign(k(1), x), x));
  }

  // Squares stay finite up to here.
  static constexpr double kSquarable = kSingle ? 0x1p60 : 0x1p500;

  static HWY_INLINE V arcsinh(V x) {
    const V size = hn::Abs(x);
    const V square = hn::Mul(x, x);
    const V result = hn::CopySign(
        log1p(hn::Add(size, hn::Div(square, hn::Add(k(1), hn::Sqrt(hn::Add(square, k(1))))))), x);
    return redo_lanes(hn::Gt(size, k(kSquarable)), result, x, x, [](T a, T) { return std::asinh(a); });
  }

  static HWY_INLINE V arccosh(V x) {
    const V above = hn::IfThenElse(hn::Ge(x, k(1)), hn::Sub(x, k(1)), hn::NaN(d));
    const V result = log1p(hn::Add(above, hn::Sqrt(hn::MulAdd(above, above, hn::Add(above, above)))));
    return redo_lanes(hn::Gt(x, k(kSquarable)), result, x, x, [](T a, T) { return std::acosh(a); });
  }

  static HWY_INLINE V arctanh(V x) {
    const V size = hn::Abs(x);
    const V doubled = log1p(hn::Div(hn::Add(size, size), hn::Sub(k(1), size)));
    return within_one(x, hn::CopySign(hn::Mul(doubled, k(0.5)), x));
  }

  static HWY_INLINE V erf(V x) {
    if (!kSingle) return by_lanes(x, x, [](T a, T) { return std::erf(a); });
    // -log(erfc(a)) / a is smooth, and erf is 1 in float32 beyond 4.
    const V size = at_most(hn::Abs(x), 4);
    const V slope = polynomial(size, -1.12837921, -0.636616497, -0.102814409, 0.0193217082, -0.000205701603,
                               -0.00125175991, 0.000381006471, -4.0708893e-05);
    return hn::CopySign(bounded_expm1(hn::Mul(size, slope)), x);
  }

  /// Halley's method on the library's erf, from Winitzki's approximation.
  static double scalar_erfinv(double y) {
    const double size = std::abs(y);
    if (!(size < 1)) return size == 1 ? y * HUGE_VAL : NAN;
    constexpr double kFit = 0.147;
    const double w = -std::log((1 - size) * (1 + size));
    const double middle = 2 / (std::numbers::pi * kFit) - w / 2;
    double x = size < 0.1 ? size : std::sqrt(std::sqrt(middle * middle + w / kFit) - middle);
    for (int round = 0; round < 4; ++round) {
      const double error = size < 0.5 ? std::erf(x) - size : 1 - size - std::erfc(x);
      x -= error / (2 * std::numbers::inv_sqrtpi * std::exp(-x * x) + x * error);
    }
    return std::copysign(x, y);
  }

  static HWY_INLINE V erfinv(V y) {
    // erfinv(y) / y is smooth in w near the middle, and in the root of w toward the ends.
    const V w = hn::Neg(log(hn::Mul(hn::Sub(k(1), y), hn::Add(k(1), y))));
    if constexpr (!kSingle) {
      const V ratio = polynomial(
          hn::Sub(w, k(3)), 1.6235420064648298, 0.24163040416615827, -0.005738135221005968,
          -0.0008361817769093166, 0.00019506132441372799, -1.2716422638720585e-05, -1.7480020967030342e-06,
          4.4998542545718333e-07, -2.368872626492295e-08, -5.4671789842189004e-09, 1.1107974232037305e-09,
          -3.1425551279949383e-11, -1.7328538731928835e-11, 2.6989652309090837e-12, 6.190781479406349e-15,
          -5.292972044721015e-14, 6.339002394406591e-15, 2.7405937576493665e-16, -1.62547328079684e-16,
          1.2874404438465058e-17, 2.0411289874716924e-18, -3.916147418354864e-19, -1.0208579184069643e-20,
          4.3365108728076584e-21);
      // The ends are a thousandth of the range.
      return redo_lanes(hn::Gt(w, k(6)), hn::Mul(ratio, y), y, y, [](T a, T) { return scalar_erfinv(a); });
    }
    const V middle = polynomial(hn::Sub(w, k(2)), 1.3772151, 0.249768399, -0.00196715552, -0.00169294075,
                                0.000214655294, 8.11142472e-06, -4.34506282e-06, 1.81289007e-07);
    const V ends = polynomial(hn::Sub(hn::Sqrt(w), k(3)), 2.83297678, 1.00167497, 0.00944683588,
                              -0.00763750837, 0.00567280883, -0.00359459039, 0.00152768818, -6.7230708e-05,
                              -0.000356498832, 0.000126714677, 1.38367509e-05);
    return hn::Mul(hn::IfThenElse(hn::Lt(w, k(4)), middle, ends), y);
  }
};

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
