// The backward pass for any GPU, dtype, head size and alignment, as two launches that need no atomic
// sums: in one a block owns keys and goes over queries, and in the other the reverse.

#pragma once

#include "attention_gradients.cuh"
#include "attention_warps.cuh"

namespace attention {

/// Rows of q and of the cotangent, or of k and of v.
template <class T>
struct Rows {
  const T *scored, *valued;
  i64 scored_stride, valued_stride;
  Index count;
};

/// A step has `kStep` rows of the other side. With `kChunked`, features go through shared memory
/// `kDepth` and `kWidth` at a time. Each of an item's `kernel.slices` blocks makes `kSlice` features.
template <class Kernel, int kStacked, int kStep, int kDepth, int kWidth, int kSlice, bool kChunked>
struct PortableBackward {
  using T = typename Kernel::Element;
  using Sum = typename Kernel::Sum;
  using Lanes = Lanes<T>;
  using Scores = Sum[kStacked][kStep / 2];
  using DepthSums = Sum[kStacked][(kDepth < kSlice ? kDepth : kSlice) / 2];
  using WidthSums = Sum[kStacked][(kWidth < kSlice ? kWidth : kSlice) / 2];
  static constexpr int kOwn = 16 * kStacked * kWarps;

  template <int kRows>
  struct Side {
    __forceinline__ void load_scored(const Kernel& kernel, const Rows<T>& from, Index feature = 0) {
      if (from.count > 0)
        scored.template load<Kernel::kAligned>(from.scored + feature, from.scored_stride, from.count,
                                               kernel.depth - feature);
      commit_copies();
    }
    __forceinline__ void load_valued(const Kernel& kernel, const Rows<T>& from, Index feature = 0) {
      if (from.count > 0)
        valued.template load<Kernel::kAligned>(from.valued + feature, from.valued_stride, from.count,
                                               kernel.width - feature);
      commit_copies();
    }
    __forceinline__ void load(const Kernel& kernel, const Rows<T>& from, Index feature = 0) {
      load_valued(kernel, from, feature);
      load_scored(kernel, from, feature);
    }
    Panel<T, kRows, kDepth> scored;
    Panel<T, kRows, kWidth> valued;
  };

  static __forceinline__ PortableBackward& in_shared_memory() {
    extern __shared__ __align__(16) char memory[];
    return *reinterpret_cast<PortableBackward*>(memory);
  }
  static __forceinline__ int first_row() { return threadIdx.x / 32 * 16 * kStacked; }

  static __forceinline__ Rows<T> queries_from(const Kernel& kernel, Index batch, Index head, Index first,
                                              Index end) {
    return {kernel.q.at(batch, head, first), kernel.cotangent.at(batch, head, first), kernel.q.position,
            kernel.cotangent.position, end - first};
  }
  static __forceinline__ Rows<T> keys_from(const Kernel& kernel, Index batch, Index head, Index first,
                                           Index end) {
    return {kernel.k.at(batch, head, first), kernel.v.at(batch, head, first), kernel.k.position,
            kernel.v.position, end - first};
  }

  /// Makes a step's scores and the gradients of its weights. Afterwards `other` has the features of
  /// this block's slice, from the column that it returns on.
  __forceinline__ int start_step(const Kernel& kernel, const Rows<T>& own_rows, const Rows<T>& other_rows,
                                 Index column, Scores& scores, Scores& gradients) {
    for (Index feature = 0; feature < (kChunked ? max(kernel.depth, kernel.width) : 1); feature += kDepth) {
      if constexpr (kChunked) {
        __syncthreads();
        own.load(kernel, own_rows, feature);
        other.load(kernel, other_rows, feature);
      }
      await_copies<1>();
      __syncthreads();
      add_dots(gradients, own.valued.rows + first_row(), other.valued.rows);
      await_copies<0>();
      __syncthreads();
      add_dots(scores, own.scored.rows + first_row(), other.scored.rows);
    }
    if constexpr (!kChunked) return column;
    __syncthreads();
    other.load(kernel, other_rows, column);
    await_copies<0>();
    __syncthreads();
    return 0;
  }

  static __forceinline__ void by_keys(const Kernel& kernel) {
    PortableBackward& shared = in_shared_memory();
    Index number = blockIdx.x;
    const Index column = kernel.slices.take_from(number) * kSlice;
    auto tile = KeyTile<kOwn, kStep>::numbered(kernel, number);
    const Rows<T> keys = keys_from(kernel, tile.batch, tile.kv_head, tile.first_key, kernel.keys);
    const auto queries = [&] {
      return queries_from(kernel, tile.batch, tile.head, tile.query,
                          tile.steps_left > 0 ? kernel.queries : 0);
    };
    if constexpr (!kChunked) shared.own.load(kernel, keys), shared.other.load(kernel, queries());
    DepthSums k_sums = {};
    WidthSums v_sums = {};
    while (tile.steps_left > 0) {
      Scores scores = {}, gradients = {};
      const int slice = shared.start_step(kernel, keys, queries(), column, scores, gradients);
      const Notes<Sum>& notes = kernel.notes[notes_number(kernel, tile.batch, tile.head, tile.query)];
#pragma unroll
      for (int set = 0; set < kStacked; ++set) {
        if constexpr (Kernel::kMasked) {
          TransposedMask<Kernel, kStep> mask;
          mask.load(kernel, tile, first_row() + 16 * set);
          mask.apply(kernel, scores[set]);
        }
        tile.hide(kernel, scores[set], first_row() + 16 * set);
#pragma unroll
        for (int i = 0; i < kStep / 2; ++i) {
          const int query = u32(tile.query) % notes.kQueries + Lanes::score(i);
          scores[set][i] = weight_of(kernel, scores[set][i], notes.largest[query], notes.factor[query]);
          gradients[set][i] = scores[set][i] * (gradients[set][i] - notes.mean[query]);
        }
      }
      tile.advance();
      add_weighted(v_sums, scores, shared.other.valued.rows, slice);
      __syncthreads();
      if constexpr (!kChunked) shared.other.load_valued(kernel, queries());
      add_weighted(k_sums, gradients, shared.other.scored.rows, slice);
      __syncthreads();
      if constexpr (!kChunked) shared.other.load_scored(kernel, queries());
    }
    await_copies<0>();
#pragma unroll
    for (int set = 0; set < kStacked; ++set)
      tile.finish(kernel, first_row() + 16 * set, column, k_sums[set], v_sums[set]);
  }

  /// Here each head of q is a matrix.
  static __forceinline__ void by_queries(const Kernel& kernel) {
    PortableBackward& shared = in_shared_memory();
    Index number = blockIdx.x;
    const Index column = kernel.slices.take_from(number) * kSlice;
    const Item item = Item::numbered(kernel, number);
    Index batch = item.matrix;
    const Index head = kernel.heads.take_from(batch), kv_head = head / kernel.group.value,
                first = item.tile * kOwn;
    Range range = keys_in_band(kernel, first, first + kOwn - 1);
    range.begin &= ~1;
    const Rows<T> queries = queries_from(kernel, batch, head, first, kernel.queries);
    const auto keys = [&](Index from) { return keys_from(kernel, batch, kv_head, from, range.end); };
    if constexpr (!kChunked) shared.own.load(kernel, queries), shared.other.load(kernel, keys(range.begin));
    const auto query_of = [&](int set, int half) {
      return first + first_row() + 16 * set + 8 * half + Lanes::row();
    };
    DepthSums sums = {};
    for (Index key = range.begin; key < range.end; key += kStep) {
      Scores scores = {}, gradients = {};
      const int slice = shared.start_step(kernel, queries, keys(key), column, scores, gradients);
      if constexpr (!kChunked) shared.other.load_valued(kernel, keys(key + kStep));
#pragma unroll
      for (int set = 0; set < kStacked; ++set) {
        const Index own[2] = {min(query_of(set, 0), kernel.queries - 1),
                              min(query_of(set, 1), kernel.queries - 1)};
        if constexpr (Kernel::kMasked) {
          MaskElements<Kernel, kStep / 2> mask;
          mask.load(kernel, {kernel.mask.at(batch, head, own[0]), kernel.mask.at(batch, head, own[1])}, key);
          mask.apply(kernel, scores[set]);
        }
        hide_outside<T>(scores[set], key,
                        {keys_in_band(kernel, own[0], own[0]), keys_in_band(kernel, own[1], own[1])});
#pragma unroll
        for (int i = 0; i < kStep / 2; ++i) {
          const Notes<Sum>& notes = kernel.notes[notes_number(kernel, batch, head, own[i / 2 % 2])];
          const int query = u32(own[i / 2 % 2]) % notes.kQueries;
          gradients[set][i] = weight_of(kernel, scores[set][i], notes.largest[query], notes.factor[query]) *
                              (gradients[set][i] - notes.mean[query]);
        }
      }
      add_weighted(sums, gradients, shared.other.scored.rows, slice);
      __syncthreads();
      if constexpr (!kChunked) shared.other.load_scored(kernel, keys(key + kStep));
    }
    await_copies<0>();
#pragma unroll
    for (int row = 0; row < 2 * kStacked; ++row) {
      const Index query = query_of(row / 2, row % 2);
      store_row<Kernel>(kernel.q_gradient.at(batch, head, query) + column,
                        query < kernel.queries ? kernel.depth - column : 0, sums[row / 2], row % 2,
                        kernel.scale);
    }
  }

  Side<kOwn> own;
  Side<kStep> other;
};

}  // namespace attention
