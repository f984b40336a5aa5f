#pragma once

#include <bit>
#include <variant>

#include "core/layout.h"
#include "kernel/call.h"
#include "kernel/elementwise.h"
#include "kernel/quantization.h"

namespace wootz::primitive {

/// Values that came from outside.
struct Data {};
/// One value everywhere; `bits` holds the element in its low bytes.
struct Constant {
  uint64_t bits;
};
/// 0, 1, 2, ... in int32 or int64.
struct Iota {};
/// Its inputs broadcast to its shape.
struct Elementwise {
  Op op;
};
/// Reduces the axes whose bits are set. Its shape may keep them, with length 1, or drop them.
struct Reduce {
  Reducer reducer;
  uint64_t axes;
};

/// Picks from the row-major elements of its input: a reshape, broadcast, transpose or slice.
struct View {
  Layout layout;
  /// If it is stored at all, it must be stored row-major.
  bool row_major = false;
};

struct Concatenate {
  int axis;
};
/// Inputs: a base, and an update that replaces `region` of the base's row-major elements.
struct SliceUpdate {
  Layout region;
};
/// Inputs: a source, then indices of one shape for each of `axes`. See `wootz::gather`.
struct Gather {
  Axes axes;
  int position;
};

/// Inputs: `a` and `b`, broadcast to the batch, then those of `Extra` that are present, in order.
/// An operand with an index is not broadcast: it has one leading axis, which the index picks from.
///
/// With a `format`, `b` is packed codes with `Scales` and perhaps `Biases`, as `quantized_matmul` takes
/// them. Those and `a` keep their own batch axes, and are read row-major.
struct Matmul {
  enum Extra : uint8_t { MaskOut, MaskLhs, MaskRhs, AIndex, BIndex, Segments, Scales, Biases, kExtraCount };
  bool has(Extra extra) const { return (present >> extra & 1U) != 0; }
  size_t input_of(Extra extra) const { return 2 + std::popcount(present & ((1U << extra) - 1)); }
  bool needs_row_major(size_t input) const { return format && (input < 2 || input >= input_of(Scales)); }

  unsigned present = 0;
  int block_size = 0;
  std::optional<Quantization> format{};
  /// The lines of the quantized `b` run along k.
  bool transposed = false;
};

/// One of the arrays that a call makes, row-major from `first_byte` of its buffer.
struct Result {
  Dtype dtype;
  Shape shape;
  int64_t first_byte = 0;
};
/// A run of a kernel family, which says what the inputs mean. With several results its value is
/// their bytes, so that they are computed together whichever is asked for.
struct Call {
  std::shared_ptr<const Family> family;
  /// Empty if there is one result, which is the node itself.
  std::vector<Result> parts;
};
/// One of the parts of its input, a call.
struct Part {
  int index;
  int64_t first_byte;
};

}  // namespace wootz::primitive

namespace wootz {

using Primitive =
    std::variant<primitive::Data, primitive::Constant, primitive::Iota, primitive::Elementwise,
                 primitive::Reduce, primitive::View, primitive::Concatenate, primitive::SliceUpdate,
                 primitive::Gather, primitive::Matmul, primitive::Call, primitive::Part>;

}  // namespace wootz
