#pragma once

#include <cstdint>
#include <span>

#include "wootz/dtype.h"

namespace wootz::cpu {

/// The most vectors that one pass over a matrix serves.
inline constexpr int64_t kMaxVectors = 4;

/// Rows up to this length have kernels that keep a whole row, or its sums, in registers.
inline constexpr int64_t kShortRow = 32;

/// A stretch of a matrix's rows that is not masked, and what it is scaled by.
struct Run {
  int64_t begin, end;
  double scale;
  /// How many elements ahead of each load to prefetch.
  int64_t ahead;
};

/// Rows of a matrix against a few vectors. Only the elements in `runs` are read.
struct VectorWork {
  const char* matrix;
  int64_t row_stride;
  int64_t rows;
  std::span<const Run> runs;
  /// Vectors and sums are in the type that sums are made in, one vector after the other.
  const char* vectors;
  int64_t vector_pitch;
  int64_t vector_count;
  char* sums;
  int64_t sum_pitch;
};

struct VectorKernels {
  /// sums[v][row] = the row dotted with vector v.
  void (*dot)(const VectorWork& work);
  /// sums[v] += each row times vectors[v][row].
  void (*combine)(const VectorWork& work);
  /// Converts `count` adjacent elements; it may write up to a vector more.
  void (*convert)(char* to, const char* from, int64_t count);
};

VectorKernels vector_kernels(Dtype dtype);

}  // namespace wootz::cpu
