#include <cmath>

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

/// Pads the first of `axes` last. With `in_one_pass`, its margins are padded apart from the rest, so
/// that no array is read again once it is made.
array extended(const array& a, std::span<const int> axes, const Shape& before, const Shape& shape,
               std::string_view mode, bool in_one_pass, Where s) {
  if (axes.empty()) return a;
  const int axis = axes[0];
  const auto inside = [&](const array& x) {
    return extended(x, axes.subspan(1), before, shape, mode, in_one_pass, s);
  };
  const array middle = inside(a);
  const auto side = [&](int64_t first, int64_t count) {
    const array margin = beyond_edge(in_one_pass ? a : middle, axis, first, count, mode, s);
    return in_one_pass ? inside(margin) : margin;
  };
  return concatenate({side(-before[axis], before[axis]), middle,
                      side(a.shape(axis), shape[axis] - before[axis] - a.shape(axis))},
                     axis, s);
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
    if (before + after == 0) continue;
    if (mode != "constant" && a.shape(axis) == 0)
      fail(R"(pad: mode "{}" cannot extend axis {}, which is empty)", mode, axis);
    padded.push_back(axis);
  }
  checked_element_count("pad", shape);
  if (padded.empty()) return a;
  const array filler = ops::broadcast_for("pad", "the constant", astype(constant, a.dtype(), s), shape, s);

  // In one pass, each axis triples the pieces.
  constexpr int64_t kFewestPerPiece = 1 << 17;
  const bool in_one_pass = static_cast<double>(a.size()) >= kFewestPerPiece * std::pow(3, padded.size());
  if (mode != "constant") return extended(a, padded, start, shape, mode, in_one_pass, s);

  array result = a;
  for (size_t i = padded.size(); i-- > 0;) {
    const int axis = padded[i];
    const auto side = [&](int64_t first, int64_t last) {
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
