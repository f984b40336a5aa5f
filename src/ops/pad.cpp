#include "ops/common.h"
#include "wootz/indexing.h"

namespace wootz {
namespace {

/// The elements at `count` positions from `first` on, which lie outside the axis.
array beyond_edge(const array& a, int axis, int64_t first, int64_t count, std::string_view mode, Where s) {
  const int64_t length = a.shape(axis);
  const array positions = arange(first, first + count, 1, int64, s);
  if (mode == "edge" || length == 1) return take(a, clip(positions, array(0), array(length - 1), s), axis, s);
  // A symmetric copy repeats the edge, and a reflected one does not.
  const int64_t repeats = mode == "symmetric" ? 1 : 0;
  const int64_t period = 2 * (length - 1 + repeats);
  const array phase = remainder(positions, array(period), s);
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
    // Beyond this, their sum could overflow.
    constexpr int64_t kWidest = INT64_MAX / 4;
    if (std::min(before, after) < 0 || std::max(before, after) > kWidest)
      fail("pad: expected widths from 0 to {}, got ({}, {}) on axis {}", kWidest, before, after, axis);
    start.push_back(before);
    stop.push_back(before + a.shape(axis));
    shape.push_back(stop.back() + after);
    if (before + after > 0) padded.push_back(axis);
  }
  checked_element_count("pad", shape);
  if (padded.empty()) return a;
  const array filler = ops::broadcast_for("pad", "the constant", astype(constant, a.dtype(), s), shape, s);
  if (mode == "constant" && padded.size() > 1) return slice_update(filler, a, start, stop, {}, s);

  array result = a;
  for (size_t i = padded.size(); i-- > 0;) {
    const int axis = padded[i];
    if (mode != "constant" && a.shape(axis) == 0)
      fail(R"(pad: mode "{}" cannot extend axis {}, which is empty)", mode, axis);
    const std::vector<array> fills = split(filler, Shape{start[axis], stop[axis]}, axis, s);
    const auto side = [&](int part, int64_t first) {
      return mode == "constant" ? fills[part]
                                : beyond_edge(result, axis, first, fills[part].shape(axis), mode, s);
    };
    result = concatenate({side(0, -start[axis]), result, side(2, a.shape(axis))}, axis, s);
  }
  return result;
}

}  // namespace wootz
