// What all our matrix products share. They see out = p q', where p has `rows` by k elements and q
// has `columns` by k. Usually p is `a`; when `Kernel::kSwapped` it is `b`, and out is transposed. With
// `Kernel::kQuantized` it always is, and offsets in p number the values that codes.cuh decodes.
//
// The generated `Kernel` gives the types and constants, `locate(batch)`, and the epilogue as
// `finish(batch, row, column, sums)`, which takes `kRun` sums along a row of the true result.

#pragma once

#include "codes.cuh"
#include "elementwise.cuh"

constexpr u32 kWholeWarp = ~0U;

/// One scale for each block of a matrix; 0 skips the block.
template <class T, int kShift>
struct Mask {
  static constexpr bool kPresent = true;
  __forceinline__ T at(Index i, Index j) const {
    return data[(i >> kShift) * i_stride + (j >> kShift) * j_stride];
  }
  const T* data;
  Index i_stride, j_stride;
};

struct NoMask {
  static constexpr bool kPresent = false;
  __forceinline__ bool at(Index, Index) const { return true; }
};

/// One element of the batch.
template <class OfP, class OfQ, class OfOut>
struct Site {
  /// The offsets of its matrices.
  Index p, q;
  Index k_begin, k_end;
  /// By row and k, by column and k, and by row and column.
  OfP of_p;
  OfQ of_q;
  OfOut of_out;
};

/// One end of a segment of k. One that is out of range is reported, and replaced by 0.
template <class T>
__forceinline__ Index checked_end(T given, Index depth, Fault* fault) {
  const i64 end = as_signed(given);
  if (u64(end) <= u64(depth)) return Index(end);
  *fault = {end, i64(depth) + 1};
  return 0;
}

__forceinline__ f32 multiply_add(f32 a, f32 b, f32 c) { return __fmaf_rn(a, b, c); }
__forceinline__ f64 multiply_add(f64 a, f64 b, f64 c) { return __fma_rn(a, b, c); }

/// A sum under an element of `mask_out`. Where that is zero, so is the result, whatever the sum.
template <class Sum, class Scale>
__forceinline__ Sum masked(Sum sum, Scale scale) {
  return scale == 0 ? Sum(0) : sum * Sum(scale);
}

/// What sorting the batch by its matrix of `b` leaves for the product.
struct Groups {
  /// The rows of `a` from `first` to before `last`, in sorted order, all take matrix `matrix`.
  struct Tile {
    Index matrix, first, last;
  };
  Index tile_count;
  /// The rows were in order, and so were not copied.
  Index in_place;
  Tile tiles[1];
};
