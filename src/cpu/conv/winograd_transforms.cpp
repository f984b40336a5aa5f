#include "cpu/conv/winograd_transforms.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/conv/winograd_transforms.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

using conv::WinogradTransforms;

enum class Basis : uint8_t { FromInput, FromWeight, ToOutput, ToWeight, FromOutput };

constexpr int points_in(Basis basis) {
  return basis == Basis::FromWeight ? 3 : basis == Basis::FromOutput ? 2 : 4;
}
constexpr int points_out(Basis basis) {
  return basis == Basis::ToWeight ? 3 : basis == Basis::ToOutput ? 2 : 4;
}

/// Along one axis. Only halves appear, so integers of moderate size stay exact.
template <Basis kBasis, class V>
HWY_INLINE void change_basis(const V* x, V* y, ptrdiff_t step) {
  const V half = hn::Set(hn::DFromV<V>(), 0.5);
  if constexpr (kBasis == Basis::FromInput) {
    y[0] = x[0] - x[2], y[step] = x[1] + x[2], y[2 * step] = x[2] - x[1], y[3 * step] = x[3] - x[1];
  } else if constexpr (kBasis == Basis::FromWeight) {
    const V ends = x[0] + x[2];
    y[0] = x[0], y[step] = half * (ends + x[1]), y[2 * step] = half * (ends - x[1]), y[3 * step] = x[2];
  } else if constexpr (kBasis == Basis::ToOutput) {
    y[0] = x[0] + (x[1] + x[2]), y[step] = x[3] + (x[1] - x[2]);
  } else if constexpr (kBasis == Basis::ToWeight) {
    const V middle = half * (x[1] + x[2]);
    y[0] = x[0] + middle, y[step] = half * (x[1] - x[2]), y[2 * step] = x[3] + middle;
  } else {
    y[0] = x[0], y[step] = x[0] + x[1], y[2 * step] = x[0] - x[1], y[3 * step] = x[1];
  }
}

/// One vector of channels. `probe` becomes NaN if a result for an array is not finite.
template <Basis kBasis, class To, class From, bool kWhole, class Target, class Source, class V>
HWY_INLINE void transform_vector(Target to, Source from, int64_t at, int64_t count, V& probe) {
  constexpr int kIn = points_in(kBasis), kOut = points_out(kBasis);
  V columns[kOut][kIn], result[kOut];
  HWY_UNROLL(4)
  for (int x = 0; x < kIn; ++x) {
    V column[kIn];
    HWY_UNROLL(4)
    for (int y = 0; y < kIn; ++y) {
      const From* source = reinterpret_cast<const From*>(from[y * kIn + x]) + at;
      column[y] = kWhole ? load_lanes(source) : load_lanes(source, count);
    }
    change_basis<kBasis>(column, &columns[0][x], kIn);
  }
  HWY_UNROLL(4)
  for (int y = 0; y < kOut; ++y) {
    change_basis<kBasis>(columns[y], result, 1);
    HWY_UNROLL(4)
    for (int x = 0; x < kOut; ++x) {
      V value = result[x];
      if constexpr (kOut < kIn) probe = hn::Or(probe, value * hn::Zero(LaneTag<To>()));
      if constexpr (std::same_as<To, bfloat16_t>) value = round_to_bfloat16(value);
      auto* target = reinterpret_cast<BitsOf<To>*>(to[y * kOut + x]) + at;
      kWhole ? hn::StoreU(shorten<To>(value), BitsTag<To>(), target)
             : hn::StoreN(shorten<To>(value), BitsTag<To>(), target, count);
    }
  }
}

template <Basis kBasis, class To, class From, class Target, class Source>
bool transform(Target to, Source from, int64_t count) {
  constexpr LaneTag<To> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  auto probe = hn::Zero(d);
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes)
    transform_vector<kBasis, To, From, true>(to, from, at, kLanes, probe);
  if (at < count) transform_vector<kBasis, To, From, false>(to, from, at, count - at, probe);
  return hn::AllFalse(d, hn::IsNaN(probe));
}

template <class T>
WinogradTransforms transforms_for() {
  using Sum = LaneOf<T>;
  return {transform<Basis::FromInput, Sum, T>, transform<Basis::FromWeight, Sum, Sum>,
          transform<Basis::ToOutput, T, Sum>, transform<Basis::ToWeight, Sum, Sum>,
          transform<Basis::FromOutput, Sum, T>};
}

}  // namespace

WinogradTransforms choose_winograd_transforms(Dtype dtype) {
  if (is_half(dtype)) return dtype == float16 ? transforms_for<float16_t>() : transforms_for<bfloat16_t>();
  return dtype == float64 ? transforms_for<double>() : transforms_for<float>();
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_winograd_transforms);
conv::WinogradTransforms conv::winograd_transforms(Dtype dtype) {
  return HWY_DYNAMIC_DISPATCH(choose_winograd_transforms)(dtype);
}

}  // namespace wootz::cpu
#endif
