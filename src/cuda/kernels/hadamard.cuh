// The Walsh-Hadamard transform of rows of `kLength`. A block takes whole rows. An element's number in
// it is, from the high bits down: a pack of its thread, its warp, its lane, and its place in the pack.

#pragma once

#include "types.cuh"

namespace hadamard {

constexpr int kWarps = 8, kPack = 8, kOfWarp = 32 * kPack, kRound = kWarps * kOfWarp;

/// The butterflies between values that are from `kFirst` to less than `kEnd` apart.
template <int kFirst, int kEnd, class Sum, int kCount>
__forceinline__ void in_registers(Sum (&values)[kCount]) {
#pragma unroll
  for (int apart = kFirst; apart < kEnd && apart < kCount; apart *= 2) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i & apart) continue;
      const Sum sum = values[i] + values[i + apart];
      values[i + apart] = values[i] - values[i + apart];
      values[i] = sum;
    }
  }
}

template <int kLength, bool kAligned, class In, class Out>
__forceinline__ void transform(const In* in, Out* out, Index count, f64 scale) {
  using Sum = decltype(widen(In()));
  constexpr int kPacks = kLength > kRound ? kLength / kRound : 1;
  const Index first = Index(blockIdx.x) * kPacks * kRound + threadIdx.x * kPack;
  Sum values[kPacks * kPack];
#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    const Index at = first + i * kRound;
    Pack<In, kPack> pack;
    kAligned ? pack.template load<true>(in + at, count - at) : pack.pick(in, at, 1, count - at);
#pragma unroll
    for (int j = 0; j < kPack; ++j) values[i * kPack + j] = widen(pack.of[j]);
  }
  in_registers<1, kLength>(values);
#pragma unroll
  for (int apart = 1; apart < 32 && apart * kPack < kLength; apart *= 2) {
    const Sum sign = threadIdx.x & apart ? -1 : 1;
#pragma unroll
    for (Sum& value : values) value = ::fma(value, sign, __shfl_xor_sync(~0U, value, apart));
  }

  if constexpr (kLength > kOfWarp) {
    __shared__ Pack<Sum, kPack> packs[kPacks][32 * kWarps];
#pragma unroll
    for (int i = 0; i < kPacks * kPack; ++i) packs[i / kPack][threadIdx.x].of[i % kPack] = values[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      Sum* own = reinterpret_cast<Sum*>(packs[i]) + threadIdx.x;
      Sum of_warps[kWarps];
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) of_warps[warp] = own[warp * kOfWarp];
      in_registers<1, kLength / kOfWarp>(of_warps);
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) own[warp * kOfWarp] = of_warps[warp];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPacks * kPack; ++i) values[i] = packs[i / kPack][threadIdx.x].of[i % kPack];
  }

#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    Pack<Out, kPack> pack;
#pragma unroll
    for (int j = 0; j < kPack; ++j) pack.of[j] = to<Out>(values[i * kPack + j] * Sum(scale));
    pack.template store<true>(out + first + i * kRound, count - first - i * kRound);
  }
}

}  // namespace hadamard
