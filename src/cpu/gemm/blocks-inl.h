// How the quantized GEMV loads and decodes its lines.

#if defined(WOOTZ_CPU_GEMM_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WOOTZ_CPU_GEMM_BLOCKS_INL_H
#undef WOOTZ_CPU_GEMM_BLOCKS_INL_H
#else
#define WOOTZ_CPU_GEMM_BLOCKS_INL_H
#endif

#include "cpu/gemm/decoder-inl.h"
#include "cpu/gemm/quantized_microkernels.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {

/// Codes as they are loaded: each half of a lane has `kPerHalf` of them in its low bits. Codes are
/// multiplied as they are, and scales and biases applied to the sums.
template <Code kCode, int kBits>
struct Block {
  static constexpr bool kAffine = kCode == Code::Integer;
  static constexpr int kPerHalf = kBits == 2 ? 8 : kBits <= 4 ? 4 : 2;
  static constexpr int kSteps = 2 * kPerHalf, kCount = kSteps * kWidth, kSize = kCount * kBits / 8;
  /// bfloat16 holds a float code exactly, given a table, and 128 more than a small integer one.
  static constexpr bool kHasPairs = HWY_NATIVE_DOT_BF16 && (kAffine ? kBits < 8 : kWidth == 16);
  static constexpr float kPairOffset = 128;
  /// A table of 16 gives either of two codes after one shift.
  static constexpr bool kByTable = kBits == 2 && kWidth == 16;

  static HWY_INLINE Words load(const uint8_t* from, const uint8_t* end) {
    const Words words =
        hn::BitCast(kWords, HWY_LIKELY(from + sizeof(Words) <= end) ? hn::LoadU(kBytes, from)
                                                                    : hn::LoadN(kBytes, from, end - from));
    return kPerHalf * kBits == 16 ? words : spread(words);
  }

  /// The lanes' codes number `step`, over `factor(step)`.
  static HWY_INLINE Floats value(Words lanes, int step) {
    if constexpr (kCode == Code::E4M3) {
      const auto halves = hn::TruncateTo(kNarrowHalves, step < kPerHalf ? lanes : hn::ShiftRight<16>(lanes));
      return e4m3_in_high_bytes(step % 2 == 0 ? hn::ShiftLeft<8>(halves) : halves);
    } else if constexpr (kByTable) {
      static constexpr float kCodes[2][16] = {{0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3},
                                              {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3}};
      return look_up_low_bits(kFloats, hn::LoadU(kFloats, kCodes[step % 2]),
                              step < 2 ? lanes : hn::ShiftRightSame(lanes, step / 2 * 4));
    } else if constexpr (kAffine) {
      const Words code = hn::And(step < kPerHalf ? lanes : hn::ShiftRight<16>(lanes),
                                 hn::Set(kWords, ((1U << kBits) - 1) << step % kPerHalf * kBits));
      return hn::ConvertTo(kFloats, hn::BitCast(hn::ScalableTag<int32_t>(), code));
    } else {
      return value_of<kCode>(step == 0 ? lanes : hn::ShiftRightSame(lanes, step * kBits), kBits);
    }
  }
  static constexpr float factor(int step) {
    return kCode == Code::E4M3    ? kE4M3Factor
           : kAffine && !kByTable ? 1.0F / (1 << step % kPerHalf * kBits)
                                  : 1;
  }

  /// Code number `step` of each half, as bfloat16.
  static HWY_INLINE Floats pair(Words lanes, int step) {
    const auto halves = hn::BitCast(kHalves, step == 0 ? lanes : hn::ShiftRightSame(lanes, step * kBits));
    if constexpr (kAffine) {
      // Written so, the instruction overwrites the shifted codes, and needs no copy of a constant.
      constexpr uint16_t kOffsetBits = std::bit_cast<uint32_t>(kPairOffset) >> 16;
      return hn::BitCast(kFloats,
                         hn::BitwiseIfThenElse(halves, hn::Set(kHalves, kOffsetBits + (1 << kBits) - 1),
                                               hn::Set(kHalves, kOffsetBits)));
    } else if constexpr (kCode == Code::E4M3) {
      // The low and the high byte of each magnitude.
      static constexpr auto kTables = [] {
        std::array<uint8_t, 256> tables{};
        for (int code = 0; code < 128; ++code) {
          const auto size = static_cast<float>(code < 8 ? 2 * code : (8 + code % 8) << code / 8) * 0x1p-10F;
          tables[code] = std::bit_cast<uint32_t>(size) >> 16,
          tables[128 + code] = std::bit_cast<uint32_t>(size) >> 24;
        }
        return tables;
      }();
      const auto bytes_from = [&](const uint8_t* table) HWY_ATTR {
        using Indices = decltype(hn::IndicesFromVec(kBytes, hn::Zero(kBytes)));
        return hn::BitCast(
            kWords, hn::TwoTablesLookupLanes(kBytes, hn::LoadU(kBytes, table), hn::LoadU(kBytes, table + 64),
                                             Indices{hn::BitCast(kBytes, lanes).raw}));
      };
      const Words low = bytes_from(kTables.data()),
                  high = hn::OrAnd(bytes_from(kTables.data() + 128), lanes, hn::Set(kWords, 0x80808080));
      return hn::BitCast(kFloats, hn::BitwiseIfThenElse(hn::Set(kWords, 0xFF00FF00),
                                                        step == 0 ? hn::ShiftLeft<8>(high) : high,
                                                        step == 0 ? low : hn::ShiftRight<8>(low)));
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

/// Walks along one line of each of `kRows` streams.
template <class B, int kRows>
class Cursor {
 public:
  HWY_INLINE Cursor(const LineWork& work, int64_t first_stream, int64_t line)
      : lane_groups_(B::groups_of_lanes(work.codes.group_shift())),
        shift_(work.codes.group_shift()),
        length_(work.length),
        stream_bytes_(work.apart * work.codes.format.bytes_of(length_)),
        scale_pitch_(work.scale_pitch),
        first_group_(first_stream * scale_pitch_ + line * (length_ >> shift_)),
        scales_(work.scales + first_group_),
        bytes_(work.codes.bytes + first_stream * stream_bytes_ + line * work.codes.format.bytes_of(length_)),
        end_(work.codes.end) {}

  /// Loads the next block, if there is one.
  HWY_INLINE bool next() {
    if (at_ >= length_) return false;
    HWY_UNROLL(4)
    for (int row = 0; row < kRows; ++row) {
      const uint8_t* from = bytes_ + row * stream_bytes_;
      prefetch_to_l2(from + kCodeBytesAhead);
      codes[row] = B::load(from, end_);
      scales[row] = hn::TableLookupLanes(hn::LoadU(kFloats, scales_ + row * scale_pitch_ + (at_ >> shift_)),
                                         lane_groups_);
    }
    // The next line's scales may be infinite.
    if (HWY_UNLIKELY(at_ + B::kCount > length_)) {
      HWY_UNROLL(4)
      for (Floats& scale : scales)
        scale = hn::IfThenElseZero(hn::FirstN(kFloats, (length_ - at_) / B::kSteps), scale);
    }
    at_ += B::kCount;
    bytes_ += B::kSize;
    return true;
  }

  /// Where a row has its elements of `LineWork::scales` and `biases`.
  int64_t first_group(int row) const { return first_group_ + row * scale_pitch_; }

  Words codes[kRows];
  /// For each lane.
  Floats scales[kRows];

 private:
  decltype(B::groups_of_lanes(0)) lane_groups_;
  int shift_;
  int64_t length_, stream_bytes_, scale_pitch_, first_group_, at_ = 0;
  const float* scales_;
  const uint8_t *bytes_, *end_;
};

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
