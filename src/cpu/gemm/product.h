#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cpu/gemm/codes.h"
#include "cpu/gemm/microkernels.h"
#include "kernel/backend.h"

namespace wootz::cpu {

/// One batch element's mask. Without data, every block has scale 1.
struct Mask {
  /// The scale of the block that holds an element; 0 if it is skipped.
  double at(int64_t row, int64_t column) const {
    if (data == nullptr) return 1;
    const int64_t i = (row >> shift) * strides.line + (column >> shift) * strides.lane;
    if (dtype == bool_) return data[i] != 0 ? 1 : 0;
    return dtype == float32 ? reinterpret_cast<const float*>(data)[i]
                            : reinterpret_cast<const double*>(data)[i];
  }
  Mask transposed() const { return {data, dtype, {strides.lane, strides.line}, shift}; }

  const char* data = nullptr;
  Dtype dtype = bool_;
  TileStrides strides{};
  int shift = 0;
};

/// The batch elements that multiply by one matrix `b`. Their rows are taken as those of one matrix,
/// so that `b` is packed once: that is what makes a mixture of experts a few large products.
struct Product {
  struct Member {
    int64_t batch;
    const char* a;
  };

  const char* a_row(int64_t row) const { return members[row / m].a + row % m * a_row_bytes; }

  std::span<const Member> members;
  /// Rows of one member, and of all.
  int64_t m, rows;
  int64_t a_row_bytes;
  const char* b;
  /// Stands for `b` if that is quantized.
  Codes quantized;
  int64_t k;
  Mask mask_out, mask_lhs, mask_rhs;
};

/// The part of a product that one task computes.
struct Piece {
  int64_t row, rows;
  int64_t column, columns;
  int64_t k_begin, k_end;
};

/// Takes a piece's sums, which are in the widened dtype.
class SumSink {
 public:
  virtual ~SumSink() = default;
  /// Where the sums of a piece may be made in place, with their rows `n` apart; else null.
  virtual char* in_place(const Piece& piece) const = 0;
  /// Takes finished sums, whose rows are `Method::sum_pitch` apart, if they were not made in place.
  virtual void take(const char* sums, int64_t row, int64_t rows, int64_t column, int64_t columns) const = 0;
};

/// A way to compute pieces, and the pieces that suit it.
class Method {
 public:
  virtual ~Method() = default;
  virtual void compute(const Product& product, const Piece& piece, char* scratch,
                       const SumSink& sink) const = 0;
  virtual std::string_view name() const = 0;

  int64_t piece_rows = 0, piece_columns = 0;
  /// The order of a sum depends on this alone, so it must not depend on the number of threads.
  int64_t piece_depth = 0;
  int64_t sum_pitch = 0;
  int64_t scratch_bytes = 0;
};

/// `rows` is how many a product is expected to have; `count` how many products there are.
std::unique_ptr<Method> packed_method(const MatmulKernel& kernel, int64_t rows, int64_t count);
/// For at most kMaxVectors rows or columns, or a complex one: streams the matrix once, with no packing.
std::unique_ptr<Method> vector_method(const MatmulKernel& kernel, bool matrix_is_a);
/// For a quantized `b`: the packed method, or for a few rows one that decodes in registers.
std::unique_ptr<Method> quantized_method(const MatmulKernel& kernel, int64_t rows, int64_t count);

}  // namespace wootz::cpu
