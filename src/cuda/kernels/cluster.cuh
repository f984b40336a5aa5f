// How the blocks of a cluster, which share one row, join their totals. It needs sm_90.

#pragma once

#include "reduce.cuh"

/// Every thread calls it first. No block may be written to before it has.
__forceinline__ void enter_cluster() { asm volatile("barrier.cluster.arrive.relaxed;"); }

/// Hides from the compiler that it has seen the value. It would else keep every address and bound
/// from one pass to the next, in the registers that the row needs.
__forceinline__ int afresh(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// Leaves in every thread the join of the totals that each block's threads agree on. `kTurn` counts
/// the calls in a kernel, and gives each its own memory.
template <int kBlocks, int kTurn, class Total>
__forceinline__ void join_cluster(Total& total, int block) {
  constexpr int kWords = sizeof(Total) / 4;
  __shared__ u32 parts[kBlocks][kWords];
  if (kTurn == 0) asm volatile("barrier.cluster.wait;" ::: "memory");
  if (threadIdx.x < kBlocks) {
    u32 remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(remote)
        : "r"(u32(__cvta_generic_to_shared(parts[block]))), "r"(threadIdx.x));
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      asm volatile("st.shared::cluster.u32 [%0], %1;" ::"r"(remote + 4 * i),
                   "r"(reinterpret_cast<u32*>(&total)[i])
                   : "memory");
  }
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  total = Total();
#pragma unroll
  for (int other = 0; other < kBlocks; ++other)
    total.join(from_words<Total>([&](int i) { return reinterpret_cast<volatile u32*>(parts[other])[i]; }));
}
