#include "cpu/gemm/quantized_microkernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/quantized_microkernels.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/gemm/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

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

/// Adds the biases' part to the totals of `kRows` lines with vector `v`, and stores their sums.
template <class B, bool kPairs, int kRows>
HWY_INLINE void finish_dots(const LineWork& work, const Cursor<B, kRows>& cursor,
                            const ArrangedVectors& vectors, int64_t v, Floats* totals, float* sums) {
  const int64_t groups = work.length >> work.codes.group_shift();
  for (int64_t group = 0; B::kAffine && group < groups; group += kWidth) {
    const auto inside = hn::FirstN(kFloats, std::min<int64_t>(groups - group, kWidth));
    const Floats of_groups = hn::LoadU(kFloats, vectors.group_sums + v * vectors.group_pitch + group);
    HWY_UNROLL(4)
    for (int row = 0; row < kRows; ++row) {
      const int64_t at = cursor.first_group(row) + group;
      Floats bias = hn::LoadU(kFloats, work.biases + at);
      if (kPairs)
        bias = hn::NegMulAdd(hn::LoadU(kFloats, work.scales + at), hn::Set(kFloats, B::kPairOffset), bias);
      totals[row] = hn::IfThenElse(inside, hn::MulAdd(bias, of_groups, totals[row]), totals[row]);
    }
  }
  HWY_UNROLL(4)
  for (int row = 0; row < kRows; ++row)
    sums[v * vectors.sum_pitch + row * work.apart] = hn::ReduceSum(kFloats, totals[row]);
}

/// With every sum in registers.
template <class B, bool kPairs, int kVectors>
HWY_FLATTEN void dot(const LineWork& work, const ArrangedVectors& vectors, float* sums) {
  // Each sum takes two registers.
  constexpr int kRows = std::min<int>(kStreams, HWY_REGISTERS / 4 / kVectors), kSums = kRows * kVectors;
  constexpr int kSteps = kDotSteps<B, kPairs>;
  for (int64_t turn = 0; turn < work.lines * (kStreams / kRows); ++turn) {
    const int64_t line = turn / (kStreams / kRows), first = turn % (kStreams / kRows) * kRows;
    Cursor<B, kRows> cursor(work, first, line);
    Floats totals[kSums];
    HWY_UNROLL(8)
    for (Floats& total : totals) total = hn::Zero(kFloats);
    for (const float* x = vectors.arranged; cursor.next(); x += kVectors * kSteps * kWidth) {
      Floats parts[kSums];
      HWY_UNROLL(16)
      for (int step = 0; step < kSteps; ++step) {
        HWY_UNROLL(8)
        for (int i = 0; i < kSums; ++i) {
          const Floats other = hn::Load(kFloats, x + (i / kRows * kSteps + step) * kWidth);
          if constexpr (kPairs) {
            parts[i] = add_pair_products(B::pair(cursor.codes[i % kRows], step), other,
                                         step == 0 ? hn::Zero(kFloats) : parts[i]);
          } else {
            const Floats value = B::value(cursor.codes[i % kRows], step);
            parts[i] = step == 0 ? hn::Mul(value, other) : hn::MulAdd(value, other, parts[i]);
          }
        }
      }
      HWY_UNROLL(8)
      for (int i = 0; i < kSums; ++i) totals[i] = hn::MulAdd(parts[i], cursor.scales[i % kRows], totals[i]);
    }
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v)
      finish_dots<B, kPairs>(work, cursor, vectors, v, totals + v * kRows, sums + first * work.apart + line);
  }
}

/// With the decoded pairs in registers instead, which then serve any number of vectors.
template <class B>
HWY_FLATTEN void dot_many(const LineWork& work, const ArrangedVectors& vectors, float* sums) {
  constexpr int kSteps = B::kPerHalf, kRows = std::min<int>(kStreams, HWY_REGISTERS / 2 / kSteps);
  const int64_t count = vectors.count;
  Floats totals[kMostQuantizedVectors][kRows];
  for (int64_t turn = 0; turn < work.lines * (kStreams / kRows); ++turn) {
    const int64_t line = turn / (kStreams / kRows), first = turn % (kStreams / kRows) * kRows;
    Cursor<B, kRows> cursor(work, first, line);
    std::fill_n(totals[0], count * kRows, hn::Zero(kFloats));
    for (const float* x = vectors.arranged; cursor.next();) {
      Floats pairs[kSteps * kRows];
      HWY_UNROLL(16)
      for (int i = 0; i < kSteps * kRows; ++i) pairs[i] = B::pair(cursor.codes[i % kRows], i / kRows);
      for (int64_t v = 0; v < count; ++v, x += kSteps * kWidth) {
        Floats parts[kRows];
        HWY_UNROLL(16)
        for (int i = 0; i < kSteps * kRows; ++i) {
          parts[i % kRows] = add_pair_products(pairs[i], hn::Load(kFloats, x + i / kRows * kWidth),
                                               i < kRows ? hn::Zero(kFloats) : parts[i % kRows]);
        }
        HWY_UNROLL(4)
        for (int row = 0; row < kRows; ++row)
          totals[v][row] = hn::MulAdd(parts[row], cursor.scales[row], totals[v][row]);
      }
    }
    for (int64_t v = 0; v < count; ++v)
      finish_dots<B, true>(work, cursor, vectors, v, totals[v], sums + first * work.apart + line);
  }
}

template <class B>
HWY_FLATTEN void combine(const LineWork& work, const float* weights, float* sums, float* bias_sums) {
  const int64_t groups = work.length >> work.codes.group_shift();
  for (int64_t line = 0; line < work.lines; ++line) {
    // Streams that are not apart are one, and count once.
    Floats factors[kStreams];
    HWY_UNROLL(4)
    for (int row = 0; row < kStreams; ++row)
      factors[row] = hn::Set(kFloats, row > 0 && work.apart == 0 ? 0 : weights[row * work.apart + line]);
    Cursor<B, kStreams> cursor(work, 0, line);
    for (float* at = sums; cursor.next(); at += B::kCount) {
      HWY_UNROLL(4)
      for (int row = 0; row < kStreams; ++row) cursor.scales[row] = hn::Mul(cursor.scales[row], factors[row]);
      HWY_UNROLL(16)
      for (int step = 0; step < B::kSteps; ++step) {
        Floats sum = hn::Load(kFloats, at + step * kWidth);
        HWY_UNROLL(4)
        for (int row = 0; row < kStreams; ++row)
          sum = hn::MulAdd(B::value(cursor.codes[row], step), cursor.scales[row], sum);
        hn::Store(sum, kFloats, at + step * kWidth);
      }
    }
    for (int64_t group = 0; B::kAffine && group < groups; group += kWidth) {
      Floats sum = hn::LoadU(kFloats, bias_sums + group);
      HWY_UNROLL(4)
      for (int row = 0; row < kStreams; ++row)
        sum =
            hn::MulAdd(hn::LoadU(kFloats, work.biases + cursor.first_group(row) + group), factors[row], sum);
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
  QuantizedKernels::Dot many = nullptr;
  if constexpr (kPairs) many = dot_many<B>;
  return {B::kCount,
          B::kSteps,
          kDotSteps<B, kPairs> * kWidth,
          {dot<B, kPairs, 1>, dot<B, kPairs, 2>, dot<B, kPairs, 4>},
          many,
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
