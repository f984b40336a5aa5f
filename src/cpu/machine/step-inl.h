// The calling convention of the machine's steps.

#if defined(WOOTZ_CPU_MACHINE_STEP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WOOTZ_CPU_MACHINE_STEP_INL_H
#undef WOOTZ_CPU_MACHINE_STEP_INL_H
#else
#define WOOTZ_CPU_MACHINE_STEP_INL_H
#endif

#include <hwy/highway.h>

#include <atomic>
#include <limits>

#include "cpu/machine/step.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
// Unrolled, so that the registers are never indexed at run time.
#undef WOOTZ_EACH
#define WOOTZ_EACH(i, count) \
  HWY_UNROLL(8)              \
  for (int i = 0; i < (count); ++i)
// The same, with its loads kept in the order of their addresses. Left to shuffle them, the compiler
// hides the stream from the hardware's prefetcher, which halves the speed from memory.
#undef WOOTZ_IN_ORDER
#define WOOTZ_IN_ORDER(i, count) \
  HWY_UNROLL(8)                  \
  for (int i = 0; i < (count); ++i, std::atomic_signal_fence(std::memory_order_acq_rel))
// NOLINTEND(bugprone-macro-parentheses)

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());
using Register = Vec<float>;

/// What a step's body works on.
struct State {
  template <class T>
  HWY_INLINE Vec<T> get(int i) const {
    return hn::BitCast(Tag<T>(), x[i]);
  }
  template <class V>
  HWY_INLINE void set(int i, V value) {
    x[i] = hn::BitCast(Tag<float>(), value);
  }
  /// The operand of this step, or of a later entry that belongs to it.
  template <class T>
  HWY_INLINE T* operand(int entry = 0) const {
    return reinterpret_cast<T*>(ports[step[entry].port] + at * step[entry].stride);
  }
  /// Gives the unused half of the registers ordinary values, so that no step meets a slow case there.
  HWY_INLINE void fill_upper_half() {
    WOOTZ_EACH(i, kRegisters / 2) x[i + kRegisters / 2] = x[i];
  }

  const Step* step;
  char* const* ports;
  int64_t at;
  /// How many of the elements are real.
  int64_t valid;
  Register x[kRegisters];
};

using StepFunction = void (*)(const Step*, char* const*, int64_t, int64_t, Register, Register, Register,
                              Register, Register, Register, Register, Register);

/// The last call compiles to a jump, which leaves the registers where they are.
template <void (*kBody)(State&), int kEntries>
HWY_FLATTEN void step_function(const Step* step, char* const* ports, int64_t at, int64_t valid, Register x0,
                               Register x1, Register x2, Register x3, Register x4, Register x5, Register x6,
                               Register x7) {
  {
    State s{step, ports, at, valid, {x0, x1, x2, x3, x4, x5, x6, x7}};
    kBody(s);
    x0 = s.x[0], x1 = s.x[1], x2 = s.x[2], x3 = s.x[3], x4 = s.x[4], x5 = s.x[5], x6 = s.x[6], x7 = s.x[7];
  }
  step += kEntries;
  reinterpret_cast<StepFunction>(step->code)(step, ports, at, valid, x0, x1, x2, x3, x4, x5, x6, x7);
}

/// The step that runs `kBody` and takes up `kEntries` entries of the program.
template <void (*kBody)(State&), int kEntries = 1>
StepCode step_of() {
  return reinterpret_cast<StepCode>(&step_function<kBody, kEntries>);
}

/// Calls `f` with a zero of the C++ type of `lane`. complex64 is moved as 64 bits.
template <class F>
auto with_lane_type(Dtype lane, F f) {
  switch (lane) {
    case float32: return f(float{});
    case float64: return f(double{});
    case int32: return f(int32_t{});
    case uint32: return f(uint32_t{});
    case int64: return f(int64_t{});
    default: return f(uint64_t{});
  }
}

/// The larger or smaller of two values, and NaN if either is.
template <bool kLarger, class V>
HWY_INLINE V extreme(V a, V b) {
  const V plain = kLarger ? hn::Max(a, b) : hn::Min(a, b);
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::MaskedAddOr(plain, hn::IsEitherNaN(a, b), a, b);
  } else {
    return plain;
  }
}

template <Reducer kReducer, class T>
HWY_INLINE Vec<T> identity_of() {
  using Limits = std::numeric_limits<T>;
  constexpr bool kLarger = kReducer == Reducer::Max || kReducer == Reducer::ArgMax;
  if (kReducer == Reducer::Sum || kReducer == Reducer::Prod)
    return hn::Set(Tag<T>(), kReducer == Reducer::Prod ? 1 : 0);
  if (Limits::has_infinity) return hn::Set(Tag<T>(), kLarger ? -Limits::infinity() : Limits::infinity());
  return hn::Set(Tag<T>(), kLarger ? Limits::lowest() : Limits::max());
}

template <Reducer kReducer, class V>
HWY_INLINE V combined(V a, V b) {
  if constexpr (kReducer == Reducer::Sum) return hn::Add(a, b);
  if constexpr (kReducer == Reducer::Prod) return hn::Mul(a, b);
  return extreme < kReducer == Reducer::Max || kReducer == Reducer::ArgMax > (a, b);
}

/// `result`, with `scalar(a, b)` in the lanes of `redo`. For the rare values that vector code cannot take.
template <class V, class Scalar>
HWY_INLINE V redo_lanes(hn::Mask<hn::DFromV<V>> redo, V result, V a, V b, Scalar scalar) {
  const hn::DFromV<V> d;
  if (HWY_LIKELY(hn::AllFalse(d, redo))) return result;
  HWY_ALIGN hn::TFromV<V> left[hn::MaxLanes(d)], right[hn::MaxLanes(d)];
  hn::Store(a, d, left);
  hn::Store(b, d, right);
  HWY_UNROLL(1)
  for (int64_t i = 0; i < kLanes<hn::TFromV<V>>; ++i) left[i] = scalar(left[i], right[i]);
  return hn::IfThenElse(redo, hn::Load(d, left), result);
}

template <class V, class Scalar>
HWY_INLINE V by_lanes(V a, V b, Scalar scalar) {
  return redo_lanes(hn::Not(hn::MaskFalse(hn::DFromV<V>())), a, a, b, scalar);
}

/// A step whose function is too long to unroll. A unary `kFunction` ignores its second argument.
template <class T, Vec<T> (*kFunction)(Vec<T>, Vec<T>), bool kBinary>
HWY_INLINE void looped(State& s) {
  const Tag<T> d;
  HWY_ALIGN T values[kRegisters * kLanes<T>];
  WOOTZ_EACH(i, kRegisters) hn::Store(s.get<T>(i), d, values + i * kLanes<T>);
  const T* right = kBinary ? s.operand<T>() : values;
  const int64_t count = s.valid;
  HWY_UNROLL(1)
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    hn::Store(kFunction(hn::Load(d, values + i), hn::LoadU(d, right + i)), d, values + i);
  }
  WOOTZ_EACH(i, kRegisters) s.set(i, hn::Load(d, values + i * kLanes<T>));
}

template <class T, Vec<T> (*kFunction)(Vec<T>)>
HWY_INLINE void unrolled(State& s) {
  WOOTZ_EACH(i, kRegisters) s.set(i, kFunction(s.get<T>(i)));
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
