// Turns codes and scales into floats, a vector at a time.

#if defined(WOOTZ_CPU_GEMM_DECODER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WOOTZ_CPU_GEMM_DECODER_INL_H
#undef WOOTZ_CPU_GEMM_DECODER_INL_H
#else
#define WOOTZ_CPU_GEMM_DECODER_INL_H
#endif

#include "cpu/gemm/codes.h"
#include "cpu/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<uint32_t> kWords;
inline constexpr hn::ScalableTag<uint16_t> kHalves;
inline constexpr hn::ScalableTag<uint8_t> kBytes;
/// One for each float.
inline constexpr hn::Half<hn::ScalableTag<uint16_t>> kNarrowHalves;
inline constexpr int kWidth = hn::MaxLanes(kFloats);
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Words = hn::Vec<hn::ScalableTag<uint32_t>>;

inline constexpr std::array<float, 16> kE2M1{0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                             -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
/// What is missing from `e4m3_in_high_bytes`.
inline constexpr float kE4M3Factor = 256;

/// Calls `visit<code, bits>()`.
template <class Visit>
auto with_format(const Quantization& format, Visit visit) {
  if (format.code == Code::E2M1) return visit.template operator()<Code::E2M1, 4>();
  if (format.code == Code::E4M3) return visit.template operator()<Code::E4M3, 8>();
  switch (format.bits) {
    case 2: return visit.template operator()<Code::Integer, 2>();
    case 3: return visit.template operator()<Code::Integer, 3>();
    case 4: return visit.template operator()<Code::Integer, 4>();
    case 5: return visit.template operator()<Code::Integer, 5>();
    case 6: return visit.template operator()<Code::Integer, 6>();
    default: return visit.template operator()<Code::Integer, 8>();
  }
}

/// Looks up the low bits of each lane, which is all that AVX-512's permutes read.
template <class D, class Indices>
HWY_INLINE hn::Vec<D> look_up_low_bits(D d, hn::Vec<D> table, Indices indices) {
#if HWY_ARCH_X86
  return hn::TableLookupLanes(table, decltype(hn::IndicesFromVec(d, indices)){indices.raw});
#else
  const auto last = hn::Set(hn::DFromV<Indices>(), hn::MaxLanes(d) - 1);
  return hn::TableLookupLanes(table, hn::IndicesFromVec(d, hn::And(indices, last)));
#endif
}

/// One step to the right makes a float16 of an E4M3, with the same subnormals.
HWY_INLINE Floats e4m3_in_high_bytes(hn::Vec<decltype(kNarrowHalves)> halves) {
  const hn::RebindToSigned<decltype(kNarrowHalves)> d;
  const auto moved = hn::BitCast(kNarrowHalves, hn::ShiftRight<1>(hn::BitCast(d, halves)));
  return widen<float16_t>(hn::And(moved, hn::Set(kNarrowHalves, 0xBF80)));
}

/// The value of the code in the low bits of each lane, whatever lies above it.
template <Code kCode>
HWY_INLINE Floats value_of(Words lanes, int bits) {
  const hn::ScalableTag<int32_t> integers;
  if constexpr (kCode == Code::Integer) {
    return hn::ConvertTo(kFloats, hn::BitCast(integers, hn::And(lanes, hn::Set(kWords, (1U << bits) - 1))));
  } else if constexpr (kCode == Code::E4M3) {
    return hn::Mul(e4m3_in_high_bytes(hn::ShiftLeft<8>(hn::TruncateTo(kNarrowHalves, lanes))),
                   hn::Set(kFloats, kE4M3Factor));
  } else {
    if (kWidth == kE2M1.size()) return look_up_low_bits(kFloats, hn::LoadU(kFloats, kE2M1.data()), lanes);
    // Bytes 2 and 3 of each magnitude.
    const auto table = hn::Dup128VecFromValues(kBytes, 0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0, 0, 0x3F, 0x3F,
                                               0x3F, 0x40, 0x40, 0x40, 0x40);
    const Words size = hn::And(lanes, hn::Set(kWords, 7));
    const Words picks =
        hn::Or3(hn::ShiftLeft<16>(size), hn::ShiftLeft<24>(size), hn::Set(kWords, 0x08000000));
    return hn::BitCast(kFloats, hn::OrAnd(hn::TableLookupBytes(table, picks), hn::ShiftLeft<28>(lanes),
                                          hn::SignBit(kWords)));
  }
}

/// Two floats that bfloat16 holds exactly, as a pair of those.
HWY_INLINE Floats paired(Floats low, Floats high) {
  return hn::Or(hn::BitCast(kFloats, hn::ShiftRight<16>(hn::BitCast(kWords, low))), high);
}

/// Converts adjacent scales or biases; it may write up to a vector more.
using ReadScales = void (*)(float* to, const char* from, int64_t count);

template <class T, ScaleCode kCode>
void read_scales(float* to, const char* from, int64_t count) {
  for (int64_t i = 0; i < count; i += kWidth) {
    const T* at = reinterpret_cast<const T*>(from) + i;
    [[maybe_unused]] const auto lanes = i + kWidth <= count ? load_lanes(at) : load_lanes(at, count - i);
    if constexpr (kCode == ScaleCode::Float) {
      hn::StoreU(lanes, kFloats, to + i);
    } else if constexpr (kCode == ScaleCode::E4M3) {
      const hn::Rebind<uint8_t, decltype(kFloats)> d;
      const auto halves =
          hn::PromoteTo(kNarrowHalves, i + kWidth <= count ? hn::LoadU(d, at) : hn::LoadN(d, at, count - i));
      hn::StoreU(hn::Mul(e4m3_in_high_bytes(hn::ShiftLeft<8>(halves)), hn::Set(kFloats, kE4M3Factor)),
                 kFloats, to + i);
    } else {
      // The smallest is a subnormal.
      const Words bits = hn::Max(hn::ShiftLeft<23>(hn::BitCast(kWords, lanes)), hn::Set(kWords, 1 << 22));
      hn::StoreU(hn::BitCast(kFloats, bits), kFloats, to + i);
    }
  }
}

inline ReadScales scale_reader(const QuantizedOperand& parts) {
  if (parts.format.scale == ScaleCode::E8M0) return read_scales<uint8_t, ScaleCode::E8M0>;
  if (parts.format.scale == ScaleCode::E4M3) return read_scales<uint8_t, ScaleCode::E4M3>;
  if (parts.scales.dtype == float16) return read_scales<float16_t, ScaleCode::Float>;
  if (parts.scales.dtype == bfloat16) return read_scales<bfloat16_t, ScaleCode::Float>;
  return read_scales<float, ScaleCode::Float>;
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
