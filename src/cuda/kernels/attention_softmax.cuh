// The forward pass apart from its products: a softmax that runs over steps of keys, rescaling its
// sums as the largest score grows. Rows are those of `AttentionProblem`, with grouped heads folded in.

#pragma once

#include "attention.cuh"

namespace attention {

struct Place {
  template <class Kernel>
  __forceinline__ Place(const Kernel& kernel, Index matrix, Index row) : batch(matrix), query(row) {
    head = kernel.kv_heads.take_from(batch) * kernel.group.value + kernel.group.take_from(query);
  }
  template <class T>
  __forceinline__ T* in(const Strided<T>& array) const {
    return array.at(batch, head, query);
  }
  Index batch, query, head;
};

/// Some rows of one matrix, and the keys that one block takes for them.
struct Tile {
  /// The whole warp must call it.
  template <class Kernel>
  static __forceinline__ Tile numbered(const Kernel& kernel, Index number, Index step) {
    const Item item = Item::numbered(kernel, number);
    const Index first = item.tile * kernel.tile_rows, rows = min(kernel.tile_rows, kernel.rows - first);
    Range keys =
        keys_in_band(kernel, Place(kernel, 0, first).query, Place(kernel, 0, first + rows - 1).query);
    if constexpr (Kernel::kSummarized) {
      Index begin = kernel.keys, end = 0;
      for (Index row = threadIdx.x % 32; row < rows; row += 32) {
        const Range own = Place(kernel, item.matrix, first + row).in(kernel.summaries)->keys;
        begin = min(begin, own.begin), end = max(end, own.end);
      }
      keys = {max(keys.begin, __reduce_min_sync(kAllLanes, begin)),
              min(keys.end, __reduce_max_sync(kAllLanes, end))};
    }
    keys.begin &= ~1;
    return {item.matrix, first, rows, item.split, keys.share(item.split, kernel.splits.value, step)};
  }

  /// Rows past the end repeat the last, and are not stored.
  template <class Kernel>
  __forceinline__ Place place(const Kernel& kernel, Index row) const {
    return {kernel, matrix, first_row + min(row, rows - 1)};
  }

  Index matrix, first_row, rows, split;
  Range keys;
};

/// What a thread's two rows see.
template <class Kernel>
struct Sight {
  /// `first` is the first of the warp's rows in the tile.
  __forceinline__ void aim(const Kernel& kernel, const Tile& tile, Index first) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Place place = tile.place(kernel, first + 8 * half + Lanes<typename Kernel::Element>::row());
      keys[half] = keys_in_band(kernel, place.query, place.query);
      keys[half].end = min(keys[half].end, tile.keys.end);
      if constexpr (Kernel::kMasked) masks[half] = place.in(kernel.mask);
      if constexpr (Kernel::kSummarized) {
        const Summary summary = *place.in(kernel.summaries);
        keys[half] = {max(keys[half].begin, summary.keys.begin), min(keys[half].end, summary.keys.end)};
        if (summary.plain) masks[half] = nullptr;
      }
    }
  }

  Range keys[2];
  const typename Kernel::Mask* masks[2];
};

/// The largest of some scaled scores, and the sum of their weights beside it.
template <class Sum>
struct alignas(2 * sizeof(Sum)) Total {
  // Not minus infinity, so that a hidden score less this is never NaN.
  static constexpr Sum kLowest = same<Sum, f32> ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;

  struct Factors {
    __forceinline__ Sum operator()(Sum own_sum, Sum other_sum) const {
      return fma(own_sum, own, other_sum * other);
    }
    Sum own, other;
  };
  /// Returns what joins the sums that go with the two.
  __forceinline__ Factors join(Total other, Sum unit = kUnit<Sum>) {
    const Sum both = fmax(largest, other.largest);
    const Factors factors{power((largest - both) * unit), power((other.largest - both) * unit)};
    *this = {both, factors(weight, other.weight)};
    return factors;
  }

  /// Adds the sink, and returns what the row's sums are to be multiplied by.
  template <class Kernel>
  __forceinline__ Sum conclude(const Kernel& kernel, const Place& place, bool writes) {
    const Sum keep = kernel.sinks.data != nullptr ? join({widen(*place.in(kernel.sinks)), 1}).own : 1;
    const Sum factor = weight == 0 ? 0 : same<Sum, f32> ? Sum(__fdividef(1, weight)) : 1 / weight;
    if (writes) *reinterpret_cast<Pack<Sum, 2>*>(place.in(kernel.statistics)) = {largest, factor};
    return keep * factor;
  }

  Sum largest = kLowest, weight = 0;
};

/// The softmax of a thread's two rows. Each thread of a row sums its own weights until the end.
template <class Kernel>
struct Softmax {
  using Sum = typename Kernel::Sum;
  using Lanes = Lanes<typename Kernel::Element>;

  /// Turns scores into weights.
  template <int kCount>
  __forceinline__ void weigh(const Kernel& kernel, Sum (&scores)[kCount]) {
    // It may miss a NaN, whose weight is NaN anyway.
    Sum largest[4] = {totals[0].largest, scores[1], totals[1].largest, scores[3]};
#pragma unroll
    for (int i = 0; i < kCount; ++i) largest[i % 4] = fmax(largest[i % 4], scores[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Sum now = Lanes::across_row(fmax(largest[2 * half], largest[2 * half + 1]),
                                        [](Sum a, Sum b) { return fmax(a, b); });
      keep[half] = power((totals[half].largest - now) * score_unit(kernel));
      totals[half] = {now, totals[half].weight * keep[half]};
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      // One fused multiply-add would leave the largest score's rounding in the exponent.
      scores[i] = power((scores[i] - totals[i / 2 % 2].largest) * score_unit(kernel));
      totals[i / 2 % 2].weight += scores[i];
    }
  }

  /// Weighs scores beside the largest of earlier steps, which spares finding theirs and rescaling.
  /// Changes nothing and returns false if that is unsafe for any row of the warp.
  template <class Half, int kCount>
  __forceinline__ bool weigh_as_before(const Kernel& kernel, const f32 (&scores)[kCount],
                                       Rounded<Half, kCount>& weights) {
    // Below this, float16 holds every weight.
    constexpr f32 kLargestSum = 32768;
    const f32 offsets[2] = {-totals[0].largest * score_unit(kernel), -totals[1].largest * score_unit(kernel)};
    if (!__all_sync(kAllLanes, fabs(offsets[0]) < kLargestOffset && fabs(offsets[1]) < kLargestOffset))
      return false;
    f32 each[kCount], added[2] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      each[i] = power(fma(scores[i], score_unit(kernel), offsets[i / 2 % 2]));
      added[i / 2 % 2] += each[i];
    }
    weights.set(each);
    if (!__all_sync(kAllLanes, added[0] + added[1] < kLargestSum)) return false;
    totals[0].weight += added[0], totals[1].weight += added[1];
    return true;
  }

  /// Brings the sums of the keys before the latest step in line with its weights.
  template <int kCount>
  __forceinline__ void rescale(Sum (&sums)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] *= keep[i / 2 % 2];
  }

  /// Writes the features from `column` on of the warp's rows from `first` on: as the result, or as
  /// this split's part of it.
  template <int kCount>
  __forceinline__ void finish(const Kernel& kernel, const Tile& tile, Index first, Index column,
                              const Sum (&sums)[kCount]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Index row = first + 8 * half + Lanes::row(), count = row < tile.rows ? kernel.width - column : 0;
      const bool leads = count > 0 && column == 0 && Lanes::quarter() == 0;
      const Place place = tile.place(kernel, row);
      Total<Sum> total{fmax(totals[half].largest * scale_left(kernel), Total<Sum>::kLowest),
                       Lanes::across_row(totals[half].weight, [](Sum a, Sum b) { return a + b; })};
      if (kernel.splits.value == 1) {
        store_row<Kernel>(place.in(kernel.out) + column, count, sums, half,
                          total.conclude(kernel, place, leads));
      } else {
        const i64 part =
            (i64(tile.matrix) * kernel.rows + tile.first_row + row) * kernel.splits.value + tile.split;
        if (leads) kernel.part_totals[part] = total;
        store_row<Kernel>(kernel.part_sums + part * kernel.part_pitch + column, count, sums, half,
                          Sum(total.weight != 0));
      }
    }
  }

  Total<Sum> totals[2];
  Sum keep[2];
};

/// Joins the parts that the splits left. A warp takes 16 features of a row, and 8 parts at a time.
template <class Kernel>
__forceinline__ void join_splits(const Kernel& kernel) {
  using Sum = typename Kernel::Sum;
  const Index lane = threadIdx.x % 32, pieces = kernel.part_pitch / 16, splits = kernel.splits.value;
  const Index number = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  const Index row = number / pieces, column = number % pieces * 16 + lane % 4 * 4;
  if (row >= kernel.matrices * kernel.rows) return;
  Total<Sum> total;
  Pack<Sum, 4> sums{};
  const auto join = [&](Total<Sum> other_total, const Pack<Sum, 4>& other_sums) {
    const auto factors = total.join(other_total);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.of[i] = factors(sums.of[i], other_sums.of[i]);
  };
  // Loads go in batches, since each waits for L2.
  constexpr int kBatch = 4;
  for (Index first = lane / 4; first < splits; first += 8 * kBatch) {
    Total<Sum> totals[kBatch];
    Pack<Sum, 4> parts[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + 8 * i >= splits) continue;
      const i64 part = i64(row) * splits + first + 8 * i;
      totals[i] = kernel.part_totals[part];
      parts[i].template load<!Kernel::kWholeChunks>(kernel.part_sums + part * kernel.part_pitch + column,
                                                    kernel.width - column);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) join(totals[i], parts[i]);
  }
#pragma unroll
  for (int apart = 16; apart >= 4; apart /= 2) {
    const auto other = [&](Sum value) { return __shfl_down_sync(kAllLanes, value, apart); };
    join({other(total.largest), other(total.weight)},
         {other(sums.of[0]), other(sums.of[1]), other(sums.of[2]), other(sums.of[3])});
  }
  if (lane >= 4) return;
  const Place place(kernel, row / kernel.rows, row % kernel.rows);
  const Sum factor = total.conclude(kernel, place, column == 0);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (column + i < kernel.width)
      place.in(kernel.out)[column + i] = to<typename Kernel::Element>(sums.of[i] * factor);
  }
}

}  // namespace attention
