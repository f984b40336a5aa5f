// Writing at positions that are in arrays.

#include <cmath>

#include "kernel/families.h"
#include "ops/call.h"
#include "ops/families.h"
#include "wootz/indexing.h"
#include "wootz/scan.h"
#include "wootz/sort.h"

namespace wootz {
namespace {

using Mode = family::Scatter::Mode;
using ops::Picks;

/// What an update does with the values that meet at one element.
Mode mode_of(Update update) {
  constexpr Mode kModes[] = {Mode::Assign,   Mode::Add, Mode::Add, Mode::Multiply,
                             Mode::Multiply, Mode::Min, Mode::Max};
  return kModes[static_cast<int>(update)];
}

/// For each pick, a number below their count that it shares with just the picks of the same elements.
array pick_numbers(const array& a, const Picks& picks, Where s) {
  array places = zeros({}, int64, s);
  for (size_t i = 0; i < picks.axes.size(); ++i) {
    const array length(a.shape(picks.axes[i]));
    places = add(multiply(places, length, s), remainder(astype(picks.indices[i], int64, s), length, s), s);
  }
  return searchsorted(sort(places, std::nullopt, s), places, "left", s);
}

/// Combines the values that meet first, in a wide dtype, and then updates each element once. It
/// costs the size of the update, however large `a` is.
array scatter_in_two_steps(const array& a, const Picks& picks, const array& values, Update update, Where s) {
  const int rank = picks.indices[0].ndim();
  Shape shape;
  for (int axis = 0; axis < values.ndim(); ++axis) {
    if (axis < picks.position || axis >= picks.position + rank) shape.push_back(values.shape(axis));
  }
  shape.insert_at(picks.position, picks.indices[0].size());
  const Mode mode = mode_of(update);
  const array numbers = pick_numbers(a, picks, s);
  const family::Scatter by_number{mode, {picks.position}, picks.position};
  array start = full(shape, mode == Mode::Multiply ? 1 : 0, values.dtype(), s);
  if (mode >= Mode::Min)
    start = ops::scatter({Mode::Assign, by_number.axes, picks.position}, start, values, {numbers}, s);
  const array totals = take(ops::scatter(by_number, start, values, {numbers}, s), numbers, picks.position, s);
  const array before = astype(gather(a, picks.indices, picks.axes, picks.position, s), values.dtype(), s);
  return ops::scatter({Mode::Assign, picks.axes, picks.position}, a,
                      astype(updated(before, totals, update, s), a.dtype(), s), picks.indices, s);
}

/// Complex numbers are ordered by real part, then by imaginary part. A NaN in either spoils both.
array scatter_complex_extremes(const array& a, const Picks& picks, const array& values, Mode mode, Where s) {
  const auto extremes = [&](const array& base, const array& updates) {
    return ops::scatter({mode, picks.axes, picks.position}, base, updates, picks.indices, s);
  };
  const array spoiled = where(isnan(values, s), array(complex64_t(NAN, NAN)), values, s);
  const array re = extremes(real(a, s), real(spoiled, s));
  const auto rivals = [&](const array& z, const array& best) {
    const array beaten = mode == Mode::Min ? greater(real(z, s), best, s) : less(real(z, s), best, s);
    return where(beaten, array(mode == Mode::Min ? INFINITY : -INFINITY), imag(z, s), s);
  };
  const array im =
      extremes(rivals(a, re), rivals(spoiled, gather(re, picks.indices, picks.axes, picks.position, s)));
  return where(isnan(a, s), a, ops::make_complex(re, im, s), s);
}

/// The indices that pick `indices` along `axis`, and every position along the other axes.
std::vector<array> along(const array& indices, int axis, Where s) {
  std::vector<array> all;
  for (int other = 0; other < indices.ndim(); ++other) {
    Shape shape(indices.ndim(), 1);
    shape[other] = indices.shape(other);
    all.push_back(other == axis ? indices : reshape(ops::iota(shape[other], s), shape, s));
  }
  return all;
}

Axes all_axes(int rank) {
  Axes axes;
  for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

/// `a` and `indices`, broadcast together on every axis but `axis`.
std::pair<array, array> broadcast_across(std::string_view op, const array& a, const array& indices, int axis,
                                         Where s) {
  std::optional<Shape> shape;
  if (indices.ndim() == a.ndim()) {
    Shape others = a.shape();
    others[axis] = 1;
    shape = try_broadcast(others, indices.shape());
  }
  if (!shape) {
    fail("{}: expected indices with the rank of shape {} that broadcast with it on every axis but {}, got {}",
         op, to_string(a.shape()), axis, to_string(indices.shape()));
  }
  array fitted = broadcast_to(ops::index_array(op, indices, s), *shape, s);
  (*shape)[axis] = a.shape(axis);
  return {broadcast_to(a, *shape, s), std::move(fitted)};
}

/// A block whose starts are in an array, as a gather from the slice that its other axes make.
struct Block {
  Block(std::string_view op, const array& a, const array& starts, const Axes& given, const Shape& size,
        Where s)
      : stop(size) {
    if (size.size() != a.shape().size() ||
        !std::ranges::equal(size, a.shape(), [](int64_t n, int64_t most) { return n >= 0 && n <= most; })) {
      fail("{}: a block of shape {} does not fit in an array of shape {}", op, to_string(size),
           to_string(a.shape()));
    }
    if (starts.ndim() > 1 || starts.size() != static_cast<int64_t>(given.size())) {
      fail("{}: expected one start for each of {} axes, got shape {}", op, given.size(),
           to_string(starts.shape()));
    }
    ops::axis_bits(op, given, a.ndim());
    // Above this, adding a block's size could wrap around.
    const array most(INT64_MAX / 2, uint64);
    array wide = ops::index_array(op, flatten(starts, 0, -1, s), s);
    wide = astype(wide.dtype() == uint64 ? minimum(wide, most, s) : wide, int64, s);
    for (size_t i = 0; i < given.size(); ++i) {
      const int axis = axes.emplace_back(ops::normalize_axis(op, given[i], a.ndim()));
      const array length(stop[axis] = a.shape(axis));
      const array start = ops::slice_axis(wide, 0, i, i + 1, s);
      const array wraps =
          logical_and(less(start, array(0), s), greater_equal(start, negative(length, s), s), s);
      Shape shape(given.size(), 1);
      shape[i] = size[axis];
      indices.push_back(
          reshape(add(where(wraps, add(start, length, s), start, s), ops::iota(size[axis], s), s), shape, s));
    }
    position = axes.empty() ? 0 : std::ranges::min(axes);
    for (int axis = 0; axis < a.ndim(); ++axis) {
      if (axis == position) order.append(axes.begin(), axes.end());
      if (std::ranges::find(axes, axis) == axes.end()) order.push_back(axis);
    }
  }

  Shape stop;
  std::vector<int> axes;
  std::vector<array> indices;
  int position;
  /// The block's axes as the gather has them.
  Axes order;
};

}  // namespace

array ops::scatter(const family::Scatter& scatter, const array& base, const array& updates,
                   const std::vector<array>& indices, Where s) {
  if (updates.size() == 0) return base;
  std::vector<array> inputs{base, updates};
  inputs.insert(inputs.end(), indices.begin(), indices.end());
  return call("scatter", std::make_shared<Family>(Family{scatter}), inputs, base.dtype(), base.shape(), s);
}

array updated(const array& a, const array& values, Update update, Where s) {
  constexpr array (*kOps[])(const array&, const array&, Where) = {nullptr, add,     subtract, multiply,
                                                                  divide,  minimum, maximum};
  array fitted = ops::broadcast_for("scatter", "the values", astype(values, a.dtype(), s), a.shape(), s);
  if (update == Update::Assign) return fitted;
  // A quotient of integers is truncated, and would lose digits in float32.
  if (update == Update::Divide && !is_inexact(a.dtype()))
    return astype(divide(astype(a, float64, s), fitted, s), a.dtype(), s);
  return kOps[static_cast<int>(update)](a, fitted, s);
}

array scatter(const array& a, const std::vector<array>& indices, const array& values, const Axes& axes,
              Update update, int position, Where s) {
  // Widening all of an array costs no more than the two steps unless it is this many times the update.
  constexpr int64_t kLargeBase = 8;
  const Picks picks("scatter", a, indices, axes, position, s);
  const Mode mode = mode_of(update);
  const Dtype dtype = mode == Mode::Assign ? a.dtype() : widened(a.dtype());
  const array fitted = ops::broadcast_for("scatter", "the values",
                                          astype(astype(values, a.dtype(), s), dtype, s), picks.shape, s);
  if (fitted.size() == 0) return a;
  if (dtype == complex64 && mode >= Mode::Min) return scatter_complex_extremes(a, picks, fitted, mode, s);
  if (update == Update::Divide || (dtype != a.dtype() && a.size() / kLargeBase > fitted.size()))
    return scatter_in_two_steps(a, picks, fitted, update, s);
  const array result =
      ops::scatter({mode, picks.axes, picks.position, picks.indices[0].size() == 1}, astype(a, dtype, s),
                   update == Update::Subtract ? negative(fitted, s) : fitted, picks.indices, s);
  return astype(result, a.dtype(), s);
}

array take_along_axis(const array& a, const array& indices, std::optional<int> given, Where s) {
  if (!given) return take_along_axis(flatten(a, 0, -1, s), indices, 0, s);
  const int axis = ops::normalize_axis("take_along_axis", *given, a.ndim());
  const auto [source, picked] = broadcast_across("take_along_axis", a, indices, axis, s);
  return gather(source, along(picked, axis, s), all_axes(a.ndim()), 0, s);
}

array put_along_axis(const array& a, const array& indices, const array& values, std::optional<int> given,
                     Where s) {
  if (!given) return reshape(put_along_axis(flatten(a, 0, -1, s), indices, values, 0, s), a.shape(), s);
  const int axis = ops::normalize_axis("put_along_axis", *given, a.ndim());
  const std::optional<Shape> shape = try_broadcast(indices.shape(), values.shape());
  const auto [base, picked] = broadcast_across(
      "put_along_axis", a, shape && indices.ndim() == a.ndim() ? broadcast_to(indices, *shape, s) : indices,
      axis, s);
  return scatter(base, along(picked, axis, s),
                 ops::broadcast_for("put_along_axis", "the values", values, picked.shape(), s),
                 all_axes(a.ndim()), Update::Assign, 0, s);
}

array slice(const array& a, const array& starts, const Axes& axes, const Shape& size, Where s) {
  const Block block("slice", a, starts, axes, size, s);
  array window = slice(a, Shape(size.size(), 0), block.stop, {}, s);
  if (axes.empty()) return window;
  Axes back(size.size());
  for (int axis = 0; axis < a.ndim(); ++axis) back[block.order[axis]] = axis;
  return transpose(gather(window, block.indices, {block.axes.begin(), block.axes.end()}, block.position, s),
                   back, s);
}

array slice_update(const array& a, const array& update, const array& starts, const Axes& axes, Where s) {
  Shape size = update.shape();
  // An axis that the update lacks is filled, unless the block has a start on it.
  const uint64_t started = ops::axis_bits("slice_update", axes, a.ndim());
  for (int axis = a.ndim() - update.ndim(); axis-- > 0;)
    size.insert_at(0, ops::has_axis(started, axis) ? 1 : a.shape(axis));
  const Block block("slice_update", a, starts, axes, size, s);
  array values = broadcast_to(astype(update, a.dtype(), s), size, s);
  if (axes.empty()) return slice_update(a, values, Shape(size.size(), 0), size, {}, s);

  // The axes that the block covers only in part are indexed too, from 0.
  Axes indexed = axes;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (block.stop[axis] < a.shape(axis)) indexed.push_back(axis);
  }
  if (indexed.size() > axes.size()) {
    const array origins = zeros({static_cast<int64_t>(indexed.size() - axes.size())}, starts.dtype(), s);
    return slice_update(a, values, concatenate({flatten(starts, 0, -1, s), origins}, 0, s), indexed, s);
  }
  return ops::scatter({Mode::Assign, {block.axes.begin(), block.axes.end()}, block.position, true}, a,
                      transpose(values, block.order, s), broadcast_arrays(block.indices, s), s);
}

array masked_assign(const array& a, const array& mask, const array& values, Where s) {
  if (mask.dtype() != bool_ || mask.ndim() > a.ndim() ||
      !std::ranges::equal(mask.shape(), std::span(a.shape()).first(mask.ndim()))) {
    fail<std::out_of_range>(
        "masked_assign: expected a bool mask with the leading axes of shape {}, got {} of shape {}",
        to_string(a.shape()), mask.dtype(), to_string(mask.shape()));
  }
  if (mask.ndim() == 0)
    return squeeze(masked_assign(expand_dims(a, {0}, s), flatten(mask, 0, -1, s), values, s), Axes{0}, s);
  Shape item(a.shape().begin() + mask.ndim(), a.shape().end());
  Shape spread = mask.shape();
  spread.resize(a.ndim(), 1);
  array source = astype(values, a.dtype(), s);
  while (source.shape().size() > item.size() + 1 && source.shape(0) == 1)
    source = squeeze(source, Axes{0}, s);
  const bool is_list = source.shape().size() > item.size() && source.shape(0) != 1;
  item.insert_at(0, is_list ? source.shape(0) : 1);
  source = ops::broadcast_for("masked_assign", "the values", source, item, s);
  if (!is_list) {
    source = squeeze(source, Axes{0}, s);
  } else if (item[0] == 0) {
    return scatter(a, nonzero(mask, s), source, all_axes(mask.ndim()), Update::Assign, 0, s);
  } else {
    const array counted = astype(mask, ops::iota(mask.size(), s).dtype(), s);
    const array before = reshape(cumsum(counted, std::nullopt, false, false, s), mask.shape(), s);
    source = take(source, where(mask, before, array(0), s), 0, s);
  }
  return where(reshape(mask, spread, s), source, a, s);
}

}  // namespace wootz
