#pragma once

#include <cstdint>

#include "cpu/copy.h"
#include "wootz/dtype.h"

namespace wootz::cpu {

/// A corner of a matrix in memory, with the steps between rows (`line`) and columns (`lane`).
struct Matrix {
  const char* data;
  TileStrides strides;
};

/// The replaceable inner pieces of the GEMM, for one dtype.
///
/// Operands are packed in blocks of `depth` values of k. A strip of `a` is its blocks for up to
/// `rows` rows, one after the other; a panel of `b` is its blocks for up to `columns` columns.
/// A block that is not live keeps its place and is never touched.
struct Microkernel {
  int64_t rows, columns, depth;
  int64_t a_block_bytes, b_block_bytes;
  /// Packs one block, of `row_count` rows that start at `starts`, times `scale`. If k is not
  /// adjacent in memory, the rows must be.
  void (*pack_a)(char* to, const char* const* starts, int64_t k_stride, int64_t row_count, int64_t depth,
                 double scale, TileCopy copy);
  void (*pack_b)(char* to, Matrix from, int64_t depth, int64_t column_count, double scale, TileCopy copy);

  struct Tile {
    const char* a;
    const char* b;
    /// One bit for each block to multiply.
    uint64_t live;
    /// The k of the whole strip, which may end inside its last block.
    int64_t total_depth;
    /// Sums, with rows `c_stride` bytes apart. They are added to if `accumulate`, else set.
    char* c;
    int64_t c_stride;
    bool accumulate;
    int64_t row_count, column_count;
    /// The strip that comes next, to prefetch.
    const char* next_a;
  };
  void (*multiply)(const Tile& tile);
  /// Of the elements that `pack_a` and `pack_b` give to `copy`.
  size_t copied_item;
  /// `multiply` needs an `amx::Session`, and zeros in the rest of a last block of `b`.
  bool uses_amx = false;
};

/// With `scaled`, packing may be given a scale other than 1.
Microkernel microkernel(Dtype dtype, bool scaled);

}  // namespace wootz::cpu
