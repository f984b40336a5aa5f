#pragma once

#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "kernel/call.h"
#include "kernel/fused.h"
#include "kernel/quantization.h"

namespace wootz {

/// An array that a kernel reads in place.
struct Operand {
  int buffer;
  Dtype dtype;
  Layout layout;
};

/// Integers of 32 or 64 bits that pick positions on one axis. Negative ones count from its end.
struct IndexOperand {
  Operand indices;
  int64_t axis_size;
  int64_t axis_stride;
};

/// out[i] = source[layout(i) + sum(index(i) * axis_stride)], with `out` row-major over `shape`.
struct GatherKernel {
  Shape shape;
  Operand source;
  std::vector<IndexOperand> indices;
  int out;
};

/// Quantized values in row-major arrays, numbered from the first code. Only their offsets are used.
struct QuantizedOperand {
  Quantization format;
  Operand codes, scales;
  std::optional<Operand> biases;
};

/// A batch of `m` by `k` times `k` by `n` products. Matrices and masks have a stride for each
/// batch axis, then one for rows and one for columns. Of a matrix's last two, one is 1.
struct MatmulKernel {
  Shape batch;
  int64_t m, n, k;
  Operand a, b;
  /// The operands' dtype, or float32 for half operands whose sums are not to be rounded.
  Dtype product_dtype;

  /// Masks have one element for each block, and are bool or the type that sums are made in.
  int block_size = 0;
  std::optional<Operand> mask_out, mask_lhs, mask_rhs;
  /// For each batch element, a further offset of `a` or of `b`.
  std::optional<IndexOperand> a_index, b_index;
  /// For each batch element, and then along one more axis, its first k and the one after its last.
  std::optional<Operand> segments;
  /// Where the values of `b` are, if it is quantized. Then its layout numbers those values, its dtype is
  /// that of `a`, whose matrices are row-major, and there are no masks or segments.
  std::optional<QuantizedOperand> quantized;

  /// Takes the product to memory. Its axes are the batch's, then `m` and `n`, and its stores are
  /// row-major.
  FusedKernel epilogue;

  /// The strides of every operand, each of which starts with the batch's.
  SmallVector<Strides*> operand_strides();
  int64_t batch_count() const { return element_count(batch); }
  /// The public op that it stands for.
  std::string_view name() const;
  bool masked() const { return mask_out || mask_lhs || mask_rhs; }
  /// Whether the epilogue only stores the product.
  bool stores_product() const { return epilogue.code.size() == 1 && epilogue.stores.size() == 1; }
  int64_t row_stride(const Operand& matrix) const { return matrix.layout.strides[batch.size()]; }
  int64_t column_stride(const Operand& matrix) const { return matrix.layout.strides[batch.size() + 1]; }
};

/// Maps, each of which reads the row-major result of the one before at a few shifts, so that a
/// strip of one needs only a strip of the other. Only the CPU is given these.
struct ChainKernel {
  /// A stage loads the result before it from buffer `link`, and stores its own in `link + 1`.
  /// Neither is an argument.
  int link;
  std::vector<FusedKernel> stages;
};

/// What a back end is asked to run: plain data, in which buffers and scalars are argument numbers.
using Kernel = std::variant<FusedKernel, ChainKernel, MatmulKernel, GatherKernel, CallKernel>;

/// The epilogue that only stores a product of `shape`, row-major.
FusedKernel storing_epilogue(const Shape& shape, Dtype dtype, Access to);
/// The epilogue with `prologue` in front. The last value of that, cast if need be, is the product.
FusedKernel with_product_from(FusedKernel epilogue, std::span<const Instruction> prologue);
/// The epilogue as a kernel of its own, which adds up `parts` row-major results that lie in turn.
FusedKernel detached_epilogue(const MatmulKernel& kernel, Access from, Dtype dtype, int64_t parts);

}  // namespace wootz
