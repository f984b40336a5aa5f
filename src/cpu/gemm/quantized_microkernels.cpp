#include "cpu/gemm/quantized_microkernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/quantized_microkernels.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/gemm/decoder-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

/// Codes as they are loaded: each half of a lane has `kPerHalf` of them in its low bits. Codes are
/// multiplied as they are, and scales and biases applied to the sums.
template <Code kCode, int kBits>
struct Block {
  static constexpr bool kAffine = kCode == Code::Integer;
  static constexpr int kPerHalf = kCode == Code::E4M3 ? 1 : kBits == 2 ? 8 : kBits <= 4 ? 4 : 2;
  static constexpr int kSteps = 2 * kPerHalf, kCount = kSteps * kWidth, kSize = kCount * kBits / 8;
  /// bfloat16 holds a code exactly, and holds 128 more than an integer one in its mantissa.
  static constexpr bool kHasPairs = HWY_NATIVE_DOT_BF16 && kBits < 8 && (kAffine || kWidth == 16);
  static constexpr float kPairOffset = 128;

  static HWY_INLINE auto load(const uint8_t* from, const uint8_t* end) {
    if constexpr (kCode == Code::E4M3) {
      return hn::BitCast(kNarrowHalves, load_until(hn::Half<decltype(kBytes)>(), from, end));
    } else {
      const Words words = hn::BitCast(kWords, load_until(kBytes, from, end));
      return kPerHalf * kBits == 16 ? words : spread(words);
    }
  }

  /// The lanes' codes number `step`, over `factor(step)`.
  template <class Loaded>
  static HWY_INLINE Floats value(Loaded lanes, int step) {
    if constexpr (kCode == Code::E4M3) {
      return e4m3_in_high_bytes(step == 0 ? hn::ShiftLeft<8>(lanes) : lanes);
    } else if constexpr (kAffine) {
      const Words code = hn::And(step < kPerHalf ? lanes : hn::ShiftRight<16>(lanes),
                                 hn::Set(kWords, ((1U << kBits) - 1) << step % kPerHalf * kBits));
      return hn::ConvertTo(kFloats, hn::BitCast(hn::ScalableTag<int32_t>(), code));
    } else {
      return value_of<kCode>(step == 0 ? lanes : hn::ShiftRightSame(lanes, step * kBits), kBits);
    }
  }
  static constexpr float factor(int step) {
    return kCode == Code::E4M3 ? kE4M3Factor : kAffine ? 1.0F / (1 << step % kPerHalf * kBits) : 1;
  }

  /// Code number `step` of each half, as bfloat16.
  static HWY_INLINE Floats pair(Words lanes, int step) {
    const auto halves = hn::BitCast(kHalves, step == 0 ? lanes : hn::ShiftRightSame(lanes, step * kBits));
    if constexpr (kAffine) {
      return hn::BitCast(kFloats, hn::OrAnd(hn::Set(kHalves, std::bit_cast<uint32_t>(kPairOffset) >> 16),
                                            halves, hn::Set(kHalves, (1 << kBits) - 1)));
    } else {
      static constexpr auto kTable = [] {
        std::array<uint16_t, 2 * kE2M1.size()> table{};
        for (size_t i = 0; i < table.size(); ++i)
          table[i] = std::bit_cast<uint32_t>(kE2M1[i % kE2M1.size()]) >> 16;
        return table;
      }();
      return hn::BitCast(kFloats, look_up_low_bits(kHalves, hn::LoadU(kHalves, kTable.data()), halves));
    }
  }

  /// For each lane, its group among those from the block's first on.
  static HWY_INLINE auto groups_of_lanes(int group_shift) {
    return hn::IndicesFromVec(
        kFloats, hn::ShiftRightSame(hn::Mul(hn::Iota(kWords, 0), hn::Set(kWords, kSteps)), group_shift));
  }

 private:
  /// Bytes move only within 16, so each 16 first get the words that they need.
  static HWY_INLINE Words spread(Words words) {
    struct Moves {
      uint32_t words[kWidth];
      uint8_t bytes[4 * kWidth];
      uint16_t shifts[2 * kWidth];
    };
    static constexpr Moves kMoves = [] {
      Moves moves{};
      for (int half = 0; half < 2 * kWidth; ++half) {
        const int bit = half * kPerHalf * kBits, first_word = half / 8 * kPerHalf * kBits / 4;
        moves.words[half / 2] = first_word + half / 2 % 4;
        moves.bytes[2 * half] = bit / 8 - 4 * first_word;
        moves.bytes[2 * half + 1] = moves.bytes[2 * half] + 1;
        moves.shifts[half] = bit % 8;
      }
      return moves;
    }();
    if constexpr (kWidth > 4) words = hn::TableLookupLanes(words, hn::SetTableIndices(kWords, kMoves.words));
    const auto halves = hn::BitCast(kHalves, hn::TableLookupBytes(words, hn::LoadU(kBytes, kMoves.bytes)));
    return hn::BitCast(kWords, hn::Shr(halves, hn::LoadU(kHalves, kMoves.shifts)));
  }
};

template <class B, bool kPairs>
constexpr int kDotSteps = kPairs ? B::kPerHalf : B::kSteps;

template <class B, bool kPairs>
void arrange(float* to, int64_t to_pitch, const float* planes, int64_t blocks) {
  for (int64_t block = 0; block < blocks; ++block) {
    const auto plane = [&](int step)
                           HWY_ATTR { return hn::Load(kFloats, planes + (step * blocks + block) * kWidth); };
    HWY_UNROLL(16)
    for (int step = 0; step < kDotSteps<B, kPairs>; ++step) {
      const Floats low = hn::BitCast(kFloats, hn::ShiftRight<16>(hn::BitCast(kWords, plane(step))));
      hn::Store(kPairs ? hn::Or(low, plane(step + B::kPerHalf))
                       : hn::Mul(plane(step), hn::Set(kFloats, B::factor(step))),
                kFloats, to + block * to_pitch + step * kWidth);
    }
  }
}

void sum_groups(float* to, const float* vector, int64_t groups, int64_t group_size) {
  for (int64_t group = 0; group < groups; ++group, vector += group_size) {
    Floats sum = hn::Load(kFloats, vector);
    for (int64_t i = kWidth; i < group_size; i += kWidth) sum = hn::Add(sum, hn::Load(kFloats, vector + i));
    to[group] = hn::ReduceSum(kFloats, sum);
  }
}

template <class B, bool kPairs, int kVectors>
HWY_FLATTEN void dot(const LineWork& work, const float* vectors, const float* group_sums, int64_t group_pitch,
                     float* sums, int64_t sum_pitch) {
  // Each sum takes two registers.
  constexpr int kRows = std::min<int>(kStreams, HWY_REGISTERS / 4 / kVectors), kSums = kRows * kVectors;
  constexpr int kSteps = kDotSteps<B, kPairs>;
  const int shift = work.codes.group_shift();
  const auto lane_groups = B::groups_of_lanes(shift);
  const int64_t length = work.length, groups = length >> shift, scale_pitch = work.scale_pitch;
  const int64_t line_bytes = work.codes.format.bytes_of(length), stream_bytes = work.apart * line_bytes;
  const uint8_t* const end = work.codes.end;
  const auto in_last_block = hn::FirstN(kFloats, length % B::kCount / B::kSteps);

  for (int64_t turn = 0; turn < work.lines * (kStreams / kRows); ++turn) {
    const int64_t line = turn / (kStreams / kRows), first = turn % (kStreams / kRows) * kRows;
    const uint8_t* bytes = work.codes.bytes + first * stream_bytes + line * line_bytes;
    const int64_t first_group = first * scale_pitch + line * groups;
    const float* x = vectors;
    Floats totals[kSums];
    HWY_UNROLL(8)
    for (Floats& total : totals) total = hn::Zero(kFloats);

    for (int64_t k = 0; k < length; k += B::kCount, bytes += B::kSize, x += kVectors * kSteps * kWidth) {
      decltype(B::load(bytes, end)) lanes[kRows];
      HWY_UNROLL(4)
      for (int row = 0; row < kRows; ++row) {
        prefetch_to_l2(bytes + row * stream_bytes + kCodeBytesAhead);
        lanes[row] = B::load(bytes + row * stream_bytes, end);
      }
      Floats parts[kSums];
      HWY_UNROLL(16)
      for (int step = 0; step < kSteps; ++step) {
        HWY_UNROLL(8)
        for (int i = 0; i < kSums; ++i) {
          const Floats other = hn::Load(kFloats, x + (i / kRows * kSteps + step) * kWidth);
          if constexpr (kPairs) {
            parts[i] = add_pair_products(B::pair(lanes[i % kRows], step), other,
                                         step == 0 ? hn::Zero(kFloats) : parts[i]);
          } else {
            const Floats value = B::value(lanes[i % kRows], step);
            parts[i] = step == 0 ? hn::Mul(value, other) : hn::MulAdd(value, other, parts[i]);
          }
        }
      }
      HWY_UNROLL(4)
      for (int row = 0; row < kRows; ++row) {
        Floats scale = hn::TableLookupLanes(
            hn::LoadU(kFloats, work.scales + first_group + row * scale_pitch + (k >> shift)), lane_groups);
        // The next line's scales may be infinite.
        if (HWY_UNLIKELY(k + B::kCount > length)) scale = hn::IfThenElseZero(in_last_block, scale);
        HWY_UNROLL(4)
        for (int i = row; i < kSums; i += kRows) totals[i] = hn::MulAdd(parts[i], scale, totals[i]);
      }
    }

    for (int64_t group = 0; B::kAffine && group < groups; group += kWidth) {
      const auto inside = hn::FirstN(kFloats, std::min<int64_t>(groups - group, kWidth));
      HWY_UNROLL(8)
      for (int i = 0; i < kSums; ++i) {
        const int64_t at = first_group + i % kRows * scale_pitch + group;
        Floats bias = hn::LoadU(kFloats, work.biases + at);
        if (kPairs)
          bias = hn::NegMulAdd(hn::LoadU(kFloats, work.scales + at), hn::Set(kFloats, B::kPairOffset), bias);
        const Floats of_groups = hn::LoadU(kFloats, group_sums + i / kRows * group_pitch + group);
        totals[i] = hn::IfThenElse(inside, hn::MulAdd(bias, of_groups, totals[i]), totals[i]);
      }
    }
    HWY_UNROLL(8)
    for (int i = 0; i < kSums; ++i)
      sums[i / kRows * sum_pitch + (first + i % kRows) * work.apart + line] =
          hn::ReduceSum(kFloats, totals[i]);
  }
}

template <class B>
HWY_FLATTEN void combine(const LineWork& work, const float* weights, float* sums, float* bias_sums) {
  const int shift = work.codes.group_shift();
  const auto lane_groups = B::groups_of_lanes(shift);
  const int64_t length = work.length, groups = length >> shift, scale_pitch = work.scale_pitch;
  const int64_t line_bytes = work.codes.format.bytes_of(length), stream_bytes = work.apart * line_bytes;
  const uint8_t* const end = work.codes.end;
  for (int64_t line = 0; line < work.lines; ++line) {
    // Streams that are not apart are one, and count once.
    Floats factors[kStreams];
    HWY_UNROLL(4)
    for (int row = 0; row < kStreams; ++row)
      factors[row] = hn::Set(kFloats, row > 0 && work.apart == 0 ? 0 : weights[row * work.apart + line]);
    const uint8_t* bytes = work.codes.bytes + line * line_bytes;
    const float* const scales = work.scales + line * groups;
    for (int64_t column = 0; column < length; column += B::kCount, bytes += B::kSize) {
      decltype(B::load(bytes, end)) lanes[kStreams];
      Floats scaled[kStreams];
      HWY_UNROLL(4)
      for (int row = 0; row < kStreams; ++row) {
        prefetch_to_l2(bytes + row * stream_bytes + kCodeBytesAhead);
        lanes[row] = B::load(bytes + row * stream_bytes, end);
        const Floats of_groups = hn::LoadU(kFloats, scales + row * scale_pitch + (column >> shift));
        scaled[row] = hn::Mul(hn::TableLookupLanes(of_groups, lane_groups), factors[row]);
      }
      HWY_UNROLL(16)
      for (int step = 0; step < B::kSteps; ++step) {
        Floats sum = hn::Load(kFloats, sums + column + step * kWidth);
        HWY_UNROLL(4)
        for (int row = 0; row < kStreams; ++row)
          sum = hn::MulAdd(B::value(lanes[row], step), scaled[row], sum);
        hn::Store(sum, kFloats, sums + column + step * kWidth);
      }
    }
    for (int64_t group = 0; B::kAffine && group < groups; group += kWidth) {
      Floats sum = hn::LoadU(kFloats, bias_sums + group);
      HWY_UNROLL(4)
      for (int row = 0; row < kStreams; ++row)
        sum = hn::MulAdd(hn::LoadU(kFloats, work.biases + row * scale_pitch + line * groups + group),
                         factors[row], sum);
      hn::StoreU(sum, kFloats, bias_sums + group);
    }
  }
}

template <class B>
void finish_combination(float* planes, const float* sums, const float* bias_sums, int64_t blocks,
                        int group_shift) {
  const auto lane_groups = B::groups_of_lanes(group_shift);
  for (int64_t block = 0; block < blocks; ++block) {
    const Floats bias =
        hn::TableLookupLanes(hn::LoadU(kFloats, bias_sums + (block * B::kCount >> group_shift)), lane_groups);
    HWY_UNROLL(16)
    for (int step = 0; step < B::kSteps; ++step, sums += kWidth) {
      hn::Store(hn::MulAdd(hn::Load(kFloats, sums), hn::Set(kFloats, B::factor(step)), bias), kFloats,
                planes + (step * blocks + block) * kWidth);
    }
  }
}

template <class B, bool kPairs>
QuantizedKernels kernels_of(ReadScales read) {
  return {B::kCount,
          B::kSteps,
          kDotSteps<B, kPairs> * kWidth,
          {dot<B, kPairs, 1>, dot<B, kPairs, 2>, dot<B, kPairs, 4>},
          arrange<B, kPairs>,
          sum_groups,
          combine<B>,
          finish_combination<B>,
          read};
}

}  // namespace

QuantizedKernels choose_quantized_kernels(const QuantizedOperand& parts, Dtype dtype) {
  return with_format(parts.format, [&]<Code kCode, int kBits>() {
    using B = Block<kCode, kBits>;
    if constexpr (B::kHasPairs) {
      if (dtype == bfloat16) return kernels_of<B, true>(scale_reader(parts));
    }
    return kernels_of<B, false>(scale_reader(parts));
  });
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_quantized_kernels);
QuantizedKernels quantized_kernels(const QuantizedOperand& parts, Dtype dtype) {
  return HWY_DYNAMIC_DISPATCH(choose_quantized_kernels)(parts, dtype);
}

}  // namespace wootz::cpu
#endif
