// Long rows, a byte of their keys at a time. A sort counts all the bytes at once, and then deals
// the row once for each. A selection counts one byte at a time, from the top, until it has the key
// that it wants, and then deals the row once around that.

#pragma once

#include "scan.cuh"
#include "sort_keys.cuh"

namespace radix {

constexpr int kDigits = 256;
using Count = Choice<sizeof(Index) == 8, u64, u32>;

/// What is known of one row. It starts as zeros.
struct Row {
  /// For each byte: how many keys have each digit, and then where those keys start.
  Count bins[8][kDigits];
  /// In a selection: the top bytes of the wanted key, and how many keys are below those.
  u64 pivot, below;
  u64 arrivals, unused;
};

/// Each of a row's blocks counts part of it, and the last to finish draws the conclusions.
template <class Keys, bool kSelects, class Kernel>
__forceinline__ void count(const Kernel& kernel) {
  constexpr int kEach = 16, kBytes = kSelects ? 1 : sizeof(typename Keys::Bits);
  __shared__ u32 own[kBytes][kDigits];
  const int digit = threadIdx.x;
  const Index index = blockIdx.x / kernel.parts;
  Row& row = static_cast<Row*>(kernel.known)[index];
  const auto* in = kernel.in + index * kernel.row_stride;
  const typename Keys::Key pivot = kSelects ? row.pivot : 0;
  const int lowest = kernel.byte;
  for (int byte = 0; byte < kBytes; ++byte) own[byte][digit] = 0;
  __syncthreads();
  for (Index first = Index(blockIdx.x % kernel.parts) * kEach * kDigits + digit; first < kernel.length;
       first += kernel.parts * kEach * kDigits) {
    typename Keys::Bits loaded[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (first + i * kDigits < kernel.length) loaded[i] = in[first + i * kDigits];
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const auto key = Keys::encode(loaded[i]) >> (kSelects ? 8 * lowest : 0);
      if (first + i * kDigits >= kernel.length || (kSelects && key >> 8 != pivot)) continue;
#pragma unroll
      for (int byte = 0; byte < kBytes; ++byte) atomicAdd(&own[byte][key >> 8 * byte & 255], 1);
    }
  }
  __syncthreads();
  for (int byte = 0; byte < kBytes; ++byte) {
    if (own[byte][digit] != 0) atomicAdd(&row.bins[lowest + byte][digit], Count(own[byte][digit]));
  }
  if (!is_last_block(reinterpret_cast<u32*>(&row.arrivals), kernel.parts)) return;

  const Count below = row.below;
  for (int byte = lowest; byte < lowest + kBytes; ++byte) {
    const Count found = *static_cast<volatile Count*>(&row.bins[byte][digit]);
    const Count start = below + sum_of_earlier_threads<kDigits>(found);
    if (!kSelects) row.bins[byte][digit] = start;
    if (!kSelects || kernel.kth < start || kernel.kth >= start + found) continue;
    row.pivot = u64(pivot) << 8 | digit;
    row.below = start;
    if (byte == 0) row.bins[0][0] = 0, row.bins[0][1] = start, row.bins[0][2] = start + found;
  }
}

/// A tile tells the later ones of its row how many of its keys have a digit, and then how many of
/// all the keys up to its end do. The top bits say which.
constexpr Count kAlone = Count(1) << (8 * sizeof(Count) - 2), kWithEarlier = 2 * kAlone;

/// How many keys have the digit in the `earlier` tiles.
__forceinline__ Count look_back(volatile Count* mine, Index earlier, Count own) {
  // Each look takes a trip to L2, so several are under way.
  constexpr int kAtOnce = 4;
  Count before = 0;
  for (Index back = 1; back <= earlier;) {
    Count seen[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) seen[i] = back + i <= earlier ? mine[-(back + i) * kDigits] : 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (seen[i] == 0) break;
      before += seen[i] & (kAlone - 1);
      back = seen[i] & kWithEarlier ? earlier + 1 : back + 1;
      if (back > earlier) break;
    }
  }
  *mine = kWithEarlier | (before + own);
  return before;
}

/// Moves one tile's keys to their digits' places, in order.
template <class Keys, bool kSelects, int kThreads, int kEach, class Kernel>
__forceinline__ void deal(const Kernel& kernel) {
  using Key = typename Keys::Key;
  using Bits = typename Keys::Bits;
  constexpr int kWarps = kThreads / 32, kTile = kThreads * kEach;
  extern __shared__ Word<16> memory[];
  __shared__ u32 of_warps[kWarps][kDigits];
  __shared__ Index shifts[kDigits];
  __shared__ u32 ticket;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  // Tiles are taken in the order in which blocks start, so none waits for one that is not running.
  if (threadIdx.x == 0) ticket = atomicInc(kernel.tickets, gridDim.x - 1);
  for (int digit = lane; digit < kDigits; digit += 32) of_warps[warp][digit] = 0;
  __syncthreads();
  const Index index = ticket / u32(kernel.tiles), tile = ticket % u32(kernel.tiles);
  const Row& row = static_cast<const Row*>(kernel.known)[index];
  const int valid = op::minimum(kernel.length - tile * kTile, Index(kTile));
  const int first = warp * 32 * kEach + lane;
  const Key pivot = kSelects ? row.pivot : 0;
  const int shift = 8 * kernel.byte;
  const auto digit_of = [&](Key key) -> u32 {
    return kSelects ? (key >= pivot) + (key > pivot) : key >> shift & 255;
  };

  Key keys[kEach];
  const Bits* from = kernel.from_keys + index * kernel.row_stride + tile * kTile + first;
#pragma unroll
  for (int i = 0; i < kEach; ++i) keys[i] = first + 32 * i < valid ? from[32 * i] : 0;
  u32 places[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    // What lies beyond the row's end goes last, and is never stored.
    keys[i] = first + 32 * i >= valid ? Keys::kAll : kernel.is_first ? Keys::encode(keys[i]) : keys[i];
    const u32 digit = digit_of(keys[i]);
    u32 peers = ~0U;
#pragma unroll
    for (int bit = 0; bit < (kSelects ? 2 : 8); ++bit) {
      // In PTX, one predicate serves both the vote and its inversion.
      u32 alike;
      asm volatile(
          "{ .reg .pred p; .reg .b32 t; and.b32 t, %1, %2; setp.ne.u32 p, t, 0;"
          "vote.sync.ballot.b32 %0, p, 0xffffffff; @!p not.b32 %0, %0; }"
          : "=r"(alike)
          : "r"(digit), "r"(1U << bit));
      peers &= alike;
    }
    const u32 earlier = __popc(peers & ((1U << lane) - 1));
    places[i] = of_warps[warp][digit] + earlier;
    __syncwarp();
    if (peers >> lane == 1) of_warps[warp][digit] = places[i] + 1;
    __syncwarp();
  }
  __syncthreads();

  const bool has_digit = threadIdx.x < (kSelects ? 3 : kDigits);
  volatile Count* status = static_cast<Count*>(kernel.statuses) + Index(ticket) * kDigits + threadIdx.x;
  u32 total = 0;
  if (has_digit) {
#pragma unroll
    for (int other = 0; other < kWarps; ++other) total += of_warps[other][threadIdx.x];
    *status = kAlone | total;
  }
  const u32 start = sum_of_earlier_threads<kThreads>(total);
  if (has_digit) {
    u32 running = start;
#pragma unroll
    for (int other = 0; other < kWarps; ++other) {
      const u32 own = of_warps[other][threadIdx.x];
      of_warps[other][threadIdx.x] = running;
      running += own;
    }
  }
  __syncthreads();
  Bits* dealt = reinterpret_cast<Bits*>(memory);
  Count* dealt_positions = reinterpret_cast<Count*>(dealt + kTile);
  Count positions[kEach];
  if constexpr (Keys::kPositions) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const Index at = tile * kTile + first + 32 * i;
      positions[i] =
          kernel.is_first || at >= kernel.length ? at : kernel.from_positions[index * kernel.length + at];
    }
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    places[i] += of_warps[warp][digit_of(keys[i])];
    dealt[places[i]] = keys[i];
    if (Keys::kPositions) dealt_positions[places[i]] = positions[i];
  }
  if (has_digit) {
    shifts[threadIdx.x] =
        index * kernel.length + row.bins[kernel.byte][threadIdx.x] + look_back(status, tile, total) - start;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int at = i * kThreads + threadIdx.x;
    if (at >= valid) break;
    const Key key = dealt[at];
    const Index to = shifts[digit_of(key)] + at;
    if constexpr (Keys::kPositions) kernel.to_positions[to] = dealt_positions[at];
    if (!Keys::kPositions || !kernel.is_last) kernel.to_keys[to] = kernel.is_last ? Keys::decode(key) : key;
  }
}

}  // namespace radix
