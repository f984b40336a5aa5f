// The steps that move and convert values.

#include "core/dtype.h"
#include "cpu/indices.h"
#include "cpu/machine/step.h"
#include "cpu/pages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/machine/move_steps.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/lanes-inl.h"
#include "cpu/machine/step-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

constexpr int kHalf = kRegisters / 2;

void run(const Step* program, char* const* ports, int64_t begin, int64_t end, int64_t width) {
  const Register zero = hn::Zero(Tag<float>());
  for (int64_t at = begin; at < end; at += width) {
    reinterpret_cast<StepFunction>(program->code)(program, ports, at, HWY_MIN(width, end - at), zero, zero,
                                                  zero, zero, zero, zero, zero, zero);
  }
}

void finish(const Step*, char* const*, int64_t, int64_t, Register, Register, Register, Register, Register,
            Register, Register, Register) {}

template <class T, int kCount>
HWY_INLINE void load(State& s) {
  const T* from = s.operand<T>();
  WOOTZ_IN_ORDER(i, kCount) s.set(i, load_lanes(from + i * kLanes<LaneOf<T>>));
  if (kCount == kHalf) s.fill_upper_half();
}

HWY_INLINE void load_as_float64(State& s) {
  const float* from = s.operand<float>();
  const hn::Rebind<float, Tag<double>> half;
  WOOTZ_IN_ORDER(i, kRegisters)
    s.set(i, hn::PromoteTo(Tag<double>(), hn::LoadU(half, from + i * kLanes<double>)));
}

/// From lanes of type `Lane`.
template <class T, int kCount, bool kPastCache, class Lane = LaneOf<T>>
HWY_INLINE void store(State& s) {
  const hn::Rebind<BitsOf<T>, Tag<Lane>> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  auto* to = s.operand<BitsOf<T>>();
  const bool streams = kPastCache && kStep * sizeof(T) >= 16 && hn::IsAligned(d, to);
  const auto stored = [](Vec<Lane> lanes) HWY_ATTR {
    if constexpr (std::same_as<T, Lane>)
      return lanes;
    else
      return shorten<T>(lanes);
  };
  const auto put = [&](int i) HWY_ATTR {
    if constexpr (kPastCache && kStep * sizeof(T) >= 16) {
      if (streams) return hn::Stream(stored(s.get<Lane>(i)), d, to + i * kStep);
    }
    hn::StoreU(stored(s.get<Lane>(i)), d, to + i * kStep);
  };
  if (HWY_LIKELY(s.valid == kCount * kStep)) {
    WOOTZ_EACH(i, kCount) put(i);
    return;
  }
  const int64_t whole = s.valid / kStep;
  auto last = s.get<Lane>(0);
  WOOTZ_EACH(i, kCount - 1) {
    if (i >= whole) break;
    put(i);
    last = s.get<Lane>(i + 1);
  }
  if (s.valid % kStep != 0) hn::StoreN(stored(last), d, to + whole * kStep, s.valid % kStep);
}

template <class T, int kCount>
HWY_INLINE void prefetch(State& s) {
  const char* from = s.operand<char>();
  constexpr int kBytes = kCount * kLanes<LaneOf<T>> * sizeof(T);
  WOOTZ_EACH(i, (kBytes + kCacheLine - 1) / kCacheLine) prefetch_to_l2(from + i * kCacheLine);
}

HWY_INLINE void save(State& s) {
  float* to = s.operand<float>();
  WOOTZ_EACH(i, kRegisters) hn::Store(s.x[i], Tag<float>(), to + i * kLanes<float>);
}

template <class T>
HWY_INLINE void broadcast(State& s) {
  const auto value = widen<T>(hn::Set(BitsTag<T>(), *s.operand<BitsOf<T>>()));
  WOOTZ_EACH(i, kRegisters) s.set(i, value);
}

HWY_INLINE void broadcast_byte(State& s) {
  const auto value = hn::Set(Tag<uint8_t>(), *s.operand<uint8_t>());
  WOOTZ_EACH(i, kRegisters) s.set(i, value);
}

/// Calls `f` with a zero of the type in which `dtype` is loaded and stored.
template <class F>
StepCode with_stored_type(Dtype dtype, F f) {
  switch (dtype) {
    case bool_:
    case uint8: return f(uint8_t{});
    case int8: return f(int8_t{});
    case uint16: return f(uint16_t{});
    case int16: return f(int16_t{});
    case float16: return f(float16_t{});
    case bfloat16: return f(bfloat16_t{});
    default: return size_of(dtype) == 4 ? f(uint32_t{}) : f(uint64_t{});
  }
}

template <class T>
constexpr int kWideCount = sizeof(T) == 8 ? kRegisters : kHalf;

StepCode load_step(Dtype dtype, Lanes lanes) {
  return with_stored_type(lanes == Lanes::Bytes ? uint32 : dtype, [&]<class T>(T) {
    return lanes == Lanes::Wide ? step_of<load<T, kWideCount<T>>>() : step_of<load<T, kRegisters>>();
  });
}

StepCode prefetch_step(Dtype dtype, Lanes lanes) {
  return with_stored_type(lanes == Lanes::Bytes ? uint32 : dtype, [&]<class T>(T) {
    return lanes == Lanes::Wide ? step_of<prefetch<T, kWideCount<T>>>() : step_of<prefetch<T, kRegisters>>();
  });
}

StepCode store_step(Dtype dtype, Lanes lanes, bool past_cache) {
  if (lanes == Lanes::Bytes) {
    return past_cache ? step_of<store<uint8_t, kRegisters, true, uint8_t>>()
                      : step_of<store<uint8_t, kRegisters, false, uint8_t>>();
  }
  return with_stored_type(dtype, [&]<class T>(T) {
    if (lanes == Lanes::Wide)
      return past_cache ? step_of<store<T, kWideCount<T>, true>>()
                        : step_of<store<T, kWideCount<T>, false>>();
    return past_cache ? step_of<store<T, kRegisters, true>>() : step_of<store<T, kRegisters, false>>();
  });
}

StepCode broadcast_step(Dtype dtype, Lanes lanes) {
  if (lanes == Lanes::Bytes) return step_of<broadcast_byte>();
  return with_stored_type(dtype, []<class T>(T) { return step_of<broadcast<T>>(); });
}

/// Converts as many lanes as `v` has, but does not narrow integers. Floats saturate, and NaN becomes 0.
template <class To, class V>
HWY_INLINE auto convert_lanes(V v) {
  using From = hn::TFromV<V>;
  const hn::DFromV<V> from;
  const hn::Rebind<To, decltype(from)> to;
  if constexpr (hwy::IsFloat<From>() && !hwy::IsFloat<To>()) v = hn::IfThenZeroElse(hn::IsNaN(v), v);
  if constexpr (!hwy::IsFloat<From>() && !hwy::IsFloat<To>()) {
    return hn::BitCast(to, hn::PromoteTo(hn::RepartitionToWide<hn::Twice<decltype(from)>>(), v));
  } else if constexpr (sizeof(To) == sizeof(From)) {
    return hn::ConvertTo(to, v);
  } else if constexpr (sizeof(To) > sizeof(From)) {
    return hn::PromoteTo(to, v);
  } else {
    return hn::DemoteTo(to, v);
  }
}

template <class From, class To>
HWY_INLINE void convert(State& s) {
  if constexpr (sizeof(To) == sizeof(From)) {
    WOOTZ_EACH(i, kRegisters) s.set(i, convert_lanes<To>(s.get<From>(i)));
  } else if constexpr (sizeof(To) > sizeof(From)) {
    const hn::Half<Tag<From>> half;
    WOOTZ_EACH(done, kHalf) {
      const int i = kHalf - 1 - done;
      const Vec<From> v = s.get<From>(i);
      s.set(2 * i + 1, convert_lanes<To>(hn::UpperHalf(half, v)));
      s.set(2 * i, convert_lanes<To>(hn::LowerHalf(half, v)));
    }
  } else {
    WOOTZ_EACH(i, kHalf) {
      if constexpr (hwy::IsFloat<From>() || hwy::IsFloat<To>()) {
        s.set(i, hn::Combine(Tag<To>(), convert_lanes<To>(s.get<From>(2 * i + 1)),
                             convert_lanes<To>(s.get<From>(2 * i))));
      } else {
        s.set(i, hn::ConcatEven(Tag<uint32_t>(), s.get<uint32_t>(2 * i + 1), s.get<uint32_t>(2 * i)));
      }
    }
    s.fill_upper_half();
  }
}

/// Keeps two bits more than a float16 has, which even a subnormal float32 holds, and sets the last if any
/// other was set.
HWY_INLINE void convert_to_odd(State& s) {
  const Tag<uint64_t> d;
  const auto dropped = hn::Set(d, (uint64_t{1} << 40) - 1);
  WOOTZ_EACH(i, kRegisters) {
    const auto bits = s.get<uint64_t>(i);
    s.set(i, hn::AndNot(dropped, hn::Or(bits, hn::Add(hn::And(bits, dropped), dropped))));
  }
  convert<double, float>(s);
}

StepCode convert_step(Dtype from, Dtype to, bool to_odd) {
  if (to_odd && from == float64) return step_of<convert_to_odd>();
  return with_lane_type(from, [&]<class From>(From) {
    return with_lane_type(to, []<class To>(To) -> StepCode {
      if constexpr (sizeof(From) == sizeof(To) && hwy::IsFloat<From>() == hwy::IsFloat<To>()) {
        return nullptr;
      } else {
        return step_of<convert<From, To>>();
      }
    });
  });
}

HWY_INLINE Vec<uint32_t> float16_bits(Vec<uint32_t> v) {
  return hn::PromoteTo(Tag<uint32_t>(), shorten<float16_t>(hn::BitCast(Tag<float>(), v)));
}
HWY_INLINE Vec<uint32_t> to_low_half(Vec<uint32_t> v) { return hn::ShiftRight<16>(v); }
HWY_INLINE Vec<uint32_t> to_high_half(Vec<uint32_t> v) { return hn::ShiftLeft<16>(v); }

StepCode bitcast_step(Dtype from, Dtype to) {
  if (from == float16) return step_of<unrolled<uint32_t, float16_bits>>();
  if (from == bfloat16) return step_of<unrolled<uint32_t, to_low_half>>();
  return to == bfloat16 ? step_of<unrolled<uint32_t, to_high_half>>() : nullptr;
}

template <class T>
HWY_INLINE Vec<LaneOf<T>> narrow(Vec<LaneOf<T>> v) {
  if constexpr (std::same_as<T, bfloat16_t>) {
    return round_to_bfloat16(v);
  } else if constexpr (std::same_as<T, float16_t>) {
    return widen<T>(shorten<T>(v));
  } else if constexpr (std::is_signed_v<T>) {
    return hn::ShiftRight<32 - 8 * sizeof(T)>(hn::ShiftLeft<32 - 8 * sizeof(T)>(v));
  } else {
    return hn::And(v, hn::Set(Tag<int32_t>(), hwy::LimitsMax<T>()));
  }
}

StepCode narrow_step(Dtype dtype) {
  return with_stored_type(dtype, [&]<class T>(T) -> StepCode {
    if constexpr (sizeof(T) < 4) {
      if (dtype != bool_) return step_of<unrolled<LaneOf<T>, narrow<T>>>();
    }
    return nullptr;
  });
}

template <class T>
HWY_INLINE void test(State& s) {
  const Tag<hwy::MakeUnsigned<T>> d;
  WOOTZ_EACH(i, kRegisters) {
    s.set(i, hn::IfThenZeroElse(hn::RebindMask(d, hn::Eq(s.get<T>(i), hn::Zero(Tag<T>()))), hn::Set(d, 1)));
  }
}

StepCode test_step(Dtype lane) {
  if (size_of(lane) == 1) return step_of<test<uint8_t>>();
  return with_lane_type(lane, []<class T>(T) { return step_of<test<T>>(); });
}

template <class T, bool kYesIsScalar, bool kNoIsScalar>
HWY_INLINE void select(State& s) {
  const Tag<T> d;
  const T* yes = s.operand<T>(0);
  const T* no = s.operand<T>(1);
  const Vec<T> all_yes = hn::Set(d, *yes), all_no = hn::Set(d, *no);
  WOOTZ_IN_ORDER(i, kRegisters) {
    s.set(i, hn::IfThenElse(hn::Eq(s.get<T>(i), hn::Zero(d)),
                            kNoIsScalar ? all_no : hn::LoadU(d, no + i * kLanes<T>),
                            kYesIsScalar ? all_yes : hn::LoadU(d, yes + i * kLanes<T>)));
  }
}

StepCode select_step(Dtype lane, bool yes_is_scalar, bool no_is_scalar) {
  const auto with = [&]<class T>(T) {
    if (yes_is_scalar)
      return no_is_scalar ? step_of<select<T, true, true>, 2>() : step_of<select<T, true, false>, 2>();
    return no_is_scalar ? step_of<select<T, false, true>, 2>() : step_of<select<T, false, false>, 2>();
  };
  return size_of(lane) == 8 ? with(uint64_t{}) : size_of(lane) == 4 ? with(uint32_t{}) : with(uint8_t{});
}

template <class T>
HWY_INLINE void locate(State& s) {
  const Tag<T> d;
  const Tag<hwy::MakeUnsigned<T>> bits;
  const T size = s.step[0].stride;
  auto highest = hn::Zero(bits);
  HWY_ALIGN T given[kRegisters * kLanes<T>];
  WOOTZ_EACH(i, kRegisters) {
    Vec<T> index = s.get<T>(i);
    hn::Store(index, d, given + i * kLanes<T>);
    if constexpr (std::is_signed_v<T>)
      index = hn::MaskedAddOr(index, hn::IsNegative(index), index, hn::Set(d, size));
    highest = hn::Max(highest, hn::BitCast(bits, index));
    s.set(i, hn::Mul(index, hn::Set(d, s.step[1].stride)));
  }
  if (HWY_LIKELY(hn::AllTrue(bits, hn::Lt(highest, hn::Set(bits, size))))) return;
  // It may be only a lane that holds garbage.
  HWY_UNROLL(1)
  for (int64_t i = 0; i < s.valid; ++i)
    checked_index("take", integer_at(reinterpret_cast<const char*>(given), dtype_of<T>(), i), size);
}

StepCode locate_step(Dtype lane) {
  return with_lane_type(lane, []<class T>(T) -> StepCode {
    if constexpr (hwy::IsFloat<T>())
      return nullptr;
    else
      return step_of<locate<T>, 2>();
  });
}

/// Scalar loads are as fast as the instruction that gathers, and serve elements of every width.
template <class T, int kCount>
HWY_INLINE void pick(State& s) {
  constexpr int64_t kEach = kLanes<LaneOf<T>>;
  HWY_ALIGN int32_t offsets[kRegisters * kLanes<int32_t>];
  HWY_ALIGN T picked[kCount * kEach];
  WOOTZ_EACH(i, kRegisters) hn::Store(s.get<int32_t>(i), Tag<int32_t>(), offsets + i * kLanes<int32_t>);
  if (s.valid < kCount * kEach) hwy::ZeroBytes<sizeof picked>(picked);
  const T* from = s.operand<T>();
  HWY_UNROLL(8)
  for (int64_t i = 0; i < s.valid; ++i) picked[i] = from[offsets[i]];
  WOOTZ_EACH(i, kCount) s.set(i, load_lanes(picked + i * kEach));
  if (kCount == kHalf) s.fill_upper_half();
}

StepCode pick_step(Dtype dtype, Lanes lanes) {
  return with_stored_type(dtype, [&]<class T>(T) {
    return lanes == Lanes::Wide ? step_of<pick<T, kWideCount<T>>>() : step_of<pick<T, kRegisters>>();
  });
}

template <class T>
void count_as(void* target, int64_t pitch, int64_t start, TileStrides steps, int64_t lines, int64_t lanes) {
  const Tag<T> d;
  const auto all = [&](int64_t value) HWY_ATTR { return hn::Set(d, static_cast<T>(value)); };
  const Vec<T> along = all(steps.lane * kLanes<T>), down = all(steps.line);
  Vec<T> first = hn::MulAdd(hn::Iota(d, 0), all(steps.lane), all(start));
  // Short lines that lie end to end repeat, but for a constant, once they have filled whole vectors.
  const int64_t apart = pitch == lanes && lanes < kLanes<T> ? std::min(lines, kLanes<T>) : lines;
  T* to = static_cast<T*>(target);
  for (int64_t line = 0; line < apart; ++line, to += pitch, first = hn::Add(first, down)) {
    Vec<T> values = first;
    for (int64_t i = 0; i < lanes; i += kLanes<T>, values = hn::Add(values, along))
      hn::StoreU(values, d, to + i);
  }
  const Vec<T> later = all(apart * steps.line);
  for (int64_t i = 0; i < (lines - apart) * lanes; i += kLanes<T>)
    hn::StoreU(hn::Add(hn::LoadU(d, to + i - apart * lanes), later), d, to + i);
}

void count(void* to, int64_t pitch, Dtype dtype, int64_t start, TileStrides steps, int64_t lines,
           int64_t lanes) {
  (dtype == int64 ? count_as<uint64_t> : count_as<uint32_t>)(to, pitch, start, steps, lines, lanes);
}

}  // namespace

Machine choose_machine() {
  return {.vector_bytes = kLanes<uint8_t>,
          .run = run,
          .end = reinterpret_cast<StepCode>(&finish),
          .save = step_of<save>(),
          .restore = load_step(uint32, Lanes::Narrow),
          .load = load_step,
          .load_as_float64 = step_of<load_as_float64>(),
          .store = store_step,
          .prefetch = prefetch_step,
          .broadcast = broadcast_step,
          .convert = convert_step,
          .bitcast = bitcast_step,
          .narrow = narrow_step,
          .test = test_step,
          .select = select_step,
          .locate = locate_step,
          .pick = pick_step,
          .count = count};
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_machine);
Machine machine() { return HWY_DYNAMIC_DISPATCH(choose_machine)(); }

}  // namespace wootz::cpu
#endif
