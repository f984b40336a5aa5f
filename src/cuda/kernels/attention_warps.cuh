// The products of attention on sm_80 and later: with mma.sync for half types, and with FMA for the
// others. A warp makes `kStacked` sets of 16 rows, which share their loads of the other operand.

#pragma once

#include "attention.cuh"

namespace attention {

constexpr int kWarps = 4;

/// Rows of an operand in shared memory.
template <class T, int kRows, int kColumns>
struct Panel {
  static constexpr int kChunk = 16 / sizeof(T);
  // A chunk of padding puts neighbouring rows in different banks.
  using Row = T[kColumns + kChunk];

  /// Starts to load `row_count` rows of `count` elements from `source(row)`. The rest becomes zero.
  template <bool kAligned, class Source>
  __forceinline__ void load(Source source, Index row_count, Index count) {
    constexpr u32 kPerRow = kColumns / kChunk, kThreads = 32 * kWarps;
#pragma unroll(kAligned ? 16 : 2)
    for (u32 first = 0; first < kRows * kPerRow; first += kThreads) {
      constexpr bool kEven = kThreads % kPerRow == 0;
      const int row = kEven ? first / kPerRow + threadIdx.x / kPerRow : (first + threadIdx.x) / kPerRow;
      const int column = (kEven ? threadIdx.x : first + threadIdx.x) % kPerRow * kChunk;
      if (kRows * kPerRow % kThreads != 0 && row >= kRows) break;
      const Index left = row < row_count ? count - column : 0;
      if constexpr (kAligned) {
        copy_async(&rows[row][column], source(row) + column, left > 0);
      } else {
        reinterpret_cast<Pack<T, kChunk>*>(&rows[row][column])->pick(source(row) + column, 0, 1, left);
      }
    }
  }

  /// The same for rows that are `stride` apart.
  template <bool kAligned>
  __forceinline__ void load(const T* first, i64 stride, Index row_count, Index count) {
    load<kAligned>([&](int row) { return first + row * stride; }, row_count, count);
  }

  alignas(16) Row rows[kRows];
};

template <int kChunk, class T>
__forceinline__ Pack<T, kChunk> chunk_at(const T* from) {
  return *reinterpret_cast<const Pack<T, kChunk>*>(from);
}

/// Adds each row of `a` times each row of `b`.
template <class Sum, int kStacked, int kCount, class T, int kPitch>
__forceinline__ void add_dots(Sum (&sums)[kStacked][kCount], const T (*a)[kPitch], const T (*b)[kPitch]) {
  constexpr int kChunk = 16 / sizeof(T), kDepth = kPitch - kChunk;
  if constexpr (sizeof(T) == 2) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
      u32 left[kStacked][4], right[4];
#pragma unroll
      for (int set = 0; set < kStacked; ++set)
        load_matrices<false>(left[set], &a[16 * set + lane % 16][k + lane / 16 * 8]);
#pragma unroll
      for (int i = 0; i < kCount; i += 8) {
        load_matrices<false>(right, &b[2 * i + lane % 16][k + lane / 16 * 8]);
#pragma unroll
        for (int set = 0; set < kStacked; ++set) {
          mma<T>(sums[set] + i, left[set], right[0], right[2]);
          mma<T>(sums[set] + i + 4, left[set], right[1], right[3]);
        }
      }
    }
  } else {
#pragma unroll 2
    for (int k = 0; k < kDepth; k += kChunk) {
      Pack<T, kChunk> left[2 * kStacked];
#pragma unroll
      for (int row = 0; row < 2 * kStacked; ++row)
        left[row] = chunk_at<kChunk>(&a[8 * row + Lanes<T>::row()][k]);
#pragma unroll
      for (int column = 0; column < kCount / 2; ++column) {
        const int i = column / 2 * 4 + column % 2;
        const auto right = chunk_at<kChunk>(&b[Lanes<T>::score(i)][k]);
#pragma unroll
        for (int n = 0; n < 2 * kStacked * kChunk; ++n) {
          const int row = n % (2 * kStacked), j = n / (2 * kStacked);
          Sum& sum = sums[row / 2][i + row % 2 * 2];
          sum = fma(left[row].of[j], right.of[j], sum);
        }
      }
    }
  }
}

/// Adds the rows of `b`, from `column` on, under `weights`, which lie as scores do.
template <class Sum, int kStacked, int kCount, int kWeights, class T, int kPitch>
__forceinline__ void add_weighted(Sum (&sums)[kStacked][kCount], const Sum (&weights)[kStacked][kWeights],
                                  const T (*b)[kPitch], int column = 0) {
  if constexpr (sizeof(T) == 2) {
    const int lane = threadIdx.x % 32;
    Rounded<T, kWeights> left[kStacked];
#pragma unroll
    for (int set = 0; set < kStacked; ++set) left[set].set(weights[set]);
#pragma unroll
    for (int slice = 0; slice < kWeights / 8; ++slice) {
#pragma unroll
      for (int i = 0; i < kCount; i += 8) {
        u32 right[4];
        load_matrices<true>(right, &b[16 * slice + lane % 16][column + 2 * i + lane / 16 * 8]);
#pragma unroll
        for (int set = 0; set < kStacked; ++set) {
          mma<T>(sums[set] + i, left[set].slices[slice], right[0], right[1]);
          mma<T>(sums[set] + i + 4, left[set].slices[slice], right[2], right[3]);
        }
      }
    }
  } else {
    constexpr int kChunk = 16 / sizeof(T);
#pragma unroll 1
    for (int quarter = 0; quarter < 4; ++quarter) {
#pragma unroll
      for (int own = 0; own < kWeights / 2; ++own) {
        T left[2 * kStacked];
#pragma unroll
        for (int row = 0; row < 2 * kStacked; ++row) {
          left[row] = __shfl_sync(kAllLanes, weights[row / 2][own / 2 * 4 + row % 2 * 2 + own % 2],
                                  Lanes<T>::lane_of(quarter));
        }
#pragma unroll
        for (int i = 0; i < kCount; i += 2 * kChunk) {
          const auto right =
              chunk_at<kChunk>(&b[own / 2 * 8 + quarter * 2 + own % 2][column + Lanes<T>::feature(i)]);
#pragma unroll
          for (int n = 0; n < 2 * kStacked * kChunk; ++n) {
            const int row = n / kChunk, j = n % kChunk;
            Sum& sum = sums[row / 2][i + j / 2 * 4 + row % 2 * 2 + j % 2];
            sum = fma(left[row], right.of[j], sum);
          }
        }
      }
    }
  }
}

}  // namespace attention
