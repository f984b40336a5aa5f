// pow, to within one rounding, so that a power that is a float comes out exactly. It is exp(y log x),
// with the logarithm held in two floats, since its error grows by as much as the result's exponent.

#if defined(WOOTZ_CPU_MACHINE_POWER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WOOTZ_CPU_MACHINE_POWER_INL_H
#undef WOOTZ_CPU_MACHINE_POWER_INL_H
#else
#define WOOTZ_CPU_MACHINE_POWER_INL_H
#endif

#include "cpu/machine/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {

template <class T>
struct Power {
  using M = Math<T>;
  using V = Vec<T>;
  static constexpr Tag<T> d{};
  static HWY_INLINE V k(double value) { return M::k(value); }

  /// A rounded value, and what the rounding lost.
  struct Long {
    V high, low;
  };

  static HWY_INLINE Long sum(V larger, V smaller) {
    const V high = hn::Add(larger, smaller);
    return {high, hn::Sub(smaller, hn::Sub(high, larger))};
  }

  static HWY_INLINE Long product(V a, Long b) {
    const V high = hn::Mul(a, b.high);
    return {high, hn::MulAdd(a, b.low, hn::MulSub(a, b.high, high))};
  }

  /// f / (2 + f).
  static HWY_INLINE Long quotient(V f) {
    const Long divisor = sum(k(2), f);
    const V inverse = hn::Div(k(1), divisor.high);
    const V s = hn::Mul(f, inverse);
    return {s, hn::Mul(hn::NegMulAdd(s, divisor.low, hn::NegMulAdd(s, divisor.high, f)), inverse)};
  }

  /// log(2^e (1 + f)). For that quotient s, log(1 + f) = 2s + 2s^3 / 3 + 2s^5 / 5 + ...
  static HWY_INLINE Long log(Long ratio, V e) {
    const auto [s, s_low] = ratio;
    const V z = hn::Mul(s, s);
    const Long cube = product(s, {z, hn::MulSub(s, s, z)});
    const Long second = product(k(2.0 / 3), cube);
    const V tail = M::kSingle ? M::polynomial(z, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13)
                              : M::polynomial(z, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13, 2.0 / 15,
                                              2.0 / 17, 2.0 / 19, 2.0 / 21, 2.0 / 23, 2.0 / 25);
    constexpr double kTwoThirdsLow = M::kSingle ? -0x1p-24 / 3 : 0x1p-53 / 3;
    const V rest = hn::MulAdd(cube.high, hn::MulAdd(z, tail, k(kTwoThirdsLow)),
                              hn::MulAdd(s_low, M::polynomial(z, 2, 2, 2), second.low));
    const Long series = sum(hn::Add(s, s), second.high);
    const Long whole = sum(hn::Mul(e, k(M::kLn2High)), series.high);
    return sum(whole.high, hn::Add(hn::MulAdd(e, k(M::kLn2Low), series.low), hn::Add(whole.low, rest)));
  }

  /// Splits x into n log(2) + r, and returns r.
  static HWY_INLINE Long reduce(Long x, V& n) {
    const V bounded = M::at_least(M::at_most(x.high, M::kExpBeyond), -M::kExpBeyond);
    n = M::nearest_whole(bounded, std::numbers::log2e);
    return sum(hn::NegMulAdd(n, k(M::kLn2High), bounded),
               hn::NegMulAdd(n, k(M::kLn2Low), hn::IfThenElseZero(hn::Eq(bounded, x.high), x.low)));
  }

  /// 2^n exp(r).
  static HWY_INLINE V exp(Long r, V n) {
    const Long linear = sum(k(1), r.high);
    const V rest =
        hn::MulAdd(hn::Mul(r.high, r.high), M::exp_tail(r.high), hn::MulAdd(r.low, linear.high, linear.low));
    return M::scaled(hn::Add(linear.high, rest), n);
  }

  /// x^y, given the `size` that exp(y log |x|) comes to.
  static HWY_INLINE V with_sign(V x, V y, V size) {
    if (HWY_LIKELY(hn::AllTrue(d, hn::And(hn::Gt(x, k(0)), hn::Eq(size, size))))) return size;
    const auto is_one =
        hn::Or(hn::Or(hn::Eq(y, k(0)), hn::Eq(x, k(1))), hn::And(hn::Eq(x, k(-1)), hn::IsInf(y)));
    const V half = hn::Mul(y, k(0.5));
    const auto whole = hn::Eq(hn::Floor(y), y);
    const auto odd = hn::AndNot(hn::Eq(hn::Floor(half), half), whole);
    const auto undefined = hn::AndNot(whole, hn::And(hn::Lt(x, k(0)), hn::IsFinite(x)));
    const V signed_size = hn::IfThenElse(odd, hn::CopySign(size, x), size);
    return hn::IfThenElse(is_one, k(1), hn::IfThenElse(undefined, hn::NaN(d), signed_size));
  }

  static HWY_INLINE V by_library(V x, V y) {
    return by_lanes(x, y, [](T a, T b) { return std::pow(a, b); });
  }

  /// In one loop, the chain of dependent operations would be too long for the CPU to overlap with the next.
  static HWY_INLINE void step(State& s) {
    if (!HWY_NATIVE_FMA) return looped<T, by_library, true>(s);
    V values[kRegisters];
    Long logarithms[kRegisters];
    WOOTZ_EACH(i, kRegisters) values[i] = s.get<T>(i);
    const auto exponent = [&](int64_t i) HWY_ATTR { return hn::LoadU(d, s.operand<T>() + i * kLanes<T>); };
    const auto each = [&](auto stage) HWY_ATTR {
      HWY_UNROLL(1)
      for (int64_t i = 0; i * kLanes<T> < s.valid; ++i) stage(i, logarithms[i]);
    };
    V whole[kRegisters];
    each([&](int64_t i, Long& x) HWY_ATTR { x = quotient(M::split_exponent(hn::Abs(values[i]), whole[i])); });
    each([&](int64_t i, Long& x) HWY_ATTR { x = log(x, whole[i]); });
    each([&](int64_t i, Long& x) HWY_ATTR {
      x = reduce(product(exponent(i), {M::with_log_limits(hn::Abs(values[i]), x.high), x.low}), whole[i]);
    });
    each([&](int64_t i, Long& x)
             HWY_ATTR { values[i] = with_sign(values[i], exponent(i), exp(x, whole[i])); });
    WOOTZ_EACH(i, kRegisters) s.set(i, values[i]);
  }
};

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
