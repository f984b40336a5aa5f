// The steps that fold the registers into a reduction.

#include <algorithm>

#include "cpu/machine/step.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/machine/fold_steps.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/machine/step-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

/// With `kComplex`, lanes of 64 bits stand for complex64.
template <Reducer kReducer, class T, bool kComplex = false>
struct Fold {
  using V = Vec<T>;
  using Position = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  static constexpr Tag<T> d{};
  static constexpr Tag<Position> dp{};
  static constexpr bool kLarger = kReducer == Reducer::Max || kReducer == Reducer::ArgMax;
  static constexpr bool kPositions = finds_position(kReducer);

  static HWY_INLINE V identity() { return identity_of<kReducer, T>(); }
  static HWY_INLINE V combine(V a, V b) {
    const Tag<std::conditional_t<kComplex, float, T>> parts;
    return hn::BitCast(d, combined<kReducer>(hn::BitCast(parts, a), hn::BitCast(parts, b)));
  }

  static HWY_INLINE V combine_registers(const V (&v)[kRegisters]) {
    const auto tree = [&](auto f) HWY_ATTR {
      return f(f(f(v[0], v[1]), f(v[2], v[3])), f(f(v[4], v[5]), f(v[6], v[7])));
    };
    if constexpr (hwy::IsFloat<T>() && kReducer >= Reducer::Min) {
      // Looking for NaN once costs a quarter of what it does at each step.
      const auto invalid = hn::Or(hn::Or(hn::IsEitherNaN(v[0], v[1]), hn::IsEitherNaN(v[2], v[3])),
                                  hn::Or(hn::IsEitherNaN(v[4], v[5]), hn::IsEitherNaN(v[6], v[7])));
      return hn::IfThenElse(invalid, hn::NaN(d),
                            tree([](V a, V b) HWY_ATTR { return kLarger ? hn::Max(a, b) : hn::Min(a, b); }));
    } else {
      return tree([](V a, V b) HWY_ATTR { return combine(a, b); });
    }
  }

  /// Every lane combined, in every lane.
  static HWY_INLINE V combine_lanes(V v) {
    if constexpr (sizeof(T) == 1) return kLarger ? hn::MaxOfLanes(d, v) : hn::MinOfLanes(d, v);
    if constexpr (kLanes<T> > 2) v = combine(v, hn::Reverse2(d, v));
    if constexpr (kLanes<T> > 4) v = combine(v, hn::Reverse4(d, v));
    if constexpr (kLanes<T> > 8) v = combine(v, hn::Reverse8(d, v));
    return combine(v, hn::Reverse(d, v));
  }

  /// Where `candidate` takes the place of `best`. The first NaN beats everything.
  static HWY_INLINE auto beats(V candidate, V best) {
    return hn::AndNot(kLarger ? hn::Le(candidate, best) : hn::Ge(candidate, best), hn::Eq(best, best));
  }

  static HWY_INLINE void along(State& s) {
    V v[kRegisters];
    WOOTZ_EACH(i, kRegisters) v[i] = s.get<T>(i);
    if (HWY_UNLIKELY(s.valid < kRegisters * kLanes<T>)) {
      const Tag<hwy::MakeSigned<T>> di;
      WOOTZ_EACH(i, kRegisters) {
        // A byte cannot count the lanes of a whole round.
        const int64_t skipped = sizeof(T) == 1 ? i * kLanes<T> : 0;
        const int64_t end = sizeof(T) == 1 ? std::clamp<int64_t>(s.valid - skipped, 0, kLanes<T>) : s.valid;
        const auto real =
            hn::Lt(hn::Iota(di, i * kLanes<T> - skipped), hn::Set(di, static_cast<hwy::MakeSigned<T>>(end)));
        v[i] = hn::IfThenElse(hn::RebindMask(d, real), v[i], identity());
      }
    }
    const V round = combine_registers(v);
    T* partial = s.operand<T>();
    if constexpr (!kPositions) {
      hn::Store(combine(hn::Load(d, partial), round), d, partial);
    } else if (HWY_UNLIKELY(!hn::AllFalse(d, beats(round, hn::Load(d, partial))))) {
      // Every lane holds the best so far, so a new best is rare, and only then is it looked for.
      const V best = combine_lanes(round);
      int64_t first = 0;
      WOOTZ_EACH(done, kRegisters) {
        const int i = kRegisters - 1 - done;
        const int64_t found = hn::FindFirstTrue(d, hn::Not(beats(best, v[i])));
        first = found < 0 ? first : i * kLanes<T> + found;
      }
      hn::Store(best, d, partial);
      *s.operand<Position>(1) = static_cast<Position>(s.at + first);
    }
  }

  template <int kCount>
  static HWY_INLINE void across(State& s) {
    T* partial = s.operand<T>();
    WOOTZ_EACH(i, kCount) {
      const V best = hn::Load(d, partial + i * kLanes<T>);
      if constexpr (kPositions) {
        const auto better = beats(s.get<T>(i), best);
        Position* position = s.operand<Position>(1) + i * kLanes<T>;
        const auto line = hn::Set(dp, static_cast<Position>(reinterpret_cast<uintptr_t>(s.ports[0])));
        hn::Store(hn::IfThenElse(better, s.get<T>(i), best), d, partial + i * kLanes<T>);
        hn::Store(hn::IfThenElse(hn::RebindMask(dp, better), line, hn::Load(dp, position)), dp, position);
      } else {
        hn::Store(combine(best, s.get<T>(i)), d, partial + i * kLanes<T>);
      }
    }
  }

  static void collapse(const void* vectors, const void* position_vectors, void* values, void* positions,
                       int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
      const V partial = hn::Load(d, static_cast<const T*>(vectors) + row * kLanes<T>);
      static_cast<T*>(values)[row] = hn::GetLane(kPositions ? partial : combine_lanes(partial));
      if (kPositions)
        static_cast<Position*>(positions)[row] =
            static_cast<const Position*>(position_vectors)[row * kLanes<Position>];
    }
  }

  /// `vector(i)` has `kWays` lanes for each of its rows. Neighbouring lanes are combined, two vectors
  /// at a time, until one vector has a lane for each row.
  template <int kWays, class VectorAt>
  static HWY_INLINE V merge(int first, const VectorAt& vector) {
    if constexpr (kWays == 1) {
      return vector(first);
    } else {
      const V low = merge<kWays / 2>(first, vector);
      const V high = merge<kWays / 2>(first + kWays / 2, vector);
      return combine(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    }
  }

  template <int kWays = 4>
  static void packed(void* elements, int64_t length, void* values, int64_t rows) {
    const T* from = static_cast<const T*>(elements);
    const auto each_group = [&](auto ways, const auto& vector) HWY_ATTR {
      for (int64_t row = 0; row < rows; row += kLanes<T>, from += kLanes<T> * length)
        hn::Store(merge<ways>(0, vector), d, static_cast<T*>(values) + row);
    };
    if constexpr (kWays < kLanes<T>) {
      if (length > kWays) return packed<2 * kWays>(elements, length, values, rows);
      const auto way = hn::And(hn::Iota(dp, 0), hn::Set(dp, kWays - 1));
      const auto row = hn::ShiftRight<hwy::CeilLog2(kWays)>(hn::Iota(dp, 0));
      const auto spread = hn::IndicesFromVec(d, hn::MulAdd(row, hn::Set(dp, length), way));
      const auto real = hn::RebindMask(d, hn::Lt(way, hn::Set(dp, length)));
      each_group(std::integral_constant<int, kWays>(), [&](int i) HWY_ATTR {
        return hn::IfThenElse(
            real, hn::TableLookupLanes(hn::LoadU(d, from + i * (kLanes<T> / kWays) * length), spread),
            identity());
      });
    } else {
      const int64_t whole = (length - 1) / kLanes<T> * kLanes<T>;
      const auto real = hn::FirstN(d, length - whole);
      each_group(std::integral_constant<int, kLanes<T>>(), [&](int i) HWY_ATTR {
        V total = hn::IfThenElse(real, hn::LoadU(d, from + i * length + whole), identity());
        for (int64_t at = 0; at < whole; at += kLanes<T>)
          total = combine(total, hn::LoadU(d, from + i * length + at));
        return total;
      });
    }
  }

  /// The lower half of the matrix joins the upper until one line is left, so no lane is idle.
  static void packed_columns(void* elements, int64_t length, void* values, int64_t rows) {
    T* upper = static_cast<T*>(elements);
    for (; length > 1; length -= length / 2) {
      const int64_t count = length / 2 * rows;
      const T* lower = upper + length * rows - count;
      const auto joined = [&](int64_t i)
                              HWY_ATTR { return combine(hn::Load(d, upper + i), hn::LoadU(d, lower + i)); };
      int64_t i = 0;
      for (; i + kLanes<T> <= count; i += kLanes<T>) hn::Store(joined(i), d, upper + i);
      hn::Store(hn::IfThenElse(hn::FirstN(d, count - i), joined(i), hn::Load(d, upper + i)), d, upper + i);
    }
    for (int64_t i = 0; i < rows; i += kLanes<T>)
      hn::Store(hn::Load(d, upper + i), d, static_cast<T*>(values) + i);
  }

  static void reset(void* values, int64_t count) {
    for (int64_t i = 0; i < count; i += kLanes<T>) hn::Store(identity(), d, static_cast<T*>(values) + i);
  }

  static FoldCode code(Lanes lanes) {
    constexpr int kEntries = kPositions ? 2 : 1;
    constexpr int kWideCount = sizeof(T) == 8 ? kRegisters : kRegisters / 2;
    FoldCode made{.along = step_of<along, kEntries>(), .collapse = collapse, .reset = reset};
    if constexpr (sizeof(T) > 1) {
      made.across = lanes == Lanes::Wide ? step_of<across<kWideCount>, kEntries>()
                                         : step_of<across<kRegisters>, kEntries>();
      if constexpr (!kPositions) made.packed = packed<>, made.packed_columns = packed_columns;
    } else if constexpr (!kPositions) {
      made.across = step_of<across<kRegisters>>();
    }
    return made;
  }
};

template <class T>
FoldCode extreme_code(Reducer reducer, Lanes lanes) {
  switch (reducer) {
    case Reducer::Min: return Fold<Reducer::Min, T>::code(lanes);
    case Reducer::Max: return Fold<Reducer::Max, T>::code(lanes);
    case Reducer::ArgMin: return Fold<Reducer::ArgMin, T>::code(lanes);
    default: return Fold<Reducer::ArgMax, T>::code(lanes);
  }
}

template <class T>
FoldCode code_for(Reducer reducer, Lanes lanes) {
  using Signless = std::conditional_t<hwy::IsFloat<T>(), T, hwy::MakeSigned<T>>;
  if (reducer == Reducer::Sum) return Fold<Reducer::Sum, Signless>::code(lanes);
  if (reducer == Reducer::Prod) return Fold<Reducer::Prod, Signless>::code(lanes);
  return extreme_code<T>(reducer, lanes);
}

}  // namespace

FoldCode choose_fold_code(Reducer reducer, Dtype lane, Lanes lanes) {
  if (lane == complex64) return Fold<Reducer::Sum, uint64_t, true>::code(lanes);
  if (size_of(lane) == 1)
    return lane == int8 ? extreme_code<int8_t>(reducer, lanes) : extreme_code<uint8_t>(reducer, lanes);
  return with_lane_type(lane, [&]<class T>(T) { return code_for<T>(reducer, lanes); });
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_fold_code);
FoldCode fold_code(Reducer reducer, Dtype lane, Lanes lanes) {
  return HWY_DYNAMIC_DISPATCH(choose_fold_code)(reducer, lane, lanes);
}

}  // namespace wootz::cpu
#endif
