// Reducers, and how the threads and blocks that share a row join theirs. No order of joining
// depends on timing.

#pragma once

#include "elementwise.cuh"

/// A reducer starts as its identity. `take` adds an element that comes after all it has taken;
/// `join` adds another reducer, and is commutative.
namespace reducer {

template <class T>
__forceinline__ T largest() {
  if constexpr (is_float<T>) {
    return __int_as_float(0x7F800000);
  } else {
    return T(~0ULL >> (64 - 8 * sizeof(T) + op::is_signed<T>));
  }
}

template <class T>
__forceinline__ T smallest() {
  if constexpr (is_float<T>) {
    return -largest<T>();
  } else {
    return ~largest<T>();
  }
}

#define WOOTZ_REDUCER(name, identity, combine)                               \
  template <class T>                                                         \
  struct name {                                                              \
    __forceinline__ void take(T x, Index) { value = op::combine(value, x); } \
    __forceinline__ void join(name other) { take(other.value, 0); }          \
    __forceinline__ T result() const { return value; }                       \
    T value = identity;                                                      \
  };

WOOTZ_REDUCER(sum, 0, add)
WOOTZ_REDUCER(prod, 1, multiply)
WOOTZ_REDUCER(min, largest<T>(), minimum)
WOOTZ_REDUCER(max, smallest<T>(), maximum)

/// The first NaN wins, and else the first extreme.
template <class T, bool kLarger>
struct Position {
  static __forceinline__ bool beats(T x, T best) {
    return !(kLarger ? x <= best : x >= best) && best == best;
  }
  __forceinline__ void take(T x, Index at) {
    if (beats(x, value)) value = x, position = at;
  }
  __forceinline__ void join(Position other) {
    if (beats(other.value, value) || (!beats(value, other.value) && other.position < position)) *this = other;
  }
  __forceinline__ Index result() const { return position; }

  T value = kLarger ? smallest<T>() : largest<T>();
  Index position = 0;
};

template <class T>
using argmin = Position<T, false>;
template <class T>
using argmax = Position<T, true>;

/// The reducers of neighbouring rows that one thread has.
template <class Reducer, int kCount>
struct Several {
  __forceinline__ void join(const Several& other) {
#pragma unroll
    for (int j = 0; j < kCount; ++j) of[j].join(other.of[j]);
  }
  Reducer of[kCount];
};

}  // namespace reducer

template <bool kFirst, class A, class B>
struct Chooser {
  using Type = A;
};
template <class A, class B>
struct Chooser<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using Choice = typename Chooser<kFirst, A, B>::Type;

/// A `Total` whose 32-bit words are `word(0)`, `word(1)`, ...
template <class Total, class WordAt>
__forceinline__ Total from_words(WordAt word) {
  Total total;
#pragma unroll
  for (int i = 0; i < sizeof(Total) / 4; ++i) reinterpret_cast<u32*>(&total)[i] = word(i);
  return total;
}

/// True in the block that is the last of `count` to get here. The counter ends as zero again.
__forceinline__ bool is_last_block(u32* counter, Index count) {
  __threadfence();
  __syncthreads();
  const bool last = __syncthreads_or(threadIdx.x == 0 && atomicInc(counter, u32(count - 1)) == count - 1);
  __threadfence();
  return last;
}

/// The `kLanes` threads that share one of a block's `kRows` rows. Every thread of the block must
/// make each call.
template <int kLanes, int kRows, bool kAcross>
struct Team {
  static constexpr int kApart = kAcross ? kRows : 1;
  static constexpr int kInWarp = kApart >= 32 ? 1 : kLanes < 32 / kApart ? kLanes : 32 / kApart;
  static constexpr int kWarps = kLanes / kInWarp;

  /// Leaves the row's total in all its threads.
  template <class Total>
  __forceinline__ void join(Total& total) const {
    join_in_warp<kInWarp>(total);
    if constexpr (kWarps > 1) {
      __shared__ Word<sizeof(Total)> shared[kWarps][kRows];
      auto* parts = reinterpret_cast<Total(*)[kRows]>(shared);
      __syncthreads();
      if (lane % kInWarp == 0) parts[lane / kInWarp][slot] = total;
      __syncthreads();
      if constexpr (kWarps > 8 && kWarps <= kInWarp) {
        total = parts[lane % kWarps][slot];
        join_in_warp<kWarps>(total);
      } else {
        total = parts[0][slot];
#pragma unroll
        for (int warp = 1; warp < kWarps; ++warp) total.join(parts[warp][slot]);
      }
    }
  }

  template <int kCount, class Total>
  __forceinline__ void join_in_warp(Total& total) const {
#pragma unroll
    for (int step = 1; step < kCount; step *= 2) {
      total.join(from_words<Total>(
          [&](int i) { return __shfl_xor_sync(~0U, reinterpret_cast<u32*>(&total)[i], step * kApart); }));
    }
  }

  template <class Total>
  __forceinline__ void leave(const Total& total, Total* parts, Index split) const {
    if (lane == 0) parts[split * kRows + slot] = total;
  }

  /// Joins what all the blocks left.
  template <class Total>
  __forceinline__ void collect(Total& total, const Total* parts, Index splits) const {
    total = Total();
#pragma unroll 4
    for (Index split = lane; split < splits; split += kLanes) {
      total.join(from_words<Total>(
          [&](int i) { return reinterpret_cast<const volatile u32*>(parts + split * kRows + slot)[i]; }));
    }
    join(total);
  }

  int lane, slot;
};
