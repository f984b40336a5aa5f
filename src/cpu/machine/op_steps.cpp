// The steps of the ops that are exact: arithmetic, comparisons, rounding and bits.

#include <cmath>

#include "cpu/machine/step.h"
#include "kernel/threefry.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/machine/op_steps.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/machine/step-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr bool kFloat = hwy::IsFloat<T>();

template <class T>
HWY_INLINE Vec<T> as_number(hn::Mask<Tag<T>> mask) {
  const Tag<hwy::MakeUnsigned<T>> d;
  return hn::BitCast(Tag<T>(), hn::IfThenElseZero(hn::RebindMask(d, mask), hn::Set(d, 1)));
}

template <Op kOp, class T>
HWY_INLINE Vec<T> unary(Vec<T> a) {
  const Tag<T> d;
  if constexpr (kOp == Op::Abs) return hn::Abs(a);
  if constexpr (kOp == Op::Negative) return hn::Neg(a);
  if constexpr (kOp == Op::Sign) {
    const Vec<T> zero = hn::Zero(d);
    return hn::IfThenElse(hn::Gt(a, zero), hn::Set(d, 1),
                          hn::IfThenElse(hn::Lt(a, zero), hn::Set(d, -1), hn::Add(a, zero)));
  }
  // Where rounding is emulated, it may lose the sign of a zero result.
  if constexpr (kOp == Op::Ceil) return hn::CopySign(hn::Ceil(a), a);
  if constexpr (kOp == Op::Floor) return hn::CopySign(hn::Floor(a), a);
  if constexpr (kOp == Op::Trunc) return hn::CopySign(hn::Trunc(a), a);
  if constexpr (kOp == Op::Rint) return hn::CopySign(hn::Round(a), a);
  if constexpr (kOp == Op::Sqrt) return hn::Sqrt(a);
  if constexpr (kOp == Op::Rsqrt) return hn::Div(hn::Set(d, 1), hn::Sqrt(a));
  if constexpr (kOp == Op::BitwiseInvert) return hn::Not(a);
}

template <bool kLeft, class T>
HWY_INLINE Vec<T> shift(Vec<T> a, Vec<T> count) {
  const Tag<T> d;
  const Tag<hwy::MakeUnsigned<T>> du;
  constexpr int kLast = 8 * sizeof(T) - 1;
  const auto too_far = hn::RebindMask(d, hn::Gt(hn::BitCast(du, count), hn::Set(du, kLast)));
  count = hn::IfThenElse(too_far, hn::Set(d, kLast), count);
  if constexpr (!kLeft && std::is_signed_v<T>) return hn::Shr(a, count);
  return hn::IfThenZeroElse(too_far, kLeft ? hn::Shl(a, count) : hn::Shr(a, count));
}

/// Lanes of float64 stand for complex64 in an op that `kComplex` marks.
template <Op kOp, class T, bool kComplex = false>
HWY_INLINE Vec<T> binary(Vec<T> a, Vec<T> b) {
  if constexpr (kComplex) {
    const Register x = hn::BitCast(Tag<float>(), a), y = hn::BitCast(Tag<float>(), b);
    if constexpr (kOp != Op::Multiply) return hn::BitCast(Tag<T>(), binary<kOp, float>(x, y));
    const Register crossed = hn::Mul(hn::DupOdd(x), hn::Reverse2(Tag<float>(), y));
    return hn::BitCast(Tag<T>(), hn::AddSub(hn::Mul(hn::DupEven(x), y), crossed));
  }
  if constexpr (kOp == Op::Add) return hn::Add(a, b);
  if constexpr (kOp == Op::Subtract) return hn::Sub(a, b);
  if constexpr (kOp == Op::Multiply) return hn::Mul(a, b);
  if constexpr (kOp == Op::Divide) return hn::Div(a, b);
  if constexpr (kOp == Op::Maximum) return extreme<true>(a, b);
  if constexpr (kOp == Op::Minimum) return extreme<false>(a, b);
  if constexpr (kOp == Op::Equal) return as_number<T>(hn::Eq(a, b));
  if constexpr (kOp == Op::NotEqual) return as_number<T>(hn::Not(hn::Eq(a, b)));
  if constexpr (kOp == Op::Less) return as_number<T>(hn::Lt(a, b));
  if constexpr (kOp == Op::LessEqual) return as_number<T>(hn::Le(a, b));
  if constexpr (kOp == Op::BitwiseAnd) return hn::And(a, b);
  if constexpr (kOp == Op::BitwiseOr) return hn::Or(a, b);
  if constexpr (kOp == Op::BitwiseXor) return hn::Xor(a, b);
  if constexpr (kOp == Op::LeftShift) return shift<true, T>(a, b);
  if constexpr (kOp == Op::RightShift) return shift<false, T>(a, b);
}

/// The remainder with the sign of `a`, which is exact.
template <class T>
HWY_INLINE Vec<T> truncated_remainder(Vec<T> a, Vec<T> b) {
  const Tag<T> d;
  const Vec<T> ratio = hn::Trunc(hn::Div(hn::Abs(a), hn::Abs(b)));
  // The ratio is right or one too large, as long as it has digits to spare.
  const Vec<T> rest = hn::NegMulAdd(ratio, hn::Abs(b), hn::Abs(a));
  const Vec<T> result = hn::CopySign(hn::MaskedAddOr(rest, hn::Lt(rest, hn::Zero(d)), rest, hn::Abs(b)), a);
  const auto exact =
      hn::And(hn::Lt(ratio, hn::Set(d, HWY_NATIVE_FMA ? hwy::MantissaEnd<T>() : 0)), hn::IsFinite(b));
  return redo_lanes(hn::Not(exact), result, a, b, [](T x, T y) { return std::fmod(x, y); });
}

template <bool kQuotient, class T>
HWY_INLINE Vec<T> divide_floats(Vec<T> a, Vec<T> b) {
  const Tag<T> d;
  const Vec<T> zero = hn::Zero(d);
  const Vec<T> rest = truncated_remainder<T>(a, b);
  const auto wraps = hn::IsNegative(hn::IfThenElseZero(hn::Gt(hn::Abs(rest), zero), hn::Xor(rest, b)));
  if (!kQuotient) return hn::CopySign(hn::MaskedAddOr(rest, wraps, rest, b), b);
  const Vec<T> ratio = hn::Sub(hn::Div(hn::Sub(a, rest), b), hn::IfThenElseZero(wraps, hn::Set(d, 1)));
  const Vec<T> low = hn::Floor(ratio);
  const Vec<T> whole = hn::MaskedAddOr(low, hn::Gt(hn::Sub(ratio, low), hn::Set(d, 0.5)), low, hn::Set(d, 1));
  return hn::IfThenElse(hn::Eq(b, zero), hn::Div(a, b), hn::CopySign(whole, hn::Xor(a, b)));
}

template <class T>
HWY_INLINE Vec<T> floor_quotient(Vec<T> a, Vec<T> b) {
  const Tag<T> d;
  const auto by_zero = hn::Eq(b, hn::Zero(d));
  // The one quotient that overflows is a negation, which wraps.
  const auto negates = std::is_signed_v<T> ? hn::Eq(b, hn::Set(d, static_cast<T>(-1))) : hn::MaskFalse(d);
  const Vec<T> divisor = hn::IfThenElse(hn::Or(by_zero, negates), hn::Set(d, 1), b);
  Vec<T> quotient;
  // A quotient of integers that a float holds with a digit to spare never rounds across a whole number.
  const Tag<hwy::MakeFloat<T>> df;
  const auto x = hn::ConvertTo(df, a), y = hn::ConvertTo(df, divisor);
  const auto large =
      hn::Ge(hn::Max(hn::Abs(x), hn::Abs(y)), hn::Set(df, hwy::MantissaEnd<hwy::MakeFloat<T>>()));
  if (hn::AllFalse(df, large)) {
    quotient = hn::ConvertInRangeTo(d, hn::Floor(hn::Div(x, y)));
  } else if constexpr (sizeof(T) == 4) {
    const Tag<double> dd;
    const hn::Half<Tag<T>> half;
    const auto low = hn::Floor(hn::Div(hn::PromoteLowerTo(dd, a), hn::PromoteLowerTo(dd, divisor)));
    const auto high = hn::Floor(hn::Div(hn::PromoteUpperTo(dd, a), hn::PromoteUpperTo(dd, divisor)));
    quotient = hn::Combine(d, hn::DemoteInRangeTo(half, high), hn::DemoteInRangeTo(half, low));
  } else {
    quotient = by_lanes(a, divisor, [](T p, T q) -> T {
      return p / q - (std::is_signed_v<T> && p % q != 0 && (p ^ q) >> 63 != 0);
    });
  }
  return hn::IfThenZeroElse(by_zero, hn::MaskedSubOr(quotient, negates, hn::Zero(d), a));
}

template <class T>
HWY_INLINE Vec<T> integer_power(Vec<T> base, Vec<T> exponent) {
  const Tag<T> d;
  const Vec<T> one = hn::Set(d, 1);
  Vec<T> result = one;
  if constexpr (std::is_signed_v<T>) {
    // Under a negative exponent only 1 and -1 do not truncate to 0, and its last bit is all that counts.
    const auto negative = hn::IsNegative(exponent);
    result = hn::IfThenZeroElse(hn::And(negative, hn::Ne(hn::Abs(base), one)), one);
    exponent = hn::IfThenElse(negative, hn::And(exponent, one), exponent);
  }
  for (; !hn::AllTrue(d, hn::Eq(exponent, hn::Zero(d))); exponent = hn::ShiftRight<1>(exponent)) {
    result = hn::IfThenElse(hn::TestBit(exponent, one), hn::Mul(result, base), result);
    base = hn::Mul(base, base);
  }
  return result;
}

template <Op kOp, class T>
HWY_INLINE Vec<T> slow_binary(Vec<T> a, Vec<T> b) {
  if constexpr (kFloat<T>) {
    return divide_floats<kOp == Op::FloorDivide, T>(a, b);
  } else if constexpr (kOp == Op::Power) {
    return integer_power<T>(a, b);
  } else if constexpr (kOp == Op::FloorDivide) {
    return floor_quotient<T>(a, b);
  } else {
    return hn::IfThenZeroElse(hn::Eq(b, hn::Zero(Tag<T>())), hn::Sub(a, hn::Mul(floor_quotient<T>(a, b), b)));
  }
}

template <Op kOp, class T, Form kForm, bool kComplex = false>
HWY_INLINE void binary_step(State& s) {
  const Tag<T> d;
  constexpr bool kScalar = kForm == Form::RightScalar || kForm == Form::LeftScalar;
  constexpr bool kSwapped = kForm == Form::LeftInMemory || kForm == Form::LeftScalar;
  const T* operand = s.operand<T>();
  const Vec<T> scalar = hn::Set(d, kScalar ? *operand : 0);
  WOOTZ_IN_ORDER(i, kRegisters) {
    const Vec<T> own = s.get<T>(i);
    const Vec<T> other = kForm == Form::BothInRegisters ? own
                         : kScalar                      ? scalar
                                                        : hn::LoadU(d, operand + i * kLanes<T>);
    s.set(i, kSwapped ? binary<kOp, T, kComplex>(other, own) : binary<kOp, T, kComplex>(own, other));
  }
}

/// One division serves all lanes: with r = 65535 / b, a / b is the high half of (a + 1) r for any bytes.
template <Op kOp>
HWY_INLINE void divide_bytes(State& s) {
  const Tag<uint16_t> d;
  const uint8_t divisor = *s.operand<uint8_t>();
  const auto inverse = hn::Set(d, divisor == 0 ? 0 : 0xFFFF / divisor);
  const auto result_of = [&](Vec<uint16_t> a) HWY_ATTR {
    const auto quotient = hn::MulHigh(hn::Add(a, hn::Set(d, 1)), inverse);
    if (kOp == Op::FloorDivide || divisor == 0) return quotient;
    return hn::NegMulAdd(quotient, hn::Set(d, divisor), a);
  };
  WOOTZ_EACH(i, kRegisters) {
    const auto pairs = s.get<uint16_t>(i);
    s.set(i, hn::Or(result_of(hn::And(pairs, hn::Set(d, 0xFF))),
                    hn::ShiftLeft<8>(result_of(hn::ShiftRight<8>(pairs)))));
  }
}

HWY_INLINE Register conjugated(Register z) { return hn::OddEven(hn::Neg(z), z); }

HWY_INLINE void imaginary_parts(State& s) {
  WOOTZ_EACH(i, kRegisters / 2) s.set(i, hn::ConcatOdd(Tag<float>(), s.x[2 * i + 1], s.x[2 * i]));
  s.fill_upper_half();
}

/// The real parts are in the registers and the imaginary ones in memory.
HWY_INLINE void join_complex(State& s) {
  const Tag<float> d;
  const float* imaginary = s.operand<float>();
  WOOTZ_EACH(done, kRegisters / 2) {
    const int i = kRegisters / 2 - 1 - done;
    const Register real = s.x[i];
    const Register other = hn::LoadU(d, imaginary + i * kLanes<float>);
    s.set(2 * i + 1, hn::InterleaveWholeUpper(d, real, other));
    s.set(2 * i, hn::InterleaveWholeLower(d, real, other));
  }
}

/// The counters are in the registers. Their words are pulled apart, so that no lane is idle.
template <bool kOneKey>
HWY_INLINE void threefry_step(State& s) {
  constexpr int kPairs = kRegisters / 2;
  const Tag<uint32_t> d;
  const uint32_t* key = s.operand<uint32_t>();
  Vec<uint32_t> a[kPairs], b[kPairs], schedule[3][kPairs];
  WOOTZ_EACH(i, kPairs) {
    if constexpr (kOneKey) {
      schedule[0][i] = hn::Set(d, key[0]), schedule[1][i] = hn::Set(d, key[1]);
    } else {
      hn::LoadInterleaved2(d, key + 2 * i * kLanes<uint32_t>, schedule[0][i], schedule[1][i]);
    }
    schedule[2][i] = hn::Xor3(schedule[0][i], schedule[1][i], hn::Set(d, threefry::kParity));
    a[i] = hn::Add(hn::ConcatEven(d, s.get<uint32_t>(2 * i + 1), s.get<uint32_t>(2 * i)), schedule[0][i]);
    b[i] = hn::Add(hn::ConcatOdd(d, s.get<uint32_t>(2 * i + 1), s.get<uint32_t>(2 * i)), schedule[1][i]);
  }
  WOOTZ_EACH(set, threefry::kSets) {
    WOOTZ_EACH(round, 4) {
      WOOTZ_EACH(i, kPairs) {
        a[i] = hn::Add(a[i], b[i]);
        b[i] = hn::Xor(hn::RotateLeftSame(b[i], threefry::kRotations[set % 2][round]), a[i]);
      }
    }
    WOOTZ_EACH(i, kPairs) {
      a[i] = hn::Add(a[i], schedule[(set + 1) % 3][i]);
      b[i] = hn::Add(b[i], hn::Add(schedule[(set + 2) % 3][i], hn::Set(d, set + 1)));
    }
  }
  WOOTZ_EACH(i, kPairs) {
    s.set(2 * i, hn::InterleaveWholeLower(d, a[i], b[i]));
    s.set(2 * i + 1, hn::InterleaveWholeUpper(d, a[i], b[i]));
  }
}

template <Op kOp, class T, bool kComplex = false>
StepCode binary_forms(Form form) {
  constexpr bool kCommutes = kOp == Op::Add || kOp == Op::Multiply || kOp == Op::Equal ||
                             kOp == Op::NotEqual || kOp == Op::BitwiseAnd || kOp == Op::BitwiseOr ||
                             kOp == Op::BitwiseXor;
  switch (form) {
    case Form::RightInMemory: return step_of<binary_step<kOp, T, Form::RightInMemory, kComplex>>();
    case Form::RightScalar: return step_of<binary_step<kOp, T, Form::RightScalar, kComplex>>();
    case Form::LeftInMemory:
      return step_of<binary_step<kOp, T, kCommutes ? Form::RightInMemory : Form::LeftInMemory, kComplex>>();
    case Form::LeftScalar:
      return step_of<binary_step<kOp, T, kCommutes ? Form::RightScalar : Form::LeftScalar, kComplex>>();
    case Form::BothInRegisters:
      if constexpr (kOp == Op::Multiply)
        return step_of<binary_step<kOp, T, Form::BothInRegisters, kComplex>>();
  }
  return nullptr;
}

template <Op kOp, class T>
StepCode unary_form() {
  return step_of<unrolled<T, unary<kOp, T>>>();
}

template <Op kOp, class T>
StepCode slow_form(Form form) {
  return form == Form::RightInMemory ? step_of<looped<T, slow_binary<kOp, T>, true>>() : nullptr;
}

/// The ops that lanes of a byte have too.
template <class T>
StepCode cheap_steps_for(Op op, Form form) {
  // Ops that do not look at the sign share one step between signed and unsigned lanes.
  using Signless = std::conditional_t<kFloat<T>, T, hwy::MakeSigned<T>>;
  switch (op) {
    case Op::Abs: return unary_form<Op::Abs, Signless>();
    case Op::Negative: return unary_form<Op::Negative, Signless>();
    case Op::Sign: return unary_form<Op::Sign, Signless>();
    case Op::Add: return binary_forms<Op::Add, Signless>(form);
    case Op::Subtract: return binary_forms<Op::Subtract, Signless>(form);
    case Op::Multiply: return binary_forms<Op::Multiply, Signless>(form);
    case Op::Equal: return binary_forms<Op::Equal, Signless>(form);
    case Op::NotEqual: return binary_forms<Op::NotEqual, Signless>(form);
    case Op::Maximum: return binary_forms<Op::Maximum, T>(form);
    case Op::Minimum: return binary_forms<Op::Minimum, T>(form);
    case Op::Less: return binary_forms<Op::Less, T>(form);
    case Op::LessEqual: return binary_forms<Op::LessEqual, T>(form);
    default: break;
  }
  if constexpr (!kFloat<T>) {
    switch (op) {
      case Op::BitwiseInvert: return unary_form<Op::BitwiseInvert, uint32_t>();
      case Op::BitwiseAnd: return binary_forms<Op::BitwiseAnd, Signless>(form);
      case Op::BitwiseOr: return binary_forms<Op::BitwiseOr, Signless>(form);
      case Op::BitwiseXor: return binary_forms<Op::BitwiseXor, Signless>(form);
      default: break;
    }
  }
  return nullptr;
}

template <class T>
StepCode steps_for(Op op, Form form) {
  if (const StepCode cheap = cheap_steps_for<T>(op, form)) return cheap;
  if (op == Op::FloorDivide) return slow_form<Op::FloorDivide, T>(form);
  if (op == Op::Remainder) return slow_form<Op::Remainder, T>(form);
  if constexpr (kFloat<T>) {
    switch (op) {
      case Op::Ceil: return unary_form<Op::Ceil, T>();
      case Op::Floor: return unary_form<Op::Floor, T>();
      case Op::Trunc: return unary_form<Op::Trunc, T>();
      case Op::Rint: return unary_form<Op::Rint, T>();
      case Op::Sqrt: return unary_form<Op::Sqrt, T>();
      case Op::Rsqrt: return unary_form<Op::Rsqrt, T>();
      case Op::Divide: return binary_forms<Op::Divide, T>(form);
      case Op::Complex: return form == Form::RightInMemory ? step_of<join_complex>() : nullptr;
      default: return form == Form::RightInMemory ? math_step(op, dtype_of<T>()) : nullptr;
    }
  } else {
    switch (op) {
      case Op::Imag: return step_of<imaginary_parts>();
      case Op::LeftShift: return binary_forms<Op::LeftShift, hwy::MakeSigned<T>>(form);
      case Op::RightShift: return binary_forms<Op::RightShift, T>(form);
      case Op::Threefry:
        return form == Form::LeftScalar     ? step_of<threefry_step<true>>()
               : form == Form::LeftInMemory ? step_of<threefry_step<false>>()
                                            : nullptr;
      case Op::Power: return slow_form<Op::Power, T>(form);
      default: return nullptr;
    }
  }
}

}  // namespace

StepCode choose_op_step(Op op, Dtype lane, Form form) {
  if (lane == complex64 && op != Op::Imag) {
    if (op == kConjugate) return step_of<unrolled<float, conjugated>>();
    return op == Op::Add        ? binary_forms<Op::Add, double, true>(form)
           : op == Op::Subtract ? binary_forms<Op::Subtract, double, true>(form)
                                : binary_forms<Op::Multiply, double, true>(form);
  }
  if (lane == uint8 && form == Form::RightScalar) {
    if (op == Op::FloorDivide) return step_of<divide_bytes<Op::FloorDivide>>();
    if (op == Op::Remainder) return step_of<divide_bytes<Op::Remainder>>();
  }
  if (size_of(lane) == 1)
    return lane == int8 ? cheap_steps_for<int8_t>(op, form) : cheap_steps_for<uint8_t>(op, form);
  return with_lane_type(lane, [&]<class T>(T) { return steps_for<T>(op, form); });
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_op_step);
StepCode op_step(Op op, Dtype lane, Form form) {
  return HWY_DYNAMIC_DISPATCH(choose_op_step)(op, lane, form);
}

}  // namespace wootz::cpu
#endif
