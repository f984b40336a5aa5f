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

/// A panel's words and scales, transposed while they are small. Each lane then has one column, with its
/// own scale, and all lanes have their codes at the same bits.
struct Turned {
  Turned(const Decoder::Panel& panel, char* spare, ReadScales read) {
    const Codes& from = panel.first;
    const int64_t groups = from.groups(panel.depth), scale_pitch = panel.pitch >> from.group_shift();
    scales = reinterpret_cast<float*>(spare);
    biases = scales + groups * kColumns;
    words = reinterpret_cast<uint32_t*>(from.biases != nullptr ? biases + groups * kColumns : biases);
    if (panel.columns < kColumns) std::memset(spare, 0, panel_spare_bytes(kColumns, panel.depth));
    for (const auto& [to, part] : {std::pair{scales, from.scales}, {biases, from.biases}}) {
      if (part == nullptr) continue;
      tile_copy(from.scale_item)(words, {kColumns, 1}, from.of_group(part), {1, scale_pitch}, groups,
                                 panel.columns);
      read(to, reinterpret_cast<const char*>(words), groups * kColumns);
      for (int64_t column = kColumns; column < int64_t{2} * kColumns; ++column)
        prefetch_to_l2(from.of_group(part) + column * scale_pitch * from.scale_item);
    }
    tile_copy(4)(words, {kColumns, 1}, from.bytes, {1, from.format.bytes_of(panel.pitch) / 4},
                 from.format.bytes_of(panel.depth) / 4, panel.columns);
  }

  float *scales, *biases;
  uint32_t* words;
};

/// The fewest runs that fill whole words, from `k` on in a vector of turned columns.
template <Code kCode, int kBits>
struct Unit {
  static constexpr int kCount = kBits % 2 == 0 ? kRun : 2 * kRun, kWordCount = kCount * kBits / 32;

  HWY_INLINE Unit(const uint32_t* columns, int64_t k) {
    HWY_UNROLL(8)
    for (int i = 0; i < kWordCount; ++i)
      words[i] = hn::Load(kWords, columns + (k / kCount * kWordCount + i) * kColumns);
  }

  HWY_INLINE Floats code(int i) const {
    const int word = i * kBits / 32, bit = i * kBits % 32;
    Words lanes = bit == 0 ? words[word] : hn::ShiftRightSame(words[word], bit);
    if (bit + kBits > 32) lanes = hn::Or(lanes, hn::ShiftLeftSame(words[(word + 1) % kWordCount], 32 - bit));
    return value_of<kCode>(lanes, kBits);
  }

  Words words[kWordCount];
};

template <Code kCode, int kBits, bool kPairs>
void pack_panel(char* target, const Decoder::Panel& panel, char* spare, ReadScales read) {
  using U = Unit<kCode, kBits>;
  const Turned turned(panel, spare, read);
  const Codes from = panel.first;
  const int64_t skipped = from.first & (from.format.group_size - 1), depth = panel.depth;
  const int64_t line_bytes = from.format.bytes_of(panel.pitch);
  const uint8_t* const next = from.bytes + kColumns * line_bytes;
  auto* to = reinterpret_cast<float*>(target);
  int64_t asked = 0;
  for (int64_t k = 0; k < depth; k += U::kCount) {
    // One line ahead, since lines need not be aligned.
    for (; asked < (k + U::kCount) * kBits / 8 * kColumns / kCacheLine + kColumns; ++asked)
      prefetch_to_l2(next + asked % kColumns * line_bytes + asked / kColumns * kCacheLine);
    for (int column = 0; column < kColumns; column += kWidth) {
      const int64_t at = ((skipped + k) >> from.group_shift()) * kColumns + column;
      const Floats scale = hn::Load(kFloats, turned.scales + at);
      const Floats bias = kCode == Code::Integer ? hn::Load(kFloats, turned.biases + at) : hn::Zero(kFloats);
      const U unit(turned.words + column, k);
      float* const first = to + k / (kPairs ? 2 : 1) * kColumns + column;
      HWY_UNROLL(16)
      for (int64_t i = 0; i < U::kCount; i += 2) {
        store_two<kPairs>(first + i / (kPairs ? 2 : 1) * kColumns, hn::MulAdd(unit.code(i), scale, bias),
                          hn::MulAdd(unit.code(i + 1), scale, bias));
      }
    }
  }
}

/// `add_products<true>` with one pair from memory in every lane.
HWY_INLINE Floats add_repeated_pair(Floats a, const float& pair, Floats sum) {
#if HWY_ARCH_X86 && HWY_NATIVE_DOT_BF16
  // GCC 12 makes the broadcast an instruction of its own, which takes half as long again.
  asm("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "m"(pair));
  return sum;
#else
  return add_products<true>(a, hn::Set(kFloats, pair), sum);
#endif
}

/// Half a turned panel against one band of rows. The codes are exact in bfloat16, and making them takes
/// only units that the products leave idle. Scales and biases are applied to each group's sums.
template <Code kCode, int kBits, int kRows>
void multiply_turned(const Turned& turned, int column, const Decoder::Panel& panel, const Decoder::Rows& rows,
                     const uint8_t* ahead) {
  using U = Unit<kCode, kBits>;
  constexpr int64_t kRunPairs = kRun / 2, kUnitBytes = U::kWordCount * sizeof(Words);
  const int64_t group_size = panel.first.format.group_size;
  const float* pairs = rows.pairs;
  for (int64_t k = 0, group = 0; k < panel.depth; ++group) {
    Floats parts[kRows];
    HWY_UNROLL(16)
    for (Floats& part : parts) part = hn::Zero(kFloats);
    for (const int64_t end = k + group_size; k < end; k += U::kCount) {
      HWY_UNROLL(8)
      for (int64_t byte = 0; byte < kUnitBytes; byte += kCacheLine) prefetch_to_l2(ahead + byte);
      const U unit(turned.words + column, k);
      HWY_UNROLL(16)
      for (int i = 0; i < U::kCount / 2; ++i) {
        const Floats both = paired(unit.code(2 * i), unit.code(2 * i + 1));
        const float* of_rows = pairs + i / kRunPairs * kRunPairs * Decoder::kBand + i % kRunPairs;
        HWY_UNROLL(16)
        for (int row = 0; row < kRows; ++row)
          parts[row] = add_repeated_pair(both, of_rows[row * kRunPairs], parts[row]);
      }
      pairs += U::kCount / 2 * Decoder::kBand;
      ahead += kUnitBytes;
    }
    const Floats scale = hn::Load(kFloats, turned.scales + group * kColumns + column);
    const Floats bias = hn::Load(kFloats, turned.biases + group * kColumns + column);
    const float* const group_sums = rows.group_sums + group * Decoder::kBand;
    float* const sums = rows.sums + column;
    HWY_UNROLL(16)
    for (int64_t row = 0; row < kRows; ++row) {
      Floats sum = hn::MulAdd(parts[row], scale, hn::Load(kFloats, sums + row * kColumns));
      if (kCode == Code::Integer) sum = hn::MulAdd(bias, hn::Set(kFloats, group_sums[row]), sum);
      hn::Store(sum, kFloats, sums + row * kColumns);
    }
  }
}

template <Code kCode, int kBits>
void multiply_panel(const Decoder::Panel& whole, const Decoder::Rows& all, char* spare, ReadScales read) {
  constexpr int64_t kBand = Decoder::kBand;
  const Quantization& format = whole.first.format;
  for (int64_t k = 0; k < whole.depth; k += Decoder::kTurnedDepth) {
    const Decoder::Panel panel{whole.first.from(k), whole.pitch, whole.columns,
                               std::min(Decoder::kTurnedDepth, whole.depth - k)};
    const Turned turned(panel, spare, read);
    for (int64_t row = 0; row < all.count; row += kBand) {
      const Decoder::Rows band{all.count - row, all.pairs + (row * whole.depth + k * kBand) / 2,
                               all.group_sums + (row * whole.depth + k * kBand) / format.group_size,
                               all.sums + row * kColumns};
      const auto multiply = band.count <= 8    ? multiply_turned<kCode, kBits, 8>
                            : band.count <= 12 ? multiply_turned<kCode, kBits, 12>
                                               : multiply_turned<kCode, kBits, kBand>;
      // The next panel is one stretch of memory, which is asked for in order.
      for (int column = 0; column < panel.columns; column += kWidth)
        multiply(turned, column, panel, band,
                 whole.first.bytes + format.bytes_of(kColumns * (whole.pitch + k) + column * panel.depth));
    }
  }
}

template <class T>
Decoder packing(const QuantizedOperand& parts) {
  constexpr bool kPairs = std::same_as<T, bfloat16_t>;
  Decoder decoder{run_decoder<T, false>(parts.format.code), nullptr, nullptr, scale_reader(parts), kColumns};
  with_format(parts.format, [&]<Code kCode, int kBits>() {
    decoder.pack = pack_panel<kCode, kBits, kPairs>;
    if constexpr (kPairs) decoder.multiply = multiply_panel<kCode, kBits>;
  });
  return decoder;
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
          nullptr, nullptr, scale_reader(parts)};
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
