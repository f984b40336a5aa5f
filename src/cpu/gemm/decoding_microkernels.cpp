#include "cpu/gemm/decoding_microkernels.h"

#include <cstring>

#include "core/util.h"
#include "cpu/copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/decoding_microkernels.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/gemm/decoder-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

// So many codes end on a byte, fit 16 bytes, and lie in one group.
constexpr int kRun = 16;

template <class T>
HWY_INLINE Floats rounded(Floats value) {
  if constexpr (std::same_as<T, bfloat16_t>) return round_to_bfloat16(value);
  return widen<T>(shorten<T>(value));
}

template <Code kCode, class T, bool kExact>
HWY_INLINE void store_scaled(T* to, Floats code, const float* scale, const float* bias) {
  Floats value = hn::Mul(code, hn::Set(kFloats, *scale));
  if constexpr (kCode == Code::Integer) {
    value = kExact ? hn::Add(rounded<T>(value), hn::Set(kFloats, *bias))
                   : hn::MulAdd(code, hn::Set(kFloats, *scale), hn::Set(kFloats, *bias));
  }
  if constexpr (std::same_as<T, bfloat16_t> && !kExact) {
    const hn::Rebind<hwy::bfloat16_t, decltype(kFloats)> d;
    hn::StoreU(hn::DemoteTo(d, value), d, reinterpret_cast<hwy::bfloat16_t*>(to));
  } else {
    hn::StoreU(shorten<T>(std::same_as<T, bfloat16_t> ? rounded<T>(value) : value), BitsTag<T>(),
               reinterpret_cast<BitsOf<T>*>(to));
  }
}

template <Code kCode, class T, bool kExact>
void decode_run(char* target, const Codes& from, int64_t count, ReadScales read) {
  constexpr int64_t kAtOnce = 2048;
  const int bits = from.format.bits, shift = from.group_shift();
  // For each lane, the two bytes that hold its code and where it starts in them.
  Words picks[kRun / kWidth], shifts[kRun / kWidth];
  for (int i = 0; i < kRun / kWidth; ++i) {
    const Words position = hn::Mul(hn::Iota(kWords, i * kWidth), hn::Set(kWords, bits));
    const Words byte = hn::ShiftRight<3>(position);
    picks[i] =
        hn::Or(byte, hn::ShiftLeft<8>(hn::And(hn::Add(byte, hn::Set(kWords, 1)), hn::Set(kWords, 15))));
    shifts[i] = hn::And(position, hn::Set(kWords, 7));
  }
  auto* to = reinterpret_cast<T*>(target);
  float scales[kAtOnce / kRun + 2 * kWidth], biases[kAtOnce / kRun + 2 * kWidth];
  uint8_t last[kRun] = {};
  for (int64_t done = 0; done < count; done += kAtOnce) {
    const Codes part = from.from(done);
    const int64_t some = std::min(kAtOnce, count - done);
    read(scales, part.of_group(part.scales), part.groups(some));
    if constexpr (kCode == Code::Integer) read(biases, part.of_group(part.biases), part.groups(some));
    const int64_t skipped = part.first & (part.format.group_size - 1);
    const uint8_t* bytes = part.bytes;
    for (int64_t at = 0; at < some; at += kRun, bytes += 2 * bits) {
      const bool near_end = bytes + kRun > part.end;
      if (HWY_UNLIKELY(near_end)) std::memcpy(last, bytes, 2 * bits);
      const auto run = hn::LoadDup128(kBytes, near_end ? last : bytes);
      const int64_t group = (skipped + at) >> shift;
      HWY_UNROLL(4)
      for (int i = 0; i < kRun / kWidth; ++i) {
        const Floats code = value_of<kCode>(hn::Shr(hn::TableLookupBytes(run, picks[i]), shifts[i]), bits);
        store_scaled<kCode, T, kExact>(to + done + at + i * kWidth, code, scales + group, biases + group);
      }
    }
  }
}

template <class T, bool kExact>
auto run_decoder(Code code) {
  return code == Code::Integer ? decode_run<Code::Integer, T, kExact>
         : code == Code::E2M1  ? decode_run<Code::E2M1, T, kExact>
                               : decode_run<Code::E4M3, T, kExact>;
}

constexpr int kColumns = 2 * kWidth;

/// Stores the values at two neighbouring k of half a panel's columns.
template <bool kPairs>
HWY_INLINE void store_two(float* to, Floats even, Floats odd) {
  if constexpr (kPairs) {
    static constexpr auto kOrder = [] {
      std::array<uint16_t, kColumns> order{};
      for (int i = 0; i < kColumns; ++i) order[i] = static_cast<uint16_t>(i / 2 + i % 2 * kWidth);
      return order;
    }();
    const auto both = hn::OrderedDemote2To(hn::ScalableTag<hwy::bfloat16_t>(), even, odd);
    hn::Store(hn::TableLookupLanes(hn::BitCast(kHalves, both), hn::SetTableIndices(kHalves, kOrder.data())),
              kHalves, reinterpret_cast<uint16_t*>(to));
  } else {
    hn::Store(even, kFloats, to);
    hn::Store(odd, kFloats, to + kColumns);
  }
}

/// Transposes the words while they are small. Each lane then has one column, with its own scale, and
/// all lanes have their codes at the same bits.
template <Code kCode, int kBits, bool kPairs>
void pack_panel(char* target, const Decoder::Panel& panel, char* spare, ReadScales read) {
  constexpr int kUnit = kBits % 2 == 0 ? kRun : 2 * kRun, kUnitWords = kUnit * kBits / 32;
  const Codes from = panel.first;
  const int shift = from.group_shift();
  const int64_t groups = from.groups(panel.depth), line_bytes = from.format.bytes_of(panel.pitch);
  auto* const scales = reinterpret_cast<float*>(spare);
  float* const biases = scales + groups * kColumns;
  auto* const words =
      reinterpret_cast<uint32_t*>(from.biases != nullptr ? biases + groups * kColumns : biases);
  if (panel.columns < kColumns) std::memset(spare, 0, panel_spare_bytes(kColumns, panel.depth));

  const int64_t scale_pitch = panel.pitch >> shift;
  for (const auto& [to, part] : {std::pair{scales, from.scales}, {biases, from.biases}}) {
    if (part == nullptr) continue;
    tile_copy(from.scale_item)(words, {kColumns, 1}, from.of_group(part), {1, scale_pitch}, groups,
                               panel.columns);
    read(to, reinterpret_cast<const char*>(words), groups * kColumns);
    for (int64_t column = kColumns; column < 2 * kColumns; ++column)
      prefetch_to_l2(from.of_group(part) + column * scale_pitch * from.scale_item);
  }
  tile_copy(4)(words, {kColumns, 1}, from.bytes, {1, line_bytes / 4}, panel.depth * kBits / 32,
               panel.columns);

  auto* to = reinterpret_cast<float*>(target);
  const int64_t skipped = from.first & (from.format.group_size - 1), depth = panel.depth;
  const uint8_t* const next = from.bytes + kColumns * line_bytes;
  int64_t asked = 0;
  for (int64_t k = 0; k < depth; k += kUnit) {
    // One line ahead, since lines need not be aligned.
    for (; asked < (k + kUnit) * kBits / 8 * kColumns / kCacheLine + kColumns; ++asked)
      prefetch_to_l2(next + asked % kColumns * line_bytes + asked / kColumns * kCacheLine);
    for (int column = 0; column < kColumns; column += kWidth) {
      const int64_t at = ((skipped + k) >> shift) * kColumns + column;
      const Floats scale = hn::Load(kFloats, scales + at);
      const Floats bias = kCode == Code::Integer ? hn::Load(kFloats, biases + at) : hn::Zero(kFloats);
      Words unit[kUnitWords + 1];
      HWY_UNROLL(8)
      for (int i = 0; i < kUnitWords; ++i)
        unit[i] = hn::Load(kWords, words + (k * kBits / 32 + i) * kColumns + column);
      const auto value = [&](int i) HWY_ATTR {
        const int word = i * kBits / 32, bit = i * kBits % 32;
        Words lanes = hn::ShiftRightSame(unit[word], bit);
        if (bit + kBits > 32) lanes = hn::Or(lanes, hn::ShiftLeftSame(unit[word + 1], 32 - bit));
        return hn::MulAdd(value_of<kCode>(lanes, kBits), scale, bias);
      };
      HWY_UNROLL(16)
      for (int i = 0; i < kUnit; i += 2)
        store_two<kPairs>(to + (k + i) / (kPairs ? 2 : 1) * kColumns + column, value(i), value(i + 1));
    }
  }
}

template <class T>
Decoder packing(const QuantizedOperand& parts) {
  const auto panel = with_format(parts.format, []<Code kCode, int kBits>() {
    return &pack_panel<kCode, kBits, std::same_as<T, bfloat16_t>>;
  });
  return {run_decoder<T, false>(parts.format.code), panel, scale_reader(parts)};
}

}  // namespace

Decoder choose_packing_decoder(const QuantizedOperand& parts, [[maybe_unused]] bool pairs) {
#if HWY_NATIVE_DOT_BF16
  if (pairs) return packing<bfloat16_t>(parts);
#endif
  return packing<float>(parts);
}

Decoder choose_exact_decoder(const QuantizedOperand& parts, Dtype dtype) {
  const Code code = parts.format.code;
  return {dtype == float16    ? run_decoder<float16_t, true>(code)
          : dtype == bfloat16 ? run_decoder<bfloat16_t, true>(code)
                              : run_decoder<float, true>(code),
          nullptr, scale_reader(parts)};
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_packing_decoder);
Decoder packing_decoder(const QuantizedOperand& parts, bool pairs) {
  return HWY_DYNAMIC_DISPATCH(choose_packing_decoder)(parts, pairs);
}

HWY_EXPORT(choose_exact_decoder);
Decoder exact_decoder(const QuantizedOperand& parts, Dtype dtype) {
  return HWY_DYNAMIC_DISPATCH(choose_exact_decoder)(parts, dtype);
}

}  // namespace wootz::cpu
#endif
