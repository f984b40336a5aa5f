// Ops that pick parts of arrays, and that put parts together.

#include "core/util.h"
#include "ops/families.h"

namespace wootz {
namespace {

using ops::normalize_axis;

struct Region {
  Shape shape;
  Layout layout;
};

Region region_of(std::string_view op, const array& a, const Shape& start, const Shape& stop,
                 const Shape& step) {
  const size_t rank = a.shape().size();
  if (start.size() != rank || stop.size() != rank || (step.size() != rank && !step.empty())) {
    fail("{}: expected a start, stop and step for each axis of shape {}, got {}, {} and {}", op,
         to_string(a.shape()), start.size(), stop.size(), step.size());
  }
  Region region{a.shape(), {row_major_strides(a.shape())}};
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t length = a.shape()[axis];
    const int64_t by = step.empty() ? 1 : std::clamp(step[axis], -length - 1, length + 1);
    if (by == 0) fail("{}: the step on axis {} is zero", op, axis);
    const int64_t backwards = by < 0 ? 1 : 0;
    const auto bound = [&](int64_t i) {
      return std::clamp(i < 0 ? i + length : i, -backwards, length - backwards);
    };
    const int64_t distance = bound(stop[axis]) - bound(start[axis]);
    region.shape[axis] = ceil_div(std::max<int64_t>(by < 0 ? -distance : distance, 0), std::abs(by));
    region.layout.offset += bound(start[axis]) * region.layout.strides[axis];
    region.layout.strides[axis] *= region.shape[axis] > 1 ? by : 0;
  }
  return region;
}

}  // namespace

array ops::index_array(std::string_view op, const array& indices, Where s) {
  if (!is_integer(indices.dtype())) fail("{}: indices must be integers, got {}", op, indices.dtype());
  return astype(indices, widened(indices.dtype()), s);
}

array slice(const array& a, const Shape& start, const Shape& stop, const Shape& step, Where s) {
  Region region = region_of("slice", a, start, stop, step);
  return ops::make_view(a, std::move(region.shape), std::move(region.layout), s);
}

array ops::slice_axis(const array& a, int axis, int64_t first, int64_t last, Where s) {
  Shape start(a.ndim(), 0);
  Shape stop = a.shape();
  start[axis] = first;
  stop[axis] = last;
  return slice(a, start, stop, {}, s);
}

array slice_update(const array& a, const array& update, const Shape& start, const Shape& stop,
                   const Shape& step, Where s) {
  Region region = region_of("slice_update", a, start, stop, step);
  array fitted =
      ops::broadcast_for("slice_update", "the update", astype(update, a.dtype(), s), region.shape, s);
  if (fitted.size() == 0) return a;
  if (fitted.size() == a.size() && region.layout.offset == 0) return contiguous(fitted, s);
  return make_array(primitive::SliceUpdate{std::move(region.layout)}, a.dtype(), a.shape(), to_stream(s),
                    {a.node(), fitted.node()});
}

ops::Picks::Picks(std::string_view op, const array& a, const std::vector<array>& given,
                  const Axes& given_axes, int given_position, Where s) {
  if (given.size() != given_axes.size() || given.empty()) {
    fail("{}: expected one array of indices for each axis, got {} for {} axes", op, given.size(),
         given_axes.size());
  }
  const uint64_t indexed = axis_bits(op, given_axes, a.ndim());
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (!has_axis(indexed, axis)) shape.push_back(a.shape(axis));
  }
  position = normalize_axis(op, given_position, static_cast<int>(shape.size()) + 1);
  Shape common;
  for (const array& each : given) {
    const std::optional<Shape> both = try_broadcast(common, each.shape());
    if (!both)
      fail<std::out_of_range>("{}: indices of shapes {} and {} do not broadcast", op, to_string(common),
                              to_string(each.shape()));
    common = *both;
  }
  for (size_t i = 0; i < given.size(); ++i) {
    axes.push_back(normalize_axis(op, given_axes[i], a.ndim()));
    indices.push_back(broadcast_to(index_array(op, given[i], s), common, s));
    if (a.shape(axes[i]) == 0 && indices[i].size() > 0)
      fail<std::out_of_range>("{}: axis {} is empty, so every index is out of range", op, axes[i]);
  }
  for (size_t axis = 0; axis < common.size(); ++axis) shape.insert_at(position + axis, common[axis]);
  checked_element_count(op, shape);
}

array gather(const array& a, const std::vector<array>& indices, const Axes& axes, int position, Where s) {
  const ops::Picks picks("take", a, indices, axes, position, s);
  SmallVector<Node*> inputs{a.node()};
  for (const array& each : picks.indices) inputs.push_back(each.node());
  return make_array(primitive::Gather{picks.axes, picks.position}, a.dtype(), picks.shape, to_stream(s),
                    inputs);
}

array take(const array& a, const array& indices, std::optional<int> axis, Where s) {
  if (!axis) return gather(flatten(a, 0, -1, s), {indices}, {0}, 0, s);
  const int along = normalize_axis("take", *axis, a.ndim());
  return gather(a, {indices}, {along}, along, s);
}

array concatenate(const std::vector<array>& arrays, int axis, Where s) {
  if (arrays.empty()) fail("concatenate: expected at least one array");
  axis = normalize_axis("concatenate", axis, arrays[0].ndim());
  Shape shape = arrays[0].shape();
  shape[axis] = 0;
  Dtype dtype = bool_;
  for (const array& each : arrays) {
    Shape expected = shape;
    if (each.ndim() == arrays[0].ndim()) expected[axis] = each.shape(axis);
    if (each.shape() != expected) {
      fail("concatenate: shapes {} and {} must agree on every axis but {}", to_string(arrays[0].shape()),
           to_string(each.shape()), axis);
    }
    shape[axis] += each.shape(axis);
    checked_element_count("concatenate", shape);
    dtype = promote_types(dtype, each.dtype());
  }
  std::vector<array> pieces;
  SmallVector<Node*> inputs;
  for (const array& each : arrays) {
    if (each.size() > 0) inputs.push_back(pieces.emplace_back(astype(each, dtype, s)).node());
  }
  if (pieces.size() == 1) return pieces[0];
  return make_array(primitive::Concatenate{axis}, dtype, std::move(shape), to_stream(s), inputs);
}

array stack(const std::vector<array>& arrays, int axis, Where s) {
  if (arrays.empty()) fail("stack: expected at least one array");
  axis = normalize_axis("stack", axis, arrays[0].ndim() + 1);
  std::vector<array> raised;
  for (const array& each : arrays) {
    if (each.shape() != arrays[0].shape())
      fail("stack: shapes {} and {} must be equal", to_string(arrays[0].shape()), to_string(each.shape()));
    raised.push_back(expand_dims(each, {axis}, s));
  }
  return concatenate(raised, axis, s);
}

std::vector<array> split(const array& a, const Shape& indices, int axis, Where s) {
  axis = normalize_axis("split", axis, a.ndim());
  std::vector<array> parts;
  for (size_t i = 0; i <= indices.size(); ++i) {
    parts.push_back(ops::slice_axis(a, axis, i > 0 ? indices[i - 1] : 0,
                                    i < indices.size() ? indices[i] : a.shape(axis), s));
  }
  return parts;
}

std::vector<array> split(const array& a, int64_t sections, int axis, Where s) {
  const int64_t length = a.shape(normalize_axis("split", axis, a.ndim()));
  if (sections <= 0 || length % sections != 0)
    fail("split: axis {} of length {} has no {} equal parts", axis, length, sections);
  Shape indices;
  for (int64_t i = 1; i < sections; ++i) indices.push_back(length / sections * i);
  return split(a, indices, axis, s);
}

}  // namespace wootz
