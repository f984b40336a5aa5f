#pragma once

#include <optional>
#include <string_view>

#include "core/dtype.h"
#include "core/error.h"
#include "graph/node.h"
#include "wootz/operators.h"

namespace wootz::ops {

/// `axis` counted from the front, among `rank` axes.
int normalize_axis(std::string_view op, int axis, int rank);
/// One bit for each of `axes`, which must differ; all `rank` bits if there are none.
uint64_t axis_bits(std::string_view op, const std::optional<Axes>& axes, int rank);
constexpr bool has_axis(uint64_t bits, size_t axis) { return (bits >> axis & 1) != 0; }

/// A view of `a` with `shape`, whose `layout` is over the row-major elements of `a`.
array make_view(const array& a, Shape shape, Layout layout, Where s);
/// `broadcast_to`, with an error that names `op` and the `role` of the array.
array broadcast_for(std::string_view op, std::string_view role, const array& a, Shape shape, Where s);
/// `indices` as integers of 32 or 64 bits.
array index_array(std::string_view op, const array& indices, Where s);

/// A primitive on operands that already have the dtypes that it takes. They broadcast.
array apply(Op op, Dtype dtype, std::initializer_list<Node*> operands, Stream stream);
/// An op of the table on complex64 operands, made of real ones. `b` is null for a unary op.
array complex_op(Op op, const array& a, const array* b, Stream stream);
array make_complex(const array& real, const array& imag, Where s);

/// 0, 1, ..., count - 1 in int32, or in int64 if they need it.
array iota(int64_t count, Where s);

}  // namespace wootz::ops
