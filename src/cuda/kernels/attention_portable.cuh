// The forward pass for any GPU, dtype, head size and alignment. With few rows, as in decoding, the
// warps share out each step's keys instead of the rows, and it runs at the speed of memory.

#pragma once

#include "attention_softmax.cuh"
#include "attention_warps.cuh"

namespace attention {

/// A step has `kKeys` keys. With `kChunked`, q and k go through shared memory `kDepth` features at a
/// time. Each of an item's `kernel.slices` blocks makes `kWidth` features of the result.
template <class Kernel, int kRowWarps, int kStacked, int kKeys, int kDepth, int kWidth, bool kChunked,
          bool kAligned>
__forceinline__ void portable_forward(const Kernel& kernel) {
  using T = typename Kernel::Element;
  using Sum = typename Kernel::Sum;
  constexpr int kKeyWarps = kWarps / kRowWarps, kScores = kKeys / kKeyWarps / 2;
  struct Panels {
    Panel<T, 16 * kStacked * kRowWarps, kDepth> q;
    Panel<T, kKeys, kDepth> k;
    Panel<T, kKeys, kWidth> v;
  };
  extern __shared__ __align__(16) char memory[];
  Panels& panels = *reinterpret_cast<Panels*>(memory);

  Index number = blockIdx.x;
  const Index column = kernel.slices.take_from(number) * kWidth;
  const Tile tile = Tile::numbered(kernel, number, kKeys);
  Index batch = tile.matrix;
  const Index head = kernel.kv_heads.take_from(batch);
  const auto load_q = [&](Index feature) {
    panels.q.template load<kAligned>([&](int row) { return tile.place(kernel, row).in(kernel.q) + feature; },
                                     tile.rows, kernel.depth - feature);
  };
  const auto load_keys = [&](auto& panel, const Strided<T>& from, Index first, Index feature, Index count) {
    if (first >= tile.keys.end) return;
    panel.template load<kAligned>(from.at(batch, head, first) + feature, from.position, tile.keys.end - first,
                                  count - feature);
  };
  if constexpr (!kChunked) {
    load_q(0);
    load_keys(panels.k, kernel.k, tile.keys.begin, 0, kernel.depth);
  }
  commit_copies();
  load_keys(panels.v, kernel.v, tile.keys.begin, column, kernel.width);
  commit_copies();

  const int warp = threadIdx.x / 32, first_row = warp % kRowWarps * 16 * kStacked;
  const int own_keys = warp / kRowWarps * 2 * kScores;
  Sight<Kernel> sights[kStacked];
  Softmax<Kernel> softmaxes[kStacked];
  Sum sums[kStacked][kWidth / 2] = {};
#pragma unroll
  for (int set = 0; set < kStacked; ++set) sights[set].aim(kernel, tile, first_row + 16 * set);

  // Each of k and v is loaded again as soon as it has been used, while the other is being used.
  for (Index first = tile.keys.begin; first < tile.keys.end; first += kKeys) {
    MaskElements<Kernel, kScores> masks[kStacked];
    if constexpr (Kernel::kMasked) {
#pragma unroll
      for (int set = 0; set < kStacked; ++set) masks[set].load(kernel, sights[set].masks, first + own_keys);
    }
    Sum scores[kStacked][kScores] = {};
    for (Index feature = 0; feature < (kChunked ? kernel.depth : 1); feature += kDepth) {
      if constexpr (kChunked) {
        load_q(feature);
        load_keys(panels.k, kernel.k, first, feature, kernel.depth);
        commit_copies();
      }
      await_copies<kChunked ? 0 : 1>();
      __syncthreads();
      add_dots(scores, panels.q.rows + first_row, panels.k.rows + own_keys);
      __syncthreads();
    }
    if constexpr (!kChunked) load_keys(panels.k, kernel.k, first + kKeys, 0, kernel.depth);
    commit_copies();

#pragma unroll
    for (int set = 0; set < kStacked; ++set) {
      if constexpr (Kernel::kMasked) masks[set].apply(kernel, scores[set]);
      hide_outside<T>(scores[set], first + own_keys, sights[set].keys);
      softmaxes[set].weigh(kernel, scores[set]);
      softmaxes[set].rescale(sums[set]);
    }
    await_copies<1>();
    __syncthreads();
    add_weighted(sums, scores, panels.v.rows + own_keys);
    __syncthreads();
    load_keys(panels.v, kernel.v, first + kKeys, column, kernel.width);
    commit_copies();
  }
  await_copies<0>();

  if constexpr (kKeyWarps > 1) {
    // The warps that took the first keys join what the same lanes of the others have.
    static_assert(kStacked == 1);
    struct Handed {
      Total<Sum> totals[2][32];
      Sum sums[kWidth / 2][32];
    };
    Handed* handed = reinterpret_cast<Handed*>(memory);
    const int lane = threadIdx.x % 32;
    __syncthreads();
    if (warp >= kRowWarps) {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        handed[warp - kRowWarps].totals[half][lane] = softmaxes[0].totals[half];
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i) handed[warp - kRowWarps].sums[i][lane] = sums[0][i];
    }
    __syncthreads();
    if (warp >= kRowWarps) return;
#pragma unroll 1
    for (int other = warp; other < kWarps - kRowWarps; other += kRowWarps) {
      const auto join = [&](int half) {
        return softmaxes[0].totals[half].join(handed[other].totals[half][lane], score_unit(kernel));
      };
      const typename Total<Sum>::Factors factors[2] = {join(0), join(1)};
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i)
        sums[0][i] = factors[i / 2 % 2](sums[0][i], handed[other].sums[i][lane]);
    }
  }
#pragma unroll
  for (int set = 0; set < kStacked; ++set)
    softmaxes[set].finish(kernel, tile, first_row + 16 * set, column, sums[set]);
}

}  // namespace attention
