#include "cpu/gemm/quantized_microkernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/quantized_microkernels.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/gemm/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

// With `kTerms`, codes meet the vectors as pairs of bfloat16: a bfloat16 is one such term, and a float16
// is exactly the sum of two. Without, both are floats.
template <class B, int kTerms>
constexpr int kDotSteps = kTerms > 0 ? kTerms* B::kPerHalf : B::kSteps;

template <class B, int kTerms>
void arrange(float* to, int64_t to_pitch, const float* vector, int64_t blocks) {
  constexpr int kHalf = B::kPerHalf;
  for (int64_t block = 0; block < blocks; ++block, to += to_pitch, vector += B::kCount) {
    // Each round halves the distance between the values of one step.
    Floats steps[2][B::kSteps];
    HWY_UNROLL(16)
    for (int64_t i = 0; i < B::kSteps; ++i) steps[0][i] = hn::Load(kFloats, vector + i * kWidth);
    constexpr int kRounds = std::countr_zero(unsigned{B::kSteps});
    HWY_UNROLL(64)
    for (int i = 0; i < kRounds * B::kSteps; ++i) {
      const Floats* from = steps[i / B::kSteps % 2] + 2 * (i % kHalf);
      steps[1 - i / B::kSteps % 2][i % B::kSteps] = i % B::kSteps < kHalf
                                                        ? hn::ConcatEven(kFloats, from[1], from[0])
                                                        : hn::ConcatOdd(kFloats, from[1], from[0]);
    }
    const auto term = [&](int step, bool second) HWY_ATTR {
      const Floats value = steps[kRounds % 2][step];
      const Floats first = hn::And(value, hn::BitCast(kFloats, hn::Set(kWords, 0xFFFF0000)));
      return second ? hn::Sub(value, first) : first;
    };
    HWY_UNROLL(16)
    for (int i = 0; i < kDotSteps<B, kTerms>; ++i) {
      hn::Store(kTerms > 0 ? paired(term(i % kHalf, i >= kHalf), term(i % kHalf + kHalf, i >= kHalf))
                           : hn::Mul(steps[kRounds % 2][i], hn::Set(kFloats, B::factor(i))),
                kFloats, to + int64_t{i} * kWidth);
    }
  }
}

void sum_groups(float* to, int64_t to_pitch, const float* vector, int64_t groups, int64_t group_size) {
  for (int64_t group = 0; group < groups; ++group, vector += group_size) {
    Floats sum = hn::Load(kFloats, vector);
    for (int64_t i = kWidth; i < group_size; i += kWidth) sum = hn::Add(sum, hn::Load(kFloats, vector + i));
    to[group * to_pitch] = hn::ReduceSum(kFloats, sum);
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

template <class B, int kTerms, int kVectors>
HWY_FLATTEN void dot(const LineWork& work, const ArrangedVectors& vectors, float* sums) {
  // Each sum takes two registers.
  constexpr int kRows = std::min<int>(kStreams, HWY_REGISTERS / 4 / kVectors), kSums = kRows * kVectors;
  constexpr int kSteps = kDotSteps<B, kTerms>;
  for (int64_t turn = 0; turn < work.lines * (kStreams / kRows); ++turn) {
    const int64_t line = turn / (kStreams / kRows), first = turn % (kStreams / kRows) * kRows;
    Cursor<B, kRows> cursor(work, first, line);
    Floats totals[kSums];
    HWY_UNROLL(8)
    for (Floats& total : totals) total = hn::Zero(kFloats);
    for (const float* x = vectors.arranged; cursor.next(); x += kVectors * kSteps * kWidth) {
      Floats parts[kSums];
      HWY_UNROLL(16)
      for (int done = 0; done < kSteps; ++done) {
        // The step that needs no shift comes last, since it overwrites the codes.
        constexpr int kTogether = std::max(kTerms, 1), kShifts = kSteps / kTogether;
        const int step = kShifts - 1 - done / kTogether;
        HWY_UNROLL(8)
        for (int i = 0; i < kSums; ++i) {
          const int64_t at = i / kRows * kSteps + done % kTogether * kShifts + step;
          const Floats other = hn::Load(kFloats, x + at * kWidth);
          if constexpr (kTerms > 0) {
            parts[i] = add_products<true>(B::pair(cursor.codes[i % kRows], step), other,
                                          done == 0 ? hn::Zero(kFloats) : parts[i]);
          } else {
            const Floats value = B::value(cursor.codes[i % kRows], step);
            parts[i] = done == 0 ? hn::Mul(value, other) : hn::MulAdd(value, other, parts[i]);
          }
        }
      }
      HWY_UNROLL(8)
      for (int i = 0; i < kSums; ++i) totals[i] = hn::MulAdd(parts[i], cursor.scales[i % kRows], totals[i]);
    }
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v)
      finish_dots<B, (kTerms > 0)>(work, cursor, vectors, v, totals + v * kRows,
                                   sums + first * work.apart + line);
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

template <class B, int kTerms>
QuantizedKernels kernels_of(ReadScales read) {
  QuantizedKernels kernels{B::kCount,
                           B::kSteps,
                           kDotSteps<B, kTerms> * kWidth,
                           {dot<B, kTerms, 1>},
                           arrange<B, kTerms>,
                           sum_groups,
                           combine<B>,
                           finish_combination<B>,
                           read};
  if constexpr (kTerms < 2) kernels.dot = {dot<B, kTerms, 1>, dot<B, kTerms, 2>, dot<B, kTerms, 4>};
  return kernels;
}

}  // namespace

QuantizedKernels choose_quantized_kernels(const QuantizedOperand& parts, Dtype dtype, bool one_vector) {
  return with_format(parts.format, [&]<Code kCode, int kBits>() {
    using B = Block<kCode, kBits>;
    if constexpr (B::kHasPairs) {
      if (dtype == bfloat16) return kernels_of<B, 1>(scale_reader(parts));
      // Two terms save only decoding.
      if (dtype == float16 && one_vector) return kernels_of<B, 2>(scale_reader(parts));
    }
    return kernels_of<B, 0>(scale_reader(parts));
  });
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_quantized_kernels);
QuantizedKernels quantized_kernels(const QuantizedOperand& parts, Dtype dtype, bool one_vector) {
  return HWY_DYNAMIC_DISPATCH(choose_quantized_kernels)(parts, dtype, one_vector);
}

}  // namespace wootz::cpu
#endif
