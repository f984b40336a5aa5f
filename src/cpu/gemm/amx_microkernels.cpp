#include "cpu/gemm/amx_microkernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/amx_microkernels.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/gemm/decoder-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86_64 && HWY_NATIVE_DOT_BF16
namespace {

using Halves = hn::Vec<hn::ScalableTag<uint16_t>>;
constexpr int64_t kSide = Strip::kSide, kRun = Strip::kRun;
// Lines are decoded this far at a time, which is a whole number of any group.
constexpr int64_t kChunk = 128;
using Chunk = uint16_t[kChunk / kRun][kSide][kRun];
// A permutation of one vector looks up codes of this many bits.
constexpr int kMostTableBits = 5;

/// Decodes a run, either from a table of its group's values or one value at a time.
template <Code kCode, bool kByTable>
class RunDecoder {
 public:
  explicit RunDecoder(const Codes& codes) : bits_(codes.format.bits), end_(codes.end) {
    // Without a table each word has a code from each half of the run, and rounding parts them again.
    const Halves lane = hn::Iota(kHalves, 0);
    const Halves number =
        kByTable ? lane
                 : hn::OrAnd(hn::ShiftRight<1>(lane), hn::ShiftLeft<4>(lane), hn::Set(kHalves, kWidth));
    const Halves position = hn::Mul(number, hn::Set(kHalves, bits_));
    picks_ = hn::MulAdd(hn::ShiftRight<3>(position), hn::Set(kHalves, 0x0101), hn::Set(kHalves, 0x0100));
    shifts_ = hn::And(position, hn::Set(kHalves, 7));
    low_codes_ = value_of<kCode>(hn::Iota(kWords, 0), bits_);
    high_codes_ = value_of<kCode>(hn::Iota(kWords, kWidth), bits_);
  }

  /// The second half of a run has the next scale if `two_groups`.
  HWY_INLINE void start_group(const float* scale, const float* bias, bool two_groups) {
    low_scale_ = hn::Set(kFloats, scale[0]);
    high_scale_ = kByTable ? low_scale_ : hn::Set(kFloats, scale[two_groups ? 1 : 0]);
    bias_ = kCode == Code::Integer ? hn::Set(kFloats, *bias) : hn::Zero(kFloats);
    if (kByTable) table_ = scaled(low_codes_, high_codes_);
  }

  HWY_INLINE Halves decode(const uint8_t* from) const {
    const hn::Half<decltype(kBytes)> d;
    const auto bytes = HWY_LIKELY(from + kRun <= end_) ? hn::LoadU(d, from) : hn::LoadN(d, from, end_ - from);
    const auto spread =
        look_up_low_bits(kBytes, hn::ResizeBitCast(kBytes, bytes), hn::BitCast(kBytes, picks_));
    const Halves codes = hn::Shr(hn::BitCast(kHalves, spread), shifts_);
    if (kByTable) return look_up_low_bits(kHalves, table_, codes);
    const Words both = hn::BitCast(kWords, codes);
    return scaled(value_of<kCode>(both, bits_), value_of<kCode>(hn::ShiftRight<16>(both), bits_));
  }

 private:
  HWY_INLINE Halves scaled(Floats low, Floats high) const {
    return hn::BitCast(
        kHalves, hn::OrderedDemote2To(hn::ScalableTag<hwy::bfloat16_t>(), hn::MulAdd(low, low_scale_, bias_),
                                      hn::MulAdd(high, high_scale_, bias_)));
  }

  int bits_;
  const uint8_t* end_;
  /// For each half of a word, the two bytes that hold its code, and where it starts in them.
  Halves picks_, shifts_;
  Floats low_codes_, high_codes_;
  Floats low_scale_{}, high_scale_{}, bias_{};
  Halves table_{};
};

/// `kRuns` is those of a group, or 1 if a run has two groups.
template <Code kCode, bool kByTable, int64_t kRuns>
HWY_FLATTEN void multiply_strip(const Strip& strip, ReadScales read) {
  const Codes& codes = strip.first;
  const int shift = codes.group_shift();
  const int64_t lines = strip.lines, depth = strip.depth, groups = depth >> shift;
  const int64_t line_bytes = codes.format.bytes_of(depth), run_bytes = codes.format.bytes_of(kRun);
  for (const auto& [to, part] : {std::pair{strip.scales, codes.scales}, {strip.biases, codes.biases}}) {
    if (part == nullptr) continue;
    const int64_t bytes = lines * groups * codes.scale_item;
    read(to, codes.of_group(part), lines * groups);
    for (int64_t at = bytes; at < 2 * bytes; at += kCacheLine) prefetch_to_l2(codes.of_group(part) + at);
  }

  RunDecoder<kCode, kByTable> decoder(codes);
  // The next strip is one stretch of memory, which is asked for in order.
  const uint8_t* ahead = codes.bytes + lines * line_bytes;
  const auto decode = [&](Chunk& chunk, int64_t k, int64_t runs) HWY_ATTR {
    const uint8_t* bytes = codes.bytes + k / kRun * run_bytes;
    const float *scales = strip.scales + (k >> shift), *biases = strip.biases + (k >> shift);
    const int64_t step = kRuns == 1 ? kRun >> shift : 1;
    for (int64_t line = 0; line < lines; ++line, bytes += line_bytes, scales += groups, biases += groups) {
      prefetch_to_l2(ahead);
      if (!kByTable) prefetch_to_l2(ahead + kCacheLine);
      ahead += runs * run_bytes;
      HWY_UNROLL(4)
      for (int64_t run = 0; run < kChunk / kRun; ++run) {
        if (run % kRuns == 0 && run >= runs) break;
        if (run % kRuns == 0)
          decoder.start_group(scales + run / kRuns * step, biases + run / kRuns, step == 2);
        hn::Store(decoder.decode(bytes + run * run_bytes), kHalves, chunk[run][line]);
      }
    }
  };

  // A tile's load waits for stores that are under way, so decoding stays a chunk ahead.
  HWY_ALIGN Chunk chunks[2];
  const auto runs_from = [&](int64_t k) { return std::min(kChunk, depth - k) / kRun; };
  const bool wide = strip.rows > amx::kRows;
  const int64_t pitch = Strip::width_for(strip.rows) * int64_t{sizeof(float)};
  amx::Square::clear();
  for (int64_t k = 0; k < depth + kChunk; k += kChunk) {
    if (k < depth) decode(chunks[k / kChunk % 2], k, runs_from(k));
    for (int64_t run = 0; k > 0 && run < runs_from(k - kChunk); ++run) {
      amx::Square::add(chunks[1 - k / kChunk % 2][run], strip.pairs + (k - kChunk + run * kRun) / 2 * pitch,
                       pitch, true, wide);
    }
  }
  amx::Square::store(strip.sums, true, wide);
}

template <Code kCode, bool kByTable>
auto for_groups_of(int64_t size) {
  return size <= kRun       ? multiply_strip<kCode, kByTable, 1>
         : size == 2 * kRun ? multiply_strip<kCode, kByTable, 2>
                            : multiply_strip<kCode, kByTable, kChunk / kRun>;
}

}  // namespace

std::optional<StripKernel> choose_strip_kernel(const QuantizedOperand& parts) {
  if (!amx::usable()) return std::nullopt;
  const Quantization& format = parts.format;
  return StripKernel{format.code == Code::E4M3      ? multiply_strip<Code::E4M3, false, 1>
                     : format.group_size < kRun     ? multiply_strip<Code::E2M1, false, 1>
                     : format.code == Code::E2M1    ? multiply_strip<Code::E2M1, true, 1>
                     : format.bits > kMostTableBits ? for_groups_of<Code::Integer, false>(format.group_size)
                                                    : for_groups_of<Code::Integer, true>(format.group_size),
                     scale_reader(parts)};
}
#else
std::optional<StripKernel> choose_strip_kernel(const QuantizedOperand& /*parts*/) { return std::nullopt; }
#endif

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_strip_kernel);
std::optional<StripKernel> strip_kernel(const QuantizedOperand& parts) {
  return HWY_DYNAMIC_DISPATCH(choose_strip_kernel)(parts);
}

}  // namespace wootz::cpu
#endif
