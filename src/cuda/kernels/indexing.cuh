// Updates of elements that other threads may update too, and ways to find positions.

#pragma once

#include "scan.cuh"

namespace atomic {

template <class T, class Combine>
__forceinline__ void update(T* place, Combine combine) {
  using Bits = Choice<sizeof(T) == 8, u64, u32>;
  Bits* word = reinterpret_cast<Bits*>(place);
  for (Bits seen = *static_cast<volatile Bits*>(word), expected = ~seen; seen != expected;) {
    expected = seen;
    T value;
    memcpy(&value, &seen, sizeof value);
    value = combine(value);
    Bits wanted;
    memcpy(&wanted, &value, sizeof value);
    if (wanted != seen) seen = atomicCAS(word, expected, wanted);
  }
}

template <class T>
__forceinline__ void add(T* place, T x) {
  if constexpr (same<T, c64>) {
    atomicAdd(&place->re, x.re), atomicAdd(&place->im, x.im);
  } else {
    atomicAdd(reinterpret_cast<decltype(op::wrapping(x))*>(place), op::wrapping(x));
  }
}

template <class T>
__forceinline__ void multiply(T* place, T x) {
  update(place, [&](T old) -> T {
    if constexpr (same<T, c64>)
      return {old.re * x.re - old.im * x.im, old.re * x.im + old.im * x.re};
    else
      return op::multiply(old, x);
  });
}

template <class T>
__forceinline__ void minimum(T* place, T x) {
  if constexpr (is_float<T>)
    update(place, [&](T old) { return op::minimum(old, x); });
  else
    atomicMin(place, x);
}

template <class T>
__forceinline__ void maximum(T* place, T x) {
  if constexpr (is_float<T>)
    update(place, [&](T old) { return op::maximum(old, x); });
  else
    atomicMax(place, x);
}

}  // namespace atomic

/// Counts the elements of a sorted sequence that come before each value, with NaN last.
template <bool kCountsEqual, class Kernel>
__forceinline__ void search(const Kernel& kernel) {
  const Index at = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= kernel.count) return;
  const auto value = kernel.values[at];
  Index first = 0;
  for (Index last = kernel.length; first < last;) {
    const Index middle = first + (last - first) / 2;
    const auto element = kernel.sequence[middle];
    const bool precedes =
        kCountsEqual ? element <= value || value != value : !(element >= value) && element == element;
    precedes ? first = middle + 1 : last = middle;
  }
  kernel.out[at] = first;
}

/// Lists where one block of a mask is true.
template <int kThreads, int kEach, class Kernel>
__forceinline__ void list_true(const Kernel& kernel) {
  Scanner<reducer::sum, i32, kThreads, 1, false, kEach, 1> scanner{{int(threadIdx.x), 0}};
  const Index first = Index(blockIdx.x) * kThreads * kEach;
  i32 wanted[kEach];
  Pack<i32, 1> before[kEach];
#pragma unroll
  for (int k = 0; k < kEach; ++k)
    before[k].of[0] = wanted[k] =
        first + scanner.place(k) < kernel.size && kernel.mask[first + scanner.place(k)] != 0;
  scanner.template scan<false>(before);
  const Index start = kernel.starts[blockIdx.x];
#pragma unroll
  for (int k = 0; k < kEach; ++k) {
    // A mask in shared memory may have changed since it was counted.
    if (wanted[k] && start + before[k].of[0] < kernel.room)
      kernel.out[start + before[k].of[0]] = first + scanner.place(k);
  }
}
