// A bitonic network, for rows that fit in one block's registers.

#pragma once

#include "sort_keys.cuh"

namespace network {

struct Pair {
  __forceinline__ bool operator<(const Pair& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
  u64 key;
  u32 position;
};

/// `kLanes` threads share a row, with `kEach` adjacent places each.
template <class Keys, int kThreads, int kLanes, int kEach>
struct Sorter {
  using Key = typename Keys::Key;
  /// A position has 16 bits, below those of its key.
  using Item = Choice<!Keys::kPositions, Key,
                      Choice<sizeof(typename Keys::Bits) <= 2, u32, Choice<sizeof(Key) == 4, u64, Pair>>>;
  static constexpr bool kPairs = same<Item, Pair>;

  static __forceinline__ Item item_of(Key key, u32 position) {
    if constexpr (kPairs)
      return {key, position};
    else
      return Keys::kPositions ? Item(key) << 16 | position : key;
  }

  static __forceinline__ auto result_of(Item item) {
    if constexpr (kPairs)
      return item.position;
    else if constexpr (Keys::kPositions)
      return u32(item & 0xFFFF);
    else
      return Keys::decode(item);
  }

  static __forceinline__ Item pick(bool smaller, Item a, Item b) {
    if constexpr (sizeof(Item) == 4)
      return smaller ? min(a, b) : max(a, b);
    else
      return (b < a) == smaller ? b : a;
  }

  /// Orders each pair of this thread's places that differ by the bits of `mask`.
  __forceinline__ void order_own(int mask) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if ((i ^ mask) < i) continue;
      const Item a = items[i], b = items[i ^ mask];
      const bool swap = b < a;
      items[i] = sizeof(Item) == 4 ? pick(true, a, b) : swap ? b : a;
      items[i ^ mask] = sizeof(Item) == 4 ? pick(false, a, b) : swap ? a : b;
    }
  }

  template <int kApart>
  __forceinline__ void merge_own() {
    if constexpr (kApart > 0) order_own(kApart), merge_own<kApart / 2>();
  }

  template <int kSize>
  __forceinline__ void sort_own() {
    if constexpr (kSize > 1) sort_own<kSize / 2>(), order_own(kSize - 1), merge_own<kSize / 4>();
  }

  /// Meets the thread that differs by `mask`; with `kMirrored`, its places in reverse.
  template <bool kMirrored>
  __forceinline__ void order_with(int mask, bool smaller, Item* shared) {
    Item other[kEach];
    if (kLanes <= 32 || mask < 32) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const Item own = items[kMirrored ? kEach - 1 - i : i];
        if constexpr (kPairs)
          other[i] = {__shfl_xor_sync(~0U, own.key, mask), __shfl_xor_sync(~0U, own.position, mask)};
        else
          other[i] = __shfl_xor_sync(~0U, own, mask);
      }
#pragma unroll
      for (int i = 0; i < kEach; ++i) items[i] = pick(smaller, items[i], other[i]);
    } else {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kEach; ++i)
        shared[i * kThreads + threadIdx.x] = items[kMirrored ? kEach - 1 - i : i];
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kEach; ++i)
        items[i] = pick(smaller, items[i], shared[i * kThreads + (threadIdx.x ^ mask)]);
    }
  }

  template <class Kernel>
  __forceinline__ void run(const Kernel& kernel) {
    extern __shared__ Word<16> memory[];
    Item* shared = reinterpret_cast<Item*>(memory);
    const int lane = threadIdx.x % kLanes;
    const Index row = Index(blockIdx.x) * (kThreads / kLanes) + threadIdx.x / kLanes;
    const int length = row < kernel.rows ? kernel.length : 0;
    // Which thread starts with which element does not matter.
    typename Keys::Bits loaded[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (i * kLanes + lane < length) loaded[i] = kernel.in[row * kernel.row_stride + i * kLanes + lane];
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int at = i * kLanes + lane;
      items[i] = item_of(at < length ? Keys::encode(loaded[i]) : Keys::kAll, at);
    }

    sort_own<kEach>();
#pragma unroll 1
    for (int group = 2; group <= kLanes; group *= 2) {
      order_with<true>(group - 1, (lane & group / 2) == 0, shared);
#pragma unroll 1
      for (int apart = group / 4; apart > 0; apart /= 2)
        order_with<false>(apart, (lane & apart) == 0, shared);
      merge_own<kEach / 2>();
    }

    // A spare item after every 32 keeps the threads on different banks.
    const auto padded = [](int at) { return at + at / 32; };
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kEach; ++i) shared[padded(threadIdx.x * kEach + i)] = items[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int at = i * kLanes + lane;
      if (at < length)
        kernel.out[row * length + at] = result_of(shared[padded((threadIdx.x - lane) * kEach + at)]);
    }
  }

  Item items[kEach];
};

}  // namespace network
