// The backward pass apart from its products. Weights are made again from the rows' statistics.
// Grouped heads are not folded here: a step is some queries of one head.

#pragma once

#include "attention.cuh"

namespace attention {

/// For each of 64 queries of one head: its statistics, and the mean of its weights' gradients under
/// those weights. Past the last query, weights are zero.
template <class Sum>
struct alignas(16) Notes {
  static constexpr int kQueries = 64;
  Sum largest[kQueries], factor[kQueries], mean[kQueries];
  /// Both statistics as one term of the exponent, which serves if all are `moderate`.
  Sum offset[kQueries];
  bool moderate;
};

/// Which of all the notes has a query.
template <class Kernel>
__forceinline__ i64 notes_number(const Kernel& kernel, Index batch, Index head, Index query) {
  return (i64(batch) * kernel.heads.value + head) * kernel.notes_per_head.value + query / 64;
}

/// Each block writes one `Notes`, with 8 threads to a query, and clears `kCleared` sums for it.
template <class Kernel, int kCleared>
__forceinline__ void write_notes(const Kernel& kernel) {
  using T = typename Kernel::Element;
  using Sum = typename Kernel::Sum;
  constexpr int kChunk = Kernel::kAligned ? 16 / sizeof(T) : 1;
  Index batch = blockIdx.x;
  const Index own = threadIdx.x / 8, query = kernel.notes_per_head.take_from(batch) * 64 + own;
  const Index head = kernel.heads.take_from(batch);
  Sum mean = 0;
  Pack<Sum, 2> statistics{};
  if (query < kernel.queries) {
    statistics.pick(kernel.statistics.at(batch, head, query), 0, 1, 2);
    const auto* out = reinterpret_cast<const Pack<T, kChunk>*>(kernel.out.at(batch, head, query));
    const auto* cotangent = reinterpret_cast<const Pack<T, kChunk>*>(kernel.cotangent.at(batch, head, query));
#pragma unroll 2
    for (Index chunk = threadIdx.x % 8; chunk < kernel.width / kChunk; chunk += 8) {
      const Pack<T, kChunk> a = out[chunk], b = cotangent[chunk];
#pragma unroll
      for (int i = 0; i < kChunk; ++i) mean = fma(widen(a.of[i]), widen(b.of[i]), mean);
    }
  }
#pragma unroll
  for (int apart = 1; apart < 8; apart *= 2) mean += __shfl_xor_sync(kAllLanes, mean, apart);
  const Sum largest = statistics.of[0], factor = statistics.of[1];
  const Sum offset = factor == 0 ? hidden<Sum>() : log2f(factor) - largest * kUnit<Sum>;
  const bool moderate = __syncthreads_and(factor == 0 || fabs(offset) < kLargestOffset);
  if (threadIdx.x % 8 == 0) {
    Notes<Sum>& notes = kernel.notes[blockIdx.x];
    notes.largest[own] = largest, notes.factor[own] = factor, notes.mean[own] = mean,
    notes.offset[own] = offset;
    if (own == 0) notes.moderate = moderate;
  }
  if constexpr (kCleared > 0) {
    auto* sums = reinterpret_cast<Pack<Sum, 4>*>(kernel.q_sums + i64(blockIdx.x) * kCleared);
    for (int i = threadIdx.x; i < kCleared / 4; i += 512) sums[i] = {};
  }
}

/// `score` is from `masked`, or has no mask.
template <class Kernel, class Sum>
__forceinline__ Sum weight_of(const Kernel& kernel, Sum score, Sum largest, Sum factor) {
  return power((score * scale_left(kernel) - largest) * kUnit<Sum>) * factor;
}

/// Some keys of one matrix, and the steps of `kQueries` that one block takes over the queries that
/// see them, head after head.
template <int kKeys, int kQueries>
struct KeyTile {
  template <class Kernel>
  static __forceinline__ KeyTile numbered(const Kernel& kernel, Index number) {
    const Item item = Item::numbered(kernel, number);
    // Under a causal mask it is the first keys that take longest.
    const Index first_key = ((kernel.keys - 1) / kKeys - item.tile) * kKeys;
    const Range queries = queries_in_band(kernel, first_key, first_key + kKeys - 1);
    const Index begin = queries.begin / kQueries * kQueries;
    const Index per_head = max(queries.end - begin + kQueries - 1, kQueries) / kQueries;
    const Range steps = Range{0, per_head * kernel.group.value}.share(item.split, kernel.splits.value, 1);
    Index batch = item.matrix;
    const Index kv_head = kernel.kv_heads.take_from(batch);
    return {batch,
            kv_head,
            first_key,
            item.split,
            {begin, queries.end},
            kv_head * kernel.group.value + steps.begin / per_head,
            begin + steps.begin % per_head * kQueries,
            queries.begin < queries.end ? max(steps.end - steps.begin, 0) : 0};
  }

  template <class Kernel>
  static __forceinline__ Range queries_in_band(const Kernel& kernel, Index first_key, Index last_key) {
    return {max(first_key - kernel.highest, 0), min(last_key - kernel.lowest + 1, kernel.queries)};
  }

  __forceinline__ void advance() {
    --steps_left;
    if ((query += kQueries) >= queries.end) query = queries.begin, ++head;
  }

  /// Hides what lies outside the band in this step's scores, for the 16 keys from the tile's `first` on.
  template <class Kernel, class Sum>
  __forceinline__ void hide(const Kernel& kernel, Sum (&scores)[kQueries / 2], Index first) const {
    const Index key = first_key + first + Lanes<typename Kernel::Element>::row();
    const auto seen_by = [&](Index own) {
      return own < kernel.keys ? queries_in_band(kernel, own, own) : Range{};
    };
    hide_outside<typename Kernel::Element>(scores, query, {seen_by(key), seen_by(key + 8)});
  }

  /// Writes the features from `column` on of the gradients of those keys, or this split's part of them.
  template <class Kernel, class Sum, int kDepthSums, int kWidthSums>
  __forceinline__ void finish(const Kernel& kernel, Index first, Index column,
                              const Sum (&k_sums)[kDepthSums], const Sum (&v_sums)[kWidthSums]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Index key = first_key + first + 8 * half + Lanes<typename Kernel::Element>::row();
      const i64 row = (i64(batch) * kernel.kv_heads.value + kv_head) * kernel.keys + key;
      const auto store = [&](auto* k, auto* v) {
        const bool inside = key < kernel.keys;
        store_row<Kernel>(k + row * kernel.depth + column, inside ? kernel.depth - column : 0, k_sums, half,
                          kernel.scale);
        store_row<Kernel>(v + row * kernel.width + column, inside ? kernel.width - column : 0, v_sums, half,
                          Sum(1));
      };
      if (kernel.splits.value == 1) {
        store(kernel.k_gradient.data, kernel.v_gradient.data);
      } else {
        const i64 rows_before = i64(split) * kernel.matrices * kernel.keys;
        store(kernel.k_parts + rows_before * kernel.depth, kernel.v_parts + rows_before * kernel.width);
      }
    }
  }

  Index batch, kv_head, first_key, split;
  Range queries;
  /// The present step.
  Index head, query, steps_left;
};

/// A thread's elements of the mask for one step of a `KeyTile`, whose scores have a row for each key.
template <class Kernel, int kQueries>
struct TransposedMask {
  using Mask = typename Kernel::Mask;
  using Lanes = Lanes<typename Kernel::Element>;
  /// Tensor cores' layout has an instruction that transposes, so loads can be pairs along the keys.
  static constexpr bool kInPairs = sizeof(typename Kernel::Element) == 2;

  /// For the 16 keys from the tile's `first` on, and the step's queries from `later` on.
  template <class Tile>
  __forceinline__ void load(const Kernel& kernel, const Tile& tile, Index first, Index later = 0) {
    const Mask* rows = kernel.mask.at(tile.batch, tile.head, 0);
    first += tile.first_key;
    // Past either end, any element will do.
    const auto at = [&](Index query, Index key) {
      return rows + min(tile.query + later + query, kernel.queries - 1) * kernel.mask.position +
             min(first + key, kernel.keys - 1);
    };
    if constexpr (!kInPairs) {
#pragma unroll
      for (int i = 0; i < kQueries / 2; ++i) elements[i] = *at(Lanes::score(i), Lanes::row() + i / 2 % 2 * 8);
    } else if (kernel.mask_in_pairs && first + 16 <= kernel.keys) {
#pragma unroll
      for (int i = 0; i < kQueries / 4; ++i)
        pairs[i] = reinterpret_cast<const Word<2 * sizeof(Mask)>*>(
                       at(i / 2 * 8 + Lanes::row(), Lanes::score(0)) + i % 2 * 8)
                       ->bits;
    } else {
#pragma unroll
      for (int i = 0; i < kQueries / 4; ++i) {
        const auto bits = [&](int next) {
          return reinterpret_cast<const Word<sizeof(Mask)>*>(
                     at(i / 2 * 8 + Lanes::row(), Lanes::score(i % 2 * 4 + next)))
              ->bits;
        };
        pairs[i] = bits(0) | u32(bits(1)) << 8 * sizeof(Mask);
      }
    }
  }

  template <class Sum>
  __forceinline__ void apply(const Kernel& kernel, Sum* scores) const {
#pragma unroll
    for (int i = 0; i < kQueries / 2; i += 2) {
      if constexpr (kInPairs) {
        u32 pair = Kernel::kAdditive ? pairs[i / 2] : __byte_perm(pairs[i / 2], 0, 0x4140);
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
        scores[i] = masked(kernel, scores[i], element(pair & 0xFFFF));
        scores[i + 1] = masked(kernel, scores[i + 1], element(pair >> 16));
      } else {
        scores[i] = masked(kernel, scores[i], elements[i]);
        scores[i + 1] = masked(kernel, scores[i + 1], elements[i + 1]);
      }
    }
  }

  static __forceinline__ Mask element(u32 bits) {
    if constexpr (Kernel::kAdditive) {
      return {u16(bits)};
    } else {
      return bits != 0;
    }
  }

  /// Only one of these is used.
  u32 pairs[kQueries / 4];
  Mask elements[kQueries / 2];
};

/// Adds up what the splits left of the gradients of k and v.
template <class Kernel>
__forceinline__ void add_splits(const Kernel& kernel) {
  const i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x, rows = i64(kernel.matrices) * kernel.keys;
  const auto add = [&](typename Kernel::Element* gradient, const typename Kernel::Sum* parts, i64 count) {
    if (at >= count) return;
    typename Kernel::Sum sum = 0;
#pragma unroll 4
    for (Index split = 0; split < kernel.splits.value; ++split) sum += parts[split * count + at];
    gradient[at] = to<typename Kernel::Element>(sum);
  };
  add(kernel.k_gradient.data, kernel.k_parts, rows * kernel.depth);
  add(kernel.v_gradient.data, kernel.v_parts, rows * kernel.width);
}

}  // namespace attention
