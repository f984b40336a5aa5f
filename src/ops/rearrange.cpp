// Diagonals, grids, outer products and NumPy's other small conveniences, each a view and an op or two.

#include "kernel/families.h"
#include "ops/call.h"
#include "ops/families.h"
#include "wootz/algebra.h"

namespace wootz {

using ops::normalize_axis;
using ops::slice_axis;

array outer(const array& a, const array& b, Where s) {
  return multiply(reshape(a, {a.size(), 1}, s), reshape(b, {b.size()}, s), s);
}

array kron(const array& a, const array& b, Where s) {
  Shape left, right, shape;
  for (int axis = -std::max(a.ndim(), b.ndim()); axis < 0; ++axis) {
    const int64_t blocks = axis < -a.ndim() ? 1 : a.shape(axis), block = axis < -b.ndim() ? 1 : b.shape(axis);
    left.push_back(blocks), left.push_back(1);
    right.push_back(1), right.push_back(block);
    shape.push_back(blocks * block);
  }
  return reshape(multiply(reshape(a, left, s), reshape(b, right, s), s), shape, s);
}

array diagonal(const array& a, int64_t offset, int axis1, int axis2, Where s) {
  const uint64_t chosen = ops::axis_bits("diagonal", Axes{axis1, axis2}, a.ndim());
  const Strides strides = row_major_strides(a.shape());
  const int64_t down = strides[normalize_axis("diagonal", axis1, a.ndim())],
                across = strides[normalize_axis("diagonal", axis2, a.ndim())];
  offset = std::clamp(offset, -a.shape(axis1), a.shape(axis2));
  const int64_t row = std::max<int64_t>(-offset, 0), column = std::max<int64_t>(offset, 0);
  Shape shape;
  Layout layout{{}, row * down + column * across};
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (ops::has_axis(chosen, axis)) continue;
    shape.push_back(a.shape(axis));
    layout.strides.push_back(strides[axis]);
  }
  shape.push_back(std::min(a.shape(axis1) - row, a.shape(axis2) - column));
  layout.strides.push_back(down + across);
  return ops::make_view(a, shape, layout, s);
}

array diag(const array& a, int64_t k, Where s) {
  if (a.ndim() == 2) return diagonal(a, k, 0, 1, s);
  if (a.ndim() != 1) fail("diag: expected a vector or a matrix, got shape {}", to_string(a.shape()));
  const int64_t n = a.size() + std::abs(std::clamp<int64_t>(k, -INT32_MAX, INT32_MAX));
  const array flat = flatten(zeros({n, n}, a.dtype(), s), 0, -1, s);
  const int64_t first = k < 0 ? -k * n : k;
  return reshape(slice_update(flat, a, {first}, {first + a.size() * (n + 1)}, {n + 1}, s), {n, n}, s);
}

array trace(const array& a, int64_t offset, int axis1, int axis2, std::optional<Dtype> dtype, Where s) {
  return sum(astype(diagonal(a, offset, axis1, axis2, s), dtype.value_or(a.dtype()), s), Axes{-1}, false, s);
}

array matrix_transpose(const array& a, Where s) {
  if (a.ndim() < 2) fail("matrix_transpose: expected at least 2 axes, got shape {}", to_string(a.shape()));
  return swapaxes(a, -2, -1, s);
}

array roll(const array& a, const Shape& shifts, const std::optional<Axes>& axes, Where s) {
  if (!axes) return reshape(roll(flatten(a, 0, -1, s), shifts, Axes(shifts.size(), 0), s), a.shape(), s);
  if (shifts.size() != 1 && shifts.size() != axes->size() && axes->size() != 1)
    fail("roll: expected one shift, or one for each of {} axes, got {}", axes->size(), shifts.size());
  array result = a;
  for (size_t i = 0; i < (axes->size() == 1 ? shifts.size() : axes->size()); ++i) {
    const int axis = normalize_axis("roll", (*axes)[i % axes->size()], a.ndim());
    if (a.size() == 0) continue;
    const std::vector<array> parts =
        split(result, Shape{-(shifts[i % shifts.size()] % a.shape(axis))}, axis, s);
    result = concatenate({parts[1], parts[0]}, axis, s);
  }
  return result;
}

array diff(const array& a, int n, int axis, Where s) {
  if (n < 0) fail("diff: the order must not be negative, got {}", n);
  axis = normalize_axis("diff", axis, a.ndim());
  array result = a;
  for (; n > 0 && result.shape(axis) > 0; --n)
    result =
        subtract(slice_axis(result, axis, 1, result.shape(axis), s), slice_axis(result, axis, 0, -1, s), s);
  return result;
}

array count_nonzero(const array& a, const std::optional<Axes>& axes, bool keepdims, Where s) {
  ops::axis_bits("count_nonzero", axes, a.ndim());
  return sum(astype(astype(a, bool_, s), ops::iota(a.size(), s).dtype(), s), axes, keepdims, s);
}

std::vector<array> unstack(const array& a, int axis, Where s) {
  axis = normalize_axis("unstack", axis, a.ndim());
  std::vector<array> parts;
  parts.reserve(a.shape(axis));
  for (int64_t i = 0; i < a.shape(axis); ++i)
    parts.push_back(squeeze(slice_axis(a, axis, i, i + 1, s), Axes{axis}, s));
  return parts;
}

std::vector<array> meshgrid(const std::vector<array>& arrays, bool sparse, std::string_view indexing,
                            Where s) {
  if (indexing != "xy" && indexing != "ij")
    fail(R"(meshgrid: expected indexing "xy" or "ij", got "{}")", indexing);
  std::vector<array> grids;
  for (size_t i = 0; i < arrays.size(); ++i) {
    Shape shape(arrays.size(), 1);
    shape[indexing == "xy" && arrays.size() > 1 && i < 2 ? 1 - i : i] = arrays[i].size();
    grids.push_back(reshape(arrays[i], shape, s));
  }
  return sparse ? grids : broadcast_arrays(grids, s);
}

array at_least(const array& a, int rank, Where s) {
  Shape shape = a.shape();
  while (std::cmp_less(shape.size(), rank)) shape.insert_at(shape.size() == 2 ? 2 : 0, 1);
  return reshape(a, shape, s);
}

array view(const array& a, Dtype dtype, Where s) {
  if (dtype == a.dtype()) return a;
  // Kernels rely on a bool being 0 or 1.
  if (dtype == bool_) return astype(view(a, uint8, s), bool_, s);
  if (const auto* constant = a.node()->as<primitive::Constant>(); constant && size_of(dtype) == a.itemsize())
    return make_array(*constant, dtype, a.shape(), to_stream(s));
  // The CPU holds a float16 as a float32, which would change the bits of a signalling NaN.
  if (size_of(dtype) == a.itemsize() && dtype != float16 && dtype != complex64 && a.dtype() != complex64) {
    const auto as = [&](const array& x, Dtype to) {
      return is_floating(x.dtype()) || is_floating(to) ? ops::apply(Op::Bitcast, to, {x.node()}, to_stream(s))
                                                       : astype(x, to, s);
    };
    return as(as(a, with_word_type(a.itemsize(), []<class T>(T) { return dtype_of<T>(); })), dtype);
  }
  Shape shape = a.shape();
  const auto item = static_cast<int64_t>(size_of(dtype));
  const int64_t bytes = (shape.empty() ? 1 : shape.back()) * static_cast<int64_t>(a.itemsize());
  if (shape.empty() ? bytes != item : bytes % item != 0)
    fail("view: the last axis of {} of shape {} has {} bytes, which do not make {}", a.dtype(),
         to_string(shape), bytes, dtype);
  if (!shape.empty()) shape.back() = bytes / item;
  return ops::call("view", std::make_shared<Family>(Family{family::Reinterpret{}}), {a}, dtype, shape, s);
}

}  // namespace wootz
