// Loads and stores that convert between a dtype's storage and the lanes that it is computed in.

#if defined(WOOTZ_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WOOTZ_CPU_LANES_INL_H
#undef WOOTZ_CPU_LANES_INL_H
#else
#define WOOTZ_CPU_LANES_INL_H
#endif

#include <hwy/highway.h>

#include "wootz/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class T>
inline constexpr bool kIsHalf = std::same_as<T, float16_t> || std::same_as<T, bfloat16_t>;

/// The lane type for elements stored as `T`.
template <class T>
using LaneOf = std::conditional_t<kIsHalf<T>, float, std::conditional_t<(sizeof(T) < 4), int32_t, T>>;
/// The type that Highway moves elements stored as `T` in.
template <class T>
using BitsOf = std::conditional_t<kIsHalf<T>, uint16_t, T>;
template <class T>
using LaneTag = hn::ScalableTag<LaneOf<T>>;
template <class T>
using BitsTag = hn::Rebind<BitsOf<T>, LaneTag<T>>;

template <class T>
HWY_INLINE hn::Vec<LaneTag<T>> widen(hn::Vec<BitsTag<T>> bits) {
  const LaneTag<T> d;
  if constexpr (std::same_as<T, float16_t>) {
    const auto value = hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, LaneTag<T>>(), bits));
#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2
    // Highway's emulation reads the top exponent as an ordinary one.
    const auto top = hn::Ge(hn::Abs(value), hn::Set(d, 0x1p16F));
    return hn::IfThenElse(top, hn::Or(value, hn::Inf(d)), value);
#else
    return value;
#endif
  } else if constexpr (std::same_as<T, bfloat16_t>) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::ScalableTag<uint32_t>(), bits)));
  } else if constexpr (sizeof(T) < 4) {
    return hn::PromoteTo(d, bits);
  } else {
    return bits;
  }
}

/// Rounds to the nearest bfloat16, ties to even. The instruction for this would flush subnormals.
HWY_INLINE hn::Vec<hn::ScalableTag<float>> round_to_bfloat16(hn::Vec<hn::ScalableTag<float>> value) {
  const hn::ScalableTag<uint32_t> du;
  const hn::ScalableTag<float> d;
  const auto bits = hn::BitCast(du, value);
  const auto nudged =
      hn::Add(hn::Add(bits, hn::Set(du, 0x7FFF)), hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1)));
  return hn::And(hn::IfThenElse(hn::IsNaN(value), hn::NaN(d), hn::BitCast(d, nudged)),
                 hn::BitCast(d, hn::Set(du, 0xFFFF0000)));
}

/// Rounds to float16; for the other types, keeps the bits that fit.
template <class T>
HWY_INLINE hn::Vec<BitsTag<T>> shorten(hn::Vec<LaneTag<T>> value) {
  const BitsTag<T> d;
  const hn::ScalableTag<uint32_t> du;
  if constexpr (std::same_as<T, float16_t>) {
    return hn::BitCast(d, hn::DemoteTo(hn::Rebind<hwy::float16_t, LaneTag<T>>(), value));
  } else if constexpr (std::same_as<T, bfloat16_t>) {
    return hn::TruncateTo(d, hn::ShiftRight<16>(hn::BitCast(du, value)));
  } else if constexpr (sizeof(T) < 4) {
    return hn::BitCast(d, hn::TruncateTo(hn::RebindToUnsigned<BitsTag<T>>(), hn::BitCast(du, value)));
  } else {
    return value;
  }
}

template <class T>
HWY_INLINE hn::Vec<LaneTag<T>> load_lanes(const T* from) {
  return widen<T>(hn::LoadU(BitsTag<T>(), reinterpret_cast<const BitsOf<T>*>(from)));
}

/// Reads at most `count` elements; the other lanes are zero.
template <class T>
HWY_INLINE hn::Vec<LaneTag<T>> load_lanes(const T* from, int64_t count) {
  return widen<T>(hn::LoadN(BitsTag<T>(), reinterpret_cast<const BitsOf<T>*>(from), count));
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
