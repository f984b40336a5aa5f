// What all the kernels of attention share: where things lie, and which keys a row sees.
//
// The generated `Kernel` has the operands and the sizes of `AttentionProblem`, the types `Element`,
// `Sum` and `Mask`, and `kMasked`, `kAdditive`, `kSummarized` and `kWholeChunks`.

#pragma once

#include "tensor_cores.cuh"

namespace attention {

constexpr u32 kAllLanes = ~0U;

/// An array whose last axis is adjacent.
template <class T>
struct Strided {
  __forceinline__ T* at(Index in_batch, Index in_heads, Index in_positions) const {
    return data + (in_batch * batch + in_heads * head + in_positions * position);
  }
  T* data;
  i64 batch, head, position;
};

/// A warp holds 16 rows of sums. A thread has rows `row()` and `row() + 8`, whose sums alternate
/// in pairs, and shares each with three others.
template <class Element>
struct Lanes {
  // Tensor cores fix the order. Without them, this one lets neighbours share both operands' loads.
  static constexpr int kShift = sizeof(Element) > 2;

  static __forceinline__ int row() {
    const int lane = threadIdx.x % 32;
    return kShift ? lane % 2 + lane / 8 * 2 : lane / 4;
  }
  static __forceinline__ int quarter() { return threadIdx.x >> kShift & 3; }
  static __forceinline__ int lane_of(int quarter) {
    return (threadIdx.x % 32 & ~(3 << kShift)) | quarter << kShift;
  }
  /// The column of the i-th sum, among scores and among features. Float32 takes those four at a time.
  static __forceinline__ int score(int i) { return i / 4 * 8 + quarter() * 2 + i % 2; }
  static __forceinline__ int feature(int i) {
    return same<Element, f32> ? i / 8 * 16 + quarter() * 4 + i / 4 % 2 * 2 + i % 2 : score(i);
  }

  template <class T, class Join>
  static __forceinline__ T across_row(T value, Join join) {
    value = join(value, __shfl_xor_sync(kAllLanes, value, 1 << kShift));
    return join(value, __shfl_xor_sync(kAllLanes, value, 2 << kShift));
  }
};

template <class Sum>
__forceinline__ Sum hidden() {
  return __int_as_float(0xFF800000);
}

/// `power(x * kUnit)` is exp(x).
template <class Sum>
constexpr Sum kUnit = same<Sum, f32> ? 1.4426950408889634 : 1;
__forceinline__ f64 power(f64 x) { return exp(x); }
__forceinline__ f32 power(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Scores are scaled along with their exponent, unless a mask is added to them.
template <class Kernel>
__forceinline__ typename Kernel::Sum scale_left(const Kernel& kernel) {
  return Kernel::kAdditive ? 1 : kernel.scale;
}
template <class Kernel>
__forceinline__ typename Kernel::Sum score_unit(const Kernel& kernel) {
  return scale_left(kernel) * kUnit<typename Kernel::Sum>;
}

/// A weight can be one multiply-add and a `power`, but the term that is added has been rounded. Up to
/// this size, that does not show in a half type.
constexpr f32 kLargestOffset = 1024;

template <class Half>
__forceinline__ u32 rounded_pair(f32 low, f32 high) {
  u32 pair;
  if constexpr (same<Half, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  if constexpr (same<Half, bf16>) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// Sums as the left operand of tensor cores, 16 columns at a time.
template <class Half, int kCount>
struct Rounded {
  __forceinline__ void set(const f32 (&sums)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) slices[i / 8][i / 2 % 4] = rounded_pair<Half>(sums[i], sums[i + 1]);
  }
  u32 slices[kCount / 8][4];
};

template <class T, int kCount>
__forceinline__ void clear(T (&sums)[kCount]) {
#pragma unroll
  for (T& sum : sums) sum = 0;
}

/// Writes the first `count` features of one of a thread's two rows, times `factor`. A factor of 0
/// gives 0 whatever the sums are. The whole warp must call it.
template <class Kernel, class To, class Sum, int kCount>
__forceinline__ void store_row(To* row, Index count, const Sum (&sums)[kCount], int half, Sum factor) {
  using Lanes = Lanes<typename Kernel::Element>;
  const auto value = [&](int i) { return factor == 0 ? 0 : sums[i + 2 * half] * factor; };
  if constexpr (Kernel::kWholeChunks && sizeof(To) == 2) {
    // Neighbours swap pairs, so that each store of the row's four threads fills a sector.
    const bool odd = Lanes::quarter() % 2;
    const int first = odd * 8 + Lanes::quarter() / 2 * 4;
#pragma unroll
    for (int i = 0; i < kCount; i += 8) {
      const u32 low = rounded_pair<To>(value(i), value(i + 1)),
                high = rounded_pair<To>(value(i + 4), value(i + 5));
      const u32 other = __shfl_xor_sync(kAllLanes, odd ? low : high, 1);
      // Left to itself, the compiler branches around each store.
      asm volatile("{ .reg .pred p; setp.lt.s32 p, %3, %4; @p st.global.v2.b32 [%0], {%1, %2}; }" ::"l"(
                       row + first + 2 * i),
                   "r"(odd ? other : low), "r"(odd ? high : other), "r"(2 * i), "r"(count - first));
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const int column = Lanes::feature(i);
      const Pack<To, 2> pair{to<To>(value(i)), to<To>(value(i + 1))};
      if constexpr (Kernel::kWholeChunks) {
        if (column < count) *reinterpret_cast<Pack<To, 2>*>(row + column) = pair;
      } else {
        if (column < count) row[column] = pair.of[0];
        if (column + 1 < count) row[column + 1] = pair.of[1];
      }
    }
  }
}

/// One block's work.
struct Item {
  /// Later tiles come first, being longer under a causal mask, but only within a section of the
  /// matrices, whose operands stay in L2 meanwhile.
  template <class Kernel>
  static __forceinline__ Item numbered(const Kernel& kernel, Index number) {
    number = kernel.items - 1 - number;
    const Index split = kernel.splits.take_from(number);
    const Index within = kernel.section_tiles.take_from(number);
    const Index first = number * kernel.section, count = min(kernel.section, kernel.matrices - first);
    return {first + within % count, within / count, split};
  }
  Index matrix, tile, split;
};

struct Range {
  /// One of `splits` shares, which are whole steps.
  __forceinline__ Range share(Index split, Index splits, Index step) const {
    if (splits == 1) return *this;
    const Index length = (max(end - begin, 0) + splits * step - 1) / (splits * step) * step;
    return {begin + split * length, min(begin + (split + 1) * length, end)};
  }
  Index begin, end;
};

template <class Kernel>
__forceinline__ Range keys_in_band(const Kernel& kernel, Index first_query, Index last_query) {
  return {max(first_query + kernel.lowest, 0), min(last_query + kernel.highest + 1, kernel.keys)};
}

/// Hides the scores of each of a thread's rows that lie outside its range. Their columns start at `first`.
template <class Element, class Sum, int kCount>
__forceinline__ void hide_outside(Sum (&scores)[kCount], Index first, const Range (&seen)[2]) {
  if (__all_sync(kAllLanes, first >= max(seen[0].begin, seen[1].begin) &&
                                first + 2 * kCount <= min(seen[0].end, seen[1].end)))
    return;
  // A bit for each of the thread's columns that comes before the limit.
  const auto before = [&](Index limit) {
    const Index distance = max(limit - first - Lanes<Element>::score(0), 0);
    return __funnelshift_lc(~0U, 0, distance / 8 * 2 + min(distance % 8, 2));
  };
  const u32 bits[2] = {before(seen[0].end) & ~before(seen[0].begin),
                       before(seen[1].end) & ~before(seen[1].begin)};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if ((bits[i / 2 % 2] & 1U << (i / 4 * 2 + i % 2)) == 0) scores[i] = hidden<Sum>();
  }
}

/// A score under one element of the mask. Only an additive mask has it scaled.
template <class Kernel, class Sum>
__forceinline__ Sum masked(const Kernel& kernel, Sum score, typename Kernel::Mask element) {
  if constexpr (Kernel::kAdditive) {
    const Sum bias = widen(element);
    return bias == hidden<Sum>() ? bias : fma(score, kernel.scale, bias);
  } else {
    return element ? score : hidden<Sum>();
  }
}

/// A thread's elements of the mask for one step, fetched while the scores are being made.
template <class Kernel, int kCount>
struct MaskElements {
  using Mask = typename Kernel::Mask;
  using Pair = Word<2 * sizeof(Mask)>;
  using Lanes = Lanes<typename Kernel::Element>;

  static __forceinline__ Pair pair_of(Mask low, Mask high) {
    const Mask both[2] = {low, high};
    Pair pair;
    memcpy(&pair, both, sizeof pair);
    return pair;
  }

  /// A row that is null changes no score. `first` is even.
  __forceinline__ void load(const Kernel& kernel, const Mask* const (&rows)[2], Index first) {
    const Mask neutral = to<Mask>(Kernel::kAdditive ? 0.F : 1.F);
    needed = __any_sync(kAllLanes, rows[0] != nullptr || rows[1] != nullptr);
    if (!needed) return;
    if (kernel.mask_in_pairs && first + 2 * kCount <= kernel.keys) {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        const Mask* row = rows[i / 2 % 2];
        pairs[i / 2] = pair_of(neutral, neutral);
        if (row != nullptr)
          pairs[i / 2] = *reinterpret_cast<const Pair*>(row + first + Lanes::score(0) + i / 4 * 8);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        const Mask* row = rows[i / 2 % 2];
        const Index left = row != nullptr ? kernel.keys - first - Lanes::score(0) : 0;
        const Mask* at = row + first + Lanes::score(0) + i / 4 * 8;
        pairs[i / 2] = pair_of(i / 4 * 8 < left ? at[0] : neutral, i / 4 * 8 + 1 < left ? at[1] : neutral);
      }
    }
  }

  template <class Sum>
  __forceinline__ void apply(const Kernel& kernel, Sum (&scores)[kCount]) const {
    if (needed) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        Mask both[2];
        memcpy(both, &pairs[i / 2], sizeof both);
        scores[i] = masked(kernel, scores[i], both[i % 2]);
      }
    } else if (Kernel::kAdditive) {
#pragma unroll
      for (Sum& score : scores) score *= kernel.scale;
    }
  }

  bool needed;
  Pair pairs[kCount / 2];
};

/// The keys from the first that a row of a mask does not hide to the last. Most masks change no
/// score in between, which makes them `plain`, and then they need not be read again.
struct alignas(16) Summary {
  Range keys;
  bool plain;
};

/// Each warp makes the summary of one of the mask's distinct rows.
template <class Kernel>
__forceinline__ void summarize_mask(const Kernel& kernel) {
  using Mask = typename Kernel::Mask;
  constexpr int kChunk = 16 / sizeof(Mask);
  const Index number = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (number >= kernel.items) return;
  Index batch = number;
  const Index query = kernel.mask_queries.take_from(batch), head = kernel.mask_heads.take_from(batch);
  const Mask* row = kernel.mask.at(batch, head, query);

  Index begin = kernel.keys, end = 0, unchanged = 0;
  const auto take = [&](Mask element, Index key) {
    if (Kernel::kAdditive ? widen(element) != hidden<f32>() : widen(element) != 0)
      begin = min(begin, key), end = max(end, key + 1);
    unchanged += (widen(element) == 0) == Kernel::kAdditive;
  };
  const Index lead = min(Index(-u64(row) % 16 / sizeof(Mask)), kernel.keys);
  const Index tail = lead + (kernel.keys - lead) / kChunk * kChunk;
  if (lane < lead) take(row[lane], lane);
  if (tail + lane < kernel.keys) take(row[tail + lane], tail + lane);
#pragma unroll 4
  for (Index key = lead + lane * kChunk; key < tail; key += 32 * kChunk) {
    const auto chunk = *reinterpret_cast<const Pack<Mask, kChunk>*>(row + key);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) take(chunk.of[i], key + i);
  }
  begin = __reduce_min_sync(kAllLanes, begin);
  end = __reduce_max_sync(kAllLanes, end);
  unchanged = __reduce_add_sync(kAllLanes, unchanged);
  if (lane == 0) kernel.summaries.data[number] = {{begin, end}, unchanged >= end - begin};
}

}  // namespace attention
