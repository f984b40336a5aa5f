#include "cpu/scan/tiles.h"

#include <limits>

#include "cpu/pages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/scan/tiles.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/machine/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

using Kind = family::Scan::Kind;

template <Kind kKind, class T>
struct Scanner {
  using V = Vec<T>;
  using Carried = std::conditional_t<hwy::IsFloat<T>(), double, T>;
  static constexpr Tag<T> d{};

  static HWY_INLINE V identity() {
    if constexpr (kKind == Kind::LogSumExp)
      return identity_of<Reducer::Max, T>();
    else
      return identity_of<static_cast<Reducer>(kKind), T>();
  }

  static HWY_NOINLINE V log_of_sum(V a, V b) { return Math<T>::logaddexp(a, b); }

  static HWY_INLINE V combine(V a, V b) {
    if constexpr (kKind == Kind::LogSumExp)
      return log_of_sum(a, b);
    else
      return combined<static_cast<Reducer>(kKind)>(a, b);
  }

  template <int kBy>
  static HWY_INLINE V shifted(V v) {
    return hn::IfThenElse(hn::FirstN(d, kBy), identity(), hn::SlideUpLanes(d, v, kBy));
  }

  template <int kBy = 1>
  static HWY_INLINE V scan_lanes(V v) {
    if constexpr (kBy >= kLanes<T>)
      return v;
    else
      return scan_lanes<2 * kBy>(combine(shifted<kBy>(v), v));
  }

  /// Calls `f` with each vector of a line, the last filled up with the identity.
  template <class F>
  static HWY_INLINE void each_vector(const ScanTile& tile, int64_t line, F f) {
    const T* from = reinterpret_cast<const T*>(tile.from) + line * tile.from_pitch;
    T* to = reinterpret_cast<T*>(tile.to) + line * tile.to_pitch;
    const int64_t lanes = tile.lanes, ahead = tile.ahead;
    int64_t i = 0;
    for (; i + kLanes<T> <= lanes; i += kLanes<T>) {
      prefetch_to_l2(reinterpret_cast<const char*>(from + i) + ahead);
      hn::Store(f(hn::LoadU(d, from + i), i), d, to + i);
    }
    if (i < lanes) hn::Store(f(hn::LoadNOr(identity(), d, from + i, lanes - i), i), d, to + i);
  }

  static void along(const ScanTile& tile, const ScanState& state) {
    const bool inclusive = tile.inclusive;
    for (int64_t line = 0; line < tile.lines; ++line) {
      const V base = hn::Set(d, reinterpret_cast<const T*>(state.base)[line]);
      V local = identity();
      each_vector(tile, line, [&](V values, int64_t) HWY_ATTR {
        const V scanned = scan_lanes(values);
        const V result = combine(base, combine(local, inclusive ? scanned : shifted<1>(scanned)));
        local = combine(local, hn::BroadcastLane<kLanes<T> - 1>(scanned));
        return result;
      });
      reinterpret_cast<T*>(state.local)[line] = hn::GetLane(local);
    }
  }

  static void across(const ScanTile& tile, const ScanState& state) {
    T* local = reinterpret_cast<T*>(state.local);
    const T* base = reinterpret_cast<const T*>(state.base);
    const bool inclusive = tile.inclusive;
    for (int64_t line = 0; line < tile.lines; ++line) {
      each_vector(tile, line, [&](V values, int64_t i) HWY_ATTR {
        const V before = hn::Load(d, local + i);
        const V after = combine(before, values);
        hn::Store(after, d, local + i);
        return combine(hn::Load(d, base + i), inclusive ? after : before);
      });
    }
  }

  static void packed(const ScanTile& tile) {
    const hn::RebindToSigned<Tag<T>> di;
    const int64_t length = tile.lanes, size = tile.lines * length, step = kLanes<T> / length * length;
    const auto places = hn::Mod(hn::Iota(di, 0), hn::Set(di, length));
    const auto at_place = [&](int64_t place)
                              HWY_ATTR { return hn::RebindMask(d, hn::Eq(places, hn::Set(di, place))); };
    const T* from = reinterpret_cast<const T*>(tile.from);
    T* to = reinterpret_cast<T*>(tile.to);
    for (int64_t i = 0; i < size; i += step) {
      const int64_t count = std::min(step, size - i);
      V sums = combine(identity(), hn::LoadN(d, from + i, count));
      for (int64_t place = 1; place < length; ++place)
        sums = hn::IfThenElse(at_place(place), combine(hn::Slide1Up(d, sums), sums), sums);
      if (!tile.inclusive) sums = hn::IfThenElse(at_place(0), identity(), hn::Slide1Up(d, sums));
      hn::StoreN(sums, d, to + i, count);
    }
  }

  static void reset(const ScanState& state, int64_t count) {
    const Tag<Carried> wide;
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      hn::Store(identity(), d, reinterpret_cast<T*>(state.local) + i);
      hn::Store(identity(), d, reinterpret_cast<T*>(state.base) + i);
    }
    for (int64_t i = 0; i < count; i += kLanes<Carried>)
      hn::Store(Scanner<kKind, Carried>::identity(), wide, reinterpret_cast<Carried*>(state.carried) + i);
  }

  static void advance(const ScanState& state, int64_t count) {
    const Tag<Carried> wide;
    const hn::Rebind<T, Tag<Carried>> narrow;
    for (int64_t i = 0; i < count; i += kLanes<Carried>) {
      T* local = reinterpret_cast<T*>(state.local) + i;
      T* base = reinterpret_cast<T*>(state.base) + i;
      Carried* carried = reinterpret_cast<Carried*>(state.carried) + i;
      if constexpr (std::same_as<T, Carried>) {
        hn::Store(combine(hn::Load(d, base), hn::Load(d, local)), d, base);
      } else {
        const auto total = Scanner<kKind, Carried>::combine(hn::Load(wide, carried),
                                                            hn::PromoteTo(wide, hn::Load(narrow, local)));
        hn::Store(total, wide, carried);
        hn::Store(hn::DemoteTo(narrow, total), narrow, base);
      }
      hn::Store(hn::ResizeBitCast(narrow, identity()), narrow, local);
    }
  }

  static constexpr ScanCode kCode{along, across, packed, reset, advance, kLanes<T>};
};

}  // namespace

ScanCode choose_scan_code(Kind kind, Dtype lane) {
  if (kind == Kind::LogSumExp)
    return lane == float32 ? Scanner<Kind::LogSumExp, float>::kCode : Scanner<Kind::LogSumExp, double>::kCode;
  return with_lane_type(lane, [&]<class T>(T) {
    using Signless = std::conditional_t<hwy::IsFloat<T>(), T, hwy::MakeSigned<T>>;
    return kind == Kind::Sum    ? Scanner<Kind::Sum, Signless>::kCode
           : kind == Kind::Prod ? Scanner<Kind::Prod, Signless>::kCode
           : kind == Kind::Min  ? Scanner<Kind::Min, T>::kCode
                                : Scanner<Kind::Max, T>::kCode;
  });
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_scan_code);
ScanCode scan_code(family::Scan::Kind kind, Dtype lane) {
  return HWY_DYNAMIC_DISPATCH(choose_scan_code)(kind, lane);
}

}  // namespace wootz::cpu
#endif
