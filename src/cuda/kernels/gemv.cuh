// A matrix p times the few vectors of q. A block's outputs lie within one block of any mask, so it
// lists the live blocks of k once, and its threads then run over that list with no gaps.

#pragma once

#include "product.cuh"

namespace gemv {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;
// The host splits k so that no block meets more blocks of a mask than this.
constexpr int kMostBlocks = 512;

/// The values of k that are not masked, numbered from 0. `kBlock` is 0 if there are no masks.
template <class Kernel, int kBlock>
struct LiveDepth {
  using Sum = typename Kernel::Sum;
  struct Entry {
    Index k;
    Sum scale;
  };

  template <class Site>
  __forceinline__ LiveDepth(const Site& site, Index row)
      : begin(site.k_begin), count(site.k_end - site.k_begin) {
    if constexpr (kBlock > 0) {
      __shared__ Entry shared[kMostBlocks];
      entries = shared;
      const int lane = threadIdx.x % 32;
      const bool wanted = site.of_out.at(row, 0) != 0;
      int found = 0;
      // Every warp counts them all, and the first writes them down.
#pragma unroll 4
      for (Index first = begin; first < site.k_end; first += 32 * kBlock) {
        const Index k = first + lane * kBlock;
        const bool inside = wanted && k < site.k_end;
        const Sum of_p = inside ? site.of_p.at(row, k) : 0, of_q = inside ? site.of_q.at(0, k) : 0;
        const u32 live = __ballot_sync(kWholeWarp, of_p != 0 && of_q != 0);
        if (threadIdx.x < 32 && (live >> lane & 1))
          shared[found + __popc(live & ((1U << lane) - 1))] = {k, of_p * of_q};
        found += __popc(live);
      }
      count = found * kBlock;
      __syncthreads();
    }
  }

  /// Its k may lie beyond the end, in a last block that is short.
  __forceinline__ Entry operator[](Index i) const {
    if constexpr (kBlock == 0) return {begin + i, 1};
    const Entry entry = entries[u32(i) / (kBlock + !kBlock)];
    return {entry.k + Index(u32(i) % (kBlock + !kBlock)), entry.scale};
  }

  Index begin, count;
  const Entry* entries = nullptr;
};

template <class Kernel, class Site>
__forceinline__ void finish(const Kernel& kernel, const Site& site, Index batch, Index row, int vector,
                            typename Kernel::Sum sum) {
  if (row >= kernel.rows) return;
  kernel.finish(batch, Kernel::kSwapped ? vector : row, Kernel::kSwapped ? row : vector,
                {masked(sum, site.of_out.at(row, 0))});
}

/// For p with k adjacent: each warp takes `kRows` rows, and its lanes `kWidth` values of k at a time.
template <class Kernel, int kVectors, int kBlock, int kWidth, bool kQPacked, int kRows>
__forceinline__ void by_dots(const Kernel& kernel) {
  using Sum = typename Kernel::Sum;
  using Chunk = Pack<typename Kernel::Element, kWidth>;
  // Eight loads in flight for each thread.
  constexpr int kAtOnce = 8 / kRows;
  Index batch = blockIdx.x;
  const Index first = kernel.row_tiles.take_from(batch) * kWarps * kRows;
  const auto site = kernel.locate(batch);
  const LiveDepth<Kernel, kBlock> live(site, first);
  const int lane = threadIdx.x % 32;
  const Index row = first + threadIdx.x / 32 * kRows;

  Sum sums[kRows][kVectors] = {};
#pragma unroll 1
  for (Index i = lane * kWidth; i < live.count; i += kAtOnce * 32 * kWidth) {
    Chunk values[kAtOnce][kRows];
    typename LiveDepth<Kernel, kBlock>::Entry at[kAtOnce];
#pragma unroll
    for (int u = 0; u < kAtOnce; ++u) {
      at[u] = i + u * 32 * kWidth < live.count ? live[i + u * 32 * kWidth] : decltype(live[0]){site.k_end, 0};
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        values[u][r].template load<false>(
            kernel.p + site.p + op::minimum(row + r, kernel.rows - 1) * kernel.p_row + at[u].k,
            site.k_end - at[u].k);
      }
    }
#pragma unroll
    for (int u = 0; u < kAtOnce; ++u) {
      if (at[u].k >= site.k_end) continue;
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        Chunk x;
        const auto* vector = kernel.q + site.q + v * kernel.q_row;
        kQPacked ? x.template load<false>(vector + at[u].k, kWidth)
                 : x.pick(vector, at[u].k * kernel.q_k, kernel.q_k, kWidth);
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          Sum part = 0;
#pragma unroll
          for (int j = 0; j < kWidth; ++j)
            part = multiply_add(widen(values[u][r].of[j]), widen(x.of[j]), part);
          sums[r][v] = multiply_add(part, at[u].scale, sums[r][v]);
        }
      }
    }
  }

  Sum own = 0;
#pragma unroll
  for (int i = 0; i < kRows * kVectors; ++i) {
    Sum sum = sums[i / kVectors][i % kVectors];
#pragma unroll
    for (int step = 1; step < 32; step *= 2) sum += __shfl_xor_sync(kWholeWarp, sum, step);
    own = lane == i ? sum : own;
  }
  if (lane < kRows * kVectors) finish(kernel, site, batch, row + lane / kVectors, lane % kVectors, own);
}

/// For p with its rows adjacent: a block takes `kRows` rows, `kWidth` to a thread, and shares out k.
template <class Kernel, int kVectors, int kBlock, int kWidth, int kRows>
__forceinline__ void by_combining(const Kernel& kernel) {
  using Sum = typename Kernel::Sum;
  using Chunk = Pack<typename Kernel::Element, kWidth>;
  constexpr int kAcross = kRows / kWidth, kDown = kThreads / kAcross, kAtOnce = 8;
  Index batch = blockIdx.x;
  const Index first = kernel.row_tiles.take_from(batch) * kRows;
  const auto site = kernel.locate(batch);
  const LiveDepth<Kernel, kBlock> live(site, first);
  const int across = threadIdx.x % kAcross * kWidth, down = threadIdx.x / kAcross;

  Sum sums[kVectors][kWidth] = {};
#pragma unroll 1
  for (Index i = down; i < live.count && first + across < kernel.rows; i += kAtOnce * kDown) {
    Chunk values[kAtOnce];
    typename LiveDepth<Kernel, kBlock>::Entry at[kAtOnce];
#pragma unroll
    for (int u = 0; u < kAtOnce; ++u) {
      at[u] = i + u * kDown < live.count ? live[i + u * kDown] : decltype(live[0]){site.k_end, 0};
      values[u].template load<false>(kernel.p + site.p + at[u].k * kernel.p_k + first + across,
                                     at[u].k < site.k_end ? kWidth : 0);
    }
#pragma unroll
    for (int u = 0; u < kAtOnce; ++u) {
      if (at[u].k >= site.k_end) continue;
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const Sum weight = widen(kernel.q[site.q + v * kernel.q_row + at[u].k * kernel.q_k]) * at[u].scale;
#pragma unroll
        for (int j = 0; j < kWidth; ++j)
          sums[v][j] = multiply_add(widen(values[u].of[j]), weight, sums[v][j]);
      }
    }
  }

  __shared__ Sum parts[kDown][kRows];
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    __syncthreads();
#pragma unroll
    for (int j = 0; j < kWidth; ++j) parts[down][across + j] = sums[v][j];
    __syncthreads();
    if (threadIdx.x >= kRows) continue;
    Sum sum = 0;
#pragma unroll 8
    for (int i = 0; i < kDown; ++i) sum += parts[i][threadIdx.x];
    finish(kernel, site, batch, first + threadIdx.x, v, sum);
  }
}

}  // namespace gemv
