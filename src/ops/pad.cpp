#include "ops/families.h"
#include "wootz/indexing.h"

namespace wootz {
namespace {

/// The elements at `count` positions from `first` on, which lie outside the axis.
array beyond_edge(const array& a, int axis, int64_t first, int64_t count, std::string_view mode, Where s) {
  const int64_t length = a.shape(axis);
  if (mode == "edge" || length == 1) {
    Shape shape = a.shape();
    shape[axis] = count;
    return broadcast_to(ops::slice_axis(a, axis, first < 0 ? 0 : length - 1, first < 0 ? 1 : length, s),
                        shape, s);
  }
  // A symmetric copy repeats the edge, and a reflected one does not.
  const int64_t repeats = mode == "symmetric" ? 1 : 0;
  const int64_t reach = length - 1 + repeats;
  if (count <= reach) {
    const int64_t start = first < 0 ? 1 - repeats : reach - count;
    return flip(ops::slice_axis(a, axis, start, start + count, s), Axes{axis}, s);
  }
  const int64_t period = 2 * reach;
  const array phase = remainder(arange(first, first + count, 1, int64, s), array(period), s);
  return take(a, minimum(phase, subtract(array(period - repeats), phase, s), s), axis, s);
}

}  // namespace

array pad(const array& a, const std::vector<std::pair<int64_t, int64_t>>& widths, std::string_view mode,
          const array& constant, Where s) {
  if (mode != "constant" && mode != "edge" && mode != "reflect" && mode != "symmetric")
    fail(R"(pad: expected mode "constant", "edge", "reflect" or "symmetric", got "{}")", mode);
  if (widths.size() != 1 && widths.size() != a.shape().size())
    fail("pad: expected one pair of widths, or one for each axis of shape {}, got {}", to_string(a.shape()),
         widths.size());
  Shape start, stop, shape;
  Axes padded;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    const auto [before, after] = widths[widths.size() == 1 ? 0 : axis];
    if (std::min(before, after) < 0)
      fail("pad: widths must not be negative, got ({}, {}) on axis {}", before, after, axis);
    // Beyond this, their sum could overflow.
    if (std::max(before, after) > INT64_MAX / 4)
      fail("pad: the widths are too large, got ({}, {}) on axis {}", before, after, axis);
    start.push_back(before);
    stop.push_back(before + a.shape(axis));
    shape.push_back(stop.back() + after);
    if (before + after > 0) padded.push_back(axis);
  }
  checked_element_count("pad", shape);
  if (padded.empty()) return a;
  const array filler = ops::broadcast_for("pad", "the constant", astype(constant, a.dtype(), s), shape, s);

  array result = a;
  for (size_t i = padded.size(); i-- > 0;) {
    const int axis = padded[i];
    if (mode != "constant" && a.shape(axis) == 0)
      fail(R"(pad: mode "{}" cannot extend axis {}, which is empty)", mode, axis);
    const auto side = [&](int64_t first, int64_t last) {
      if (mode != "constant") return beyond_edge(result, axis, first - start[axis], last - first, mode, s);
      Shape from = start, to = stop;
      from[axis] = first, to[axis] = last;
      return slice(filler, from, to, {}, s);
    };
    result = concatenate({side(0, start[axis]), result, side(stop[axis], shape[axis])}, axis, s);
    start[axis] = 0, stop[axis] = shape[axis];
  }
  return result;
}

}  // namespace wootz
