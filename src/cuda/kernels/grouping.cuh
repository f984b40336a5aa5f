// Sorts a batch by the matrix of `b` that each element takes, so that the rows of all the elements
// with one matrix become one product, as its q. A row's result does not depend on where it lands.

#pragma once

#include "product.cuh"

namespace grouping {

/// One block, with a thread for each matrix.
constexpr int kThreads = 1024;

/// The sum of `value` over the threads before this one.
__forceinline__ Index sum_before(Index value, Index* of_warps) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  Index running = value;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const Index earlier = __shfl_up_sync(kWholeWarp, running, step);
    running += lane >= step ? earlier : 0;
  }
  if (lane == 31) of_warps[warp] = running;
  __syncthreads();
  Index earlier = lane < warp ? of_warps[lane] : 0;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) earlier += __shfl_xor_sync(kWholeWarp, earlier, step);
  return earlier + running - value;
}

/// Calls `visit` with each member of the batch, its matrix, and that of the member before.
template <class Kernel, class Visit>
__forceinline__ void each_member(const Kernel& kernel, Visit visit) {
  // One block alone is bound by the latency of its loads, so it makes many at once.
  constexpr int kAtOnce = 8;
  for (Index first = threadIdx.x; first < kernel.members; first += kAtOnce * kThreads) {
    decltype(kernel.pick_of(0)) picks[kAtOnce][2];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const Index member = op::minimum(first + i * kThreads, kernel.members - 1);
      picks[i][0] = kernel.pick_of(member);
      picks[i][1] = kernel.pick_of(member - (member > 0));
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * kThreads >= kernel.members) break;
      visit(first + i * kThreads, checked(picks[i][0], kernel.p_count, kernel.fault),
            checked(picks[i][1], kernel.p_count, kernel.fault));
    }
  }
}

/// With `kUsable`, the rows of `a` are evenly spaced, and need no copy if they are in order.
template <class Kernel, bool kUsable, int kTileLength>
__forceinline__ void sort(const Kernel& kernel) {
  __shared__ u32 counts[kThreads];
  __shared__ Index of_warps[2][32];
  counts[threadIdx.x] = 0;
  __syncthreads();
  bool in_order = true;
  each_member(kernel, [&](Index, Index matrix, Index of_previous) {
    in_order &= of_previous <= matrix;
    atomicAdd(counts + matrix, 1);
  });
  in_order = __syncthreads_and(in_order);

  const Index rows = counts[threadIdx.x] * kernel.member_rows.value;
  const Index first_member = sum_before(counts[threadIdx.x], of_warps[0]);
  const Index first_row = first_member * kernel.member_rows.value;
  Index tile = sum_before((rows + kTileLength - 1) / kTileLength, of_warps[1]);
  for (Index row = 0; row < rows; row += kTileLength)
    kernel.groups->tiles[tile++] = {Index(threadIdx.x), first_row + row, first_row + rows};
  if (threadIdx.x == kThreads - 1)
    kernel.groups->tile_count = tile, kernel.groups->in_place = kUsable && in_order;

  if (in_order) {
    for (Index member = threadIdx.x; member < kernel.members; member += kThreads)
      kernel.order[member] = member;
    return;
  }
  counts[threadIdx.x] = first_member;
  __syncthreads();
  each_member(kernel, [&](Index member, Index matrix, Index) {
    kernel.order[atomicAdd(counts + matrix, 1)] = member;
  });
}

/// Copies the rows of `a` in their sorted order, a warp to a row and `kWidth` elements to a lane.
template <class Kernel, int kWidth>
__forceinline__ void copy_rows(const Kernel& kernel) {
  if (kernel.groups->in_place) return;
  for (Index row = (Index(blockIdx.x) * blockDim.x + threadIdx.x) / 32; row < kernel.columns;
       row += gridDim.x * blockDim.x / 32) {
    Index member = row;
    const Index own_row = kernel.member_rows.take_from(member);
    const auto* from = kernel.q + kernel.locate(kernel.order[member]).q + own_row * kernel.a_row;
#pragma unroll 4
    for (Index k = threadIdx.x % 32 * kWidth; k < kernel.depth; k += 32 * kWidth) {
      using Chunk = Pack<typename Kernel::Element, kWidth>;
      *reinterpret_cast<Chunk*>(kernel.sorted + row * kernel.q_row + k) =
          *reinterpret_cast<const Chunk*>(from + k);
    }
  }
}

}  // namespace grouping
