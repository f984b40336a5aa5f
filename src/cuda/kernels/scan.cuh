// Scans by the threads that share a row. No order of combining depends on timing.

#pragma once

#include "reduce.cuh"

namespace reducer {
WOOTZ_REDUCER(logsumexp, smallest<T>(), logaddexp)
}

/// In each round a thread has `kPacks` runs of `kVector` adjacent elements. A warp's elements lie
/// together, so only one total for each warp goes through shared memory.
template <template <class> class Reducer, class T, int kLanes, int kRows, bool kAcross, int kPacks,
          int kVector>
struct Scanner {
  using Crew = Team<kLanes, kRows, kAcross>;
  static constexpr int kInWarp = Crew::kInWarp, kApart = Crew::kApart;
  using Carried = Reducer<Choice<is_float<T>, f64, T>>;

  static __forceinline__ T identity() { return Reducer<T>().value; }
  static __forceinline__ T combine(T a, T b) {
    Reducer<T> total{a};
    total.take(b, 0);
    return total.value;
  }

  /// Where run `k` starts in a round.
  __forceinline__ int place(int k) const {
    return ((team.lane / kInWarp * kPacks + k) * kInWarp + team.lane % kInWarp) * kVector;
  }

  /// Scans one round in place. Every thread of the block must call it.
  template <bool kInclusive>
  __forceinline__ void scan(Pack<T, kVector> (&x)[kPacks]) {
    const int in_warp = team.lane % kInWarp;
    T before[kPacks], total = identity();
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
#pragma unroll
      for (int j = 1; j < kVector; ++j) x[k].of[j] = combine(x[k].of[j - 1], x[k].of[j]);
      T running = x[k].of[kVector - 1];
      before[k] = total;
      if constexpr (kInWarp > 1) {
#pragma unroll
        for (int step = 1; step < kInWarp; step *= 2) {
          const T earlier = __shfl_up_sync(~0U, running, step * kApart);
          if (in_warp >= step) running = combine(earlier, running);
        }
        const T earlier = __shfl_up_sync(~0U, running, kApart);
        if (in_warp > 0) before[k] = combine(total, earlier);
        running = __shfl_sync(~0U, running, threadIdx.x % 32 + (kInWarp - 1 - in_warp) * kApart);
      }
      total = combine(total, running);
    }

    T of_warps = identity();
    if constexpr (Crew::kWarps > 1) {
      __shared__ T parts[Crew::kWarps][kRows];
      __syncthreads();
      if (in_warp == 0) parts[team.lane / kInWarp][team.slot] = total;
      __syncthreads();
      total = identity();
#pragma unroll 8
      for (int warp = 0; warp < Crew::kWarps; ++warp) {
        if (warp == team.lane / kInWarp) of_warps = total;
        total = combine(total, parts[warp][team.slot]);
      }
    }

    const T base = T(carried.value);
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      const T start = combine(base, combine(of_warps, before[k]));
#pragma unroll
      for (int j = kVector; j-- > 0;)
        x[k].of[j] = kInclusive ? combine(start, x[k].of[j])
                     : j == 0   ? start
                                : combine(start, x[k].of[j - 1]);
    }
    carried.take(total, 0);
  }

  Crew team;
  /// The rounds so far; floats in float64.
  Carried carried;
};

/// The sum of `value` over the block's threads before this one.
template <int kThreads, class T>
__forceinline__ T sum_of_earlier_threads(T value) {
  Pack<T, 1> x[1] = {{value}};
  Scanner<reducer::sum, T, kThreads, 1, false, 1, 1>{{int(threadIdx.x), 0}}.template scan<false>(x);
  return x[0].of[0];
}
