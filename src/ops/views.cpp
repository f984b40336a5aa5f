// Ops that only say where elements are.

#include <numeric>

#include "ops/common.h"
#include "wootz/errors.h"

namespace wootz {

using ops::has_axis;
using ops::make_view;
using ops::normalize_axis;

int ops::normalize_axis(std::string_view op, int axis, int rank) {
  if (axis < -rank || axis >= rank)
    fail<AxisError>("{}: axis {} is out of range for {} axes", op, axis, rank);
  return axis < 0 ? axis + rank : axis;
}

uint64_t ops::axis_bits(std::string_view op, const std::optional<Axes>& axes, int rank) {
  if (!axes) return rank == 0 ? 0 : ~uint64_t{0} >> (64 - rank);
  uint64_t bits = 0;
  for (const int given : *axes) {
    const int axis = normalize_axis(op, given, rank);
    if (has_axis(bits, axis)) fail("{}: axis {} is given twice", op, axis);
    bits |= uint64_t{1} << axis;
  }
  return bits;
}

array ops::make_view(const array& a, Shape shape, Layout layout, Where s) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) layout.strides[axis] = 0;
  }
  if (shape == a.shape() && layout.offset == 0 && is_row_major(shape, layout.strides)) return a;
  return make_array(primitive::View{std::move(layout)}, a.dtype(), std::move(shape), to_stream(s),
                    {a.node()});
}

array ops::broadcast_for(std::string_view op, std::string_view role, const array& a, Shape shape, Where s) {
  if (shape == a.shape()) return a;
  checked_element_count(op, shape);
  if (try_broadcast(a.shape(), shape) != shape) {
    fail("{}: {} must broadcast to shape {}, got {}", op, role, to_string(shape), to_string(a.shape()));
  }
  Layout layout{broadcast_strides(a.shape(), shape)};
  return make_view(a, std::move(shape), std::move(layout), s);
}

array reshape(const array& a, Shape shape, Where s) {
  if (shape == a.shape()) return a;
  const Shape asked = shape;
  int64_t* inferred = std::ranges::find(shape, -1);
  if (inferred != shape.end()) *inferred = 1;
  if (std::ranges::find(shape, -1) != shape.end())
    fail("reshape: only one length may be -1, got {}", to_string(asked));
  const int64_t known = checked_element_count("reshape", shape);
  if (inferred != shape.end() && known != 0) *inferred = a.size() / known;
  if (element_count(shape) != a.size() || (inferred != shape.end() && known == 0)) {
    fail("reshape: an array of shape {} cannot take shape {}", to_string(a.shape()), to_string(asked));
  }
  Layout layout{row_major_strides(shape)};
  return make_view(a, std::move(shape), std::move(layout), s);
}

array flatten(const array& a, int start_axis, int end_axis, Where s) {
  if (a.ndim() == 0) return reshape(a, {1}, s);
  const int first = std::max(start_axis < 0 ? start_axis + a.ndim() : start_axis, 0);
  const int last = std::min(end_axis < 0 ? end_axis + a.ndim() : end_axis, a.ndim() - 1);
  if (first > last)
    fail("flatten: axes {} to {} are not a range of shape {}", start_axis, end_axis, to_string(a.shape()));
  Shape shape = a.shape();
  for (int axis = last; axis > first; --axis) {
    shape[first] *= shape[axis];
    shape.erase_at(axis);
  }
  return reshape(a, std::move(shape), s);
}

array unflatten(const array& a, int axis, const Shape& shape, Where s) {
  axis = normalize_axis("unflatten", axis, a.ndim());
  Shape lengths = a.shape();
  lengths.erase_at(axis);
  const array parts = reshape(zeros({a.shape(axis)}, bool_, s), shape, s);
  for (const int64_t length : parts.shape()) lengths.insert_at(axis++, length);
  return reshape(a, std::move(lengths), s);
}

array squeeze(const array& a, const std::optional<Axes>& axes, Where s) {
  const uint64_t chosen = ops::axis_bits("squeeze", axes, a.ndim());
  Shape shape;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    const int64_t length = a.shape(axis);
    if (axes && has_axis(chosen, axis) && length != 1)
      fail("squeeze: axis {} has length {}, not 1", axis, length);
    if (!has_axis(chosen, axis) || length != 1) shape.push_back(length);
  }
  return reshape(a, std::move(shape), s);
}

array expand_dims(const array& a, const Axes& axes, Where s) {
  const int rank = a.ndim() + static_cast<int>(axes.size());
  checked_element_count("expand_dims", Shape(rank, 1));
  const uint64_t added = ops::axis_bits("expand_dims", axes, rank);
  Shape shape = a.shape();
  for (int axis = 0; axis < rank; ++axis) {
    if (has_axis(added, axis)) shape.insert_at(axis, 1);
  }
  return reshape(a, std::move(shape), s);
}

array transpose(const array& a, const std::optional<Axes>& axes, Where s) {
  if (axes && static_cast<int>(axes->size()) != a.ndim()) {
    fail("transpose: expected {} axes for shape {}, got {}", a.ndim(), to_string(a.shape()), axes->size());
  }
  ops::axis_bits("transpose", axes, a.ndim());
  const Strides strides = row_major_strides(a.shape());
  Shape shape;
  Layout layout;
  for (int i = 0; i < a.ndim(); ++i) {
    const int axis = axes ? normalize_axis("transpose", (*axes)[i], a.ndim()) : a.ndim() - 1 - i;
    shape.push_back(a.shape(axis));
    layout.strides.push_back(strides[axis]);
  }
  return make_view(a, std::move(shape), std::move(layout), s);
}

array swapaxes(const array& a, int axis1, int axis2, Where s) {
  Axes order(a.ndim());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[normalize_axis("swapaxes", axis1, a.ndim())],
            order[normalize_axis("swapaxes", axis2, a.ndim())]);
  return transpose(a, order, s);
}

array moveaxis(const array& a, int source, int destination, Where s) {
  Axes order(a.ndim());
  std::iota(order.begin(), order.end(), 0);
  source = normalize_axis("moveaxis", source, a.ndim());
  order.erase_at(source);
  order.insert_at(normalize_axis("moveaxis", destination, a.ndim()), source);
  return transpose(a, order, s);
}

array flip(const array& a, const std::optional<Axes>& axes, Where s) {
  const uint64_t flipped = ops::axis_bits("flip", axes, a.ndim());
  Layout layout{row_major_strides(a.shape())};
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (!has_axis(flipped, axis)) continue;
    layout.offset += (a.shape(axis) - 1) * layout.strides[axis];
    layout.strides[axis] *= -1;
  }
  return make_view(a, a.shape(), std::move(layout), s);
}

array broadcast_to(const array& a, Shape shape, Where s) {
  return ops::broadcast_for("broadcast_to", "the array", a, std::move(shape), s);
}

std::vector<array> broadcast_arrays(const std::vector<array>& arrays, Where s) {
  Shape shape;
  for (const array& each : arrays) shape = broadcast_shapes(shape, each.shape());
  std::vector<array> results;
  results.reserve(arrays.size());
  for (const array& each : arrays) results.push_back(broadcast_to(each, shape, s));
  return results;
}

array as_strided(const array& a, Shape shape, Strides strides, int64_t offset, Where s) {
  if (shape.size() != strides.size())
    fail("as_strided: shape {} needs as many strides, got {}", to_string(shape), to_string(strides));
  Layout layout{std::move(strides), offset};
  if (checked_element_count("as_strided", shape) > 0) {
    // Checking each span first keeps their sum from overflowing.
    bool inside = offset >= 0 && offset < a.size();
    for (size_t axis = 0; axis < shape.size() && inside; ++axis) {
      const int64_t limit = shape[axis] > 1 ? a.size() / (shape[axis] - 1) : INT64_MAX;
      inside = layout.strides[axis] <= limit && layout.strides[axis] >= -limit;
    }
    if (!inside || reach_of(shape, layout).lowest < 0 || reach_of(shape, layout).highest >= a.size()) {
      fail("as_strided: shape {}, strides {} and offset {} reach outside the array's {} elements",
           to_string(shape), to_string(layout.strides), offset, a.size());
    }
  }
  return make_view(a, std::move(shape), std::move(layout), s);
}

array contiguous(const array& a, Where s) {
  return make_array(primitive::View{{row_major_strides(a.shape())}, true}, a.dtype(), a.shape(), to_stream(s),
                    {a.node()});
}

array tile(const array& a, const Shape& repetitions, Where s) {
  if (std::ranges::any_of(repetitions, [](int64_t count) { return count < 0; }))
    fail("tile: repetitions must not be negative, got {}", to_string(repetitions));
  const size_t rank = std::max(a.shape().size(), repetitions.size());
  const auto padded = [&](const Shape& values, size_t axis) {
    return axis + values.size() < rank ? 1 : values[axis + values.size() - rank];
  };
  Shape spaced, repeated, result;
  for (size_t axis = 0; axis < rank; ++axis) {
    spaced.push_back(1);
    spaced.push_back(padded(a.shape(), axis));
    repeated.push_back(padded(repetitions, axis));
    repeated.push_back(spaced.back());
  }
  const array spread = ops::broadcast_for("tile", "the array", reshape(a, spaced, s), repeated, s);
  for (size_t axis = 0; axis < rank; ++axis) result.push_back(repeated[2 * axis] * repeated[2 * axis + 1]);
  return reshape(spread, result, s);
}

array repeat(const array& a, int64_t repeats, std::optional<int> axis, Where s) {
  if (!axis) return repeat(flatten(a, 0, -1, s), repeats, 0, s);
  if (repeats < 0) fail("repeat: repeats must not be negative, got {}", repeats);
  const int along = normalize_axis("repeat", *axis, a.ndim());
  Shape repeated = a.shape();
  repeated.insert_at(along + 1, repeats);
  return flatten(ops::broadcast_for("repeat", "the array", expand_dims(a, {along + 1}, s), repeated, s),
                 along, along + 1, s);
}

}  // namespace wootz
