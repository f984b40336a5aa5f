#include "wootz/sort.h"

#include "kernel/families.h"
#include "ops/call.h"
#include "ops/families.h"
#include "wootz/algebra.h"
#include "wootz/indexing.h"
#include "wootz/scan.h"

namespace wootz {
namespace {

using ops::position_dtype;
using ops::slice_axis;

/// The order of each row by the first of `keys`, then by the second, and so on.
array lexical_order(const std::vector<array>& keys, Where s) {
  array order = argsort(keys.back(), -1, s);
  for (size_t i = keys.size() - 1; i-- > 0;)
    order = take_along_axis(order, argsort(take_along_axis(keys[i], order, -1, s), -1, s), -1, s);
  return order;
}

array order_rows(const family::Sort& how, const array& rows, Where s) {
  // On the CPU, a key has as many bits for its position as for its value.
  if (how.positions && rows.shape(1) > UINT32_MAX && rows.itemsize() < 8 &&
      to_stream(s).device.type == Device::cpu)
    return ops::sort(how, astype(rows, float64, s), s);
  if (rows.dtype() != complex64) return ops::sort(how, rows, s);
  const array re = real(rows, s);
  const array im = imag(rows, s);
  const array nans = where(isnan(re, s), array(2, uint8), astype(isnan(im, s), uint8, s), s);
  const array order = lexical_order({nans, re, im}, s);
  return how.positions ? order : take_along_axis(rows, order, -1, s);
}

/// The array with the axis that `op` works along.
std::pair<array, int> with_axis(std::string_view op, const array& a, std::optional<int> axis, Where s) {
  if (!axis) return {flatten(a, 0, -1, s), 0};
  return {a, ops::normalize_axis(op, *axis, a.ndim())};
}

array order(family::Sort how, const array& given, std::optional<int> given_axis, Where s) {
  const auto [a, axis] = with_axis(how.name(), given, given_axis, s);
  const int64_t length = a.shape(axis);
  if (how.kth) {
    if (*how.kth < -length || *how.kth >= length)
      fail("{}: kth {} is out of range for an axis of size {}", how.name(), *how.kth, length);
    if (*how.kth < 0) *how.kth += length;
  }
  if (a.size() == 0 || length == 1) return how.positions ? zeros(a.shape(), uint32, s) : a;
  const array moved = moveaxis(a, axis, -1, s);
  return moveaxis(reshape(order_rows(how, reshape(moved, {-1, length}, s), s), moved.shape(), s), -1, axis,
                  s);
}

/// Complex numbers are searched for by their ranks among all those involved.
array search_by_rank(const array& sequence, const array& values, std::string_view side, Where s) {
  const array all =
      concatenate(side == "left" ? std::vector{values, sequence} : std::vector{sequence, values}, 0, s);
  const array ranks = argsort(argsort(all, 0, s), 0, s);
  const std::vector<array> parts =
      split(ranks, Shape{side == "left" ? values.size() : sequence.size()}, 0, s);
  return searchsorted(parts[side == "left" ? 1 : 0], parts[side == "left" ? 0 : 1], side, s);
}

/// uint64 and a signed integer promote to float32, so the values are searched for in the sequence's
/// kind of integer, unless they are beyond it.
array search_across_signs(const array& sequence, const array& values, std::string_view side, Where s) {
  const bool of_signed = is_signed(sequence.dtype());
  const array found = searchsorted(sequence, astype(values, of_signed ? int64 : uint64, s), side, s);
  return where(less(astype(values, int64, s), array(0), s),
               array(of_signed ? sequence.size() : 0, found.dtype()), found, s);
}

/// A matrix's rows in order, and whether each but the first repeats the one before.
struct SortedRows {
  array order, sorted, repeats;
};

SortedRows sort_rows(const array& rows, Where s) {
  // A sort goes column by column, and the first few mostly decide it. They are tried first.
  constexpr int64_t kFirstColumns = 16, kGrowth = 4;
  const int64_t length = rows.shape(0), width = rows.shape(1);
  const array indices = ops::iota(length, s);
  for (int64_t used = kFirstColumns;; used *= kGrowth) {
    const std::vector<array> columns = unstack(slice_axis(rows, 1, 0, used, s), 1, s);
    const array order = columns.empty() ? indices : astype(lexical_order(columns, s), indices.dtype(), s);
    // Sorting values is faster than sorting positions, which few callers need.
    const array sorted = width == 1 ? sort(rows, 0, s) : take(rows, order, 0, s);
    const array earlier = slice_axis(sorted, 0, 0, length - 1, s);
    const array later = slice_axis(sorted, 0, 1, length, s);
    const auto agree = [&](int64_t count) {
      const array x = slice_axis(earlier, 1, 0, count, s), y = slice_axis(later, 1, 0, count, s);
      return all(logical_or(equal(x, y, s), logical_and(isnan(x, s), isnan(y, s), s), s), Axes{1}, false, s);
    };
    const array repeats = agree(width);
    if (used >= width || all(equal(agree(used), repeats, s), {}, false, s).item<bool>())
      return {order, sorted, repeats};
  }
}

}  // namespace

array ops::sort(const family::Sort& sort, const array& a, Where s) {
  return call(sort.name(), std::make_shared<Family>(Family{sort}), {a},
              sort.positions ? position_dtype(a.shape(1)) : a.dtype(), a.shape(), s);
}

array sort(const array& a, std::optional<int> axis, Where s) { return order({false}, a, axis, s); }
array argsort(const array& a, std::optional<int> axis, Where s) { return order({true}, a, axis, s); }

array partition(const array& a, int64_t kth, std::optional<int> axis, Where s) {
  return order({false, kth}, a, axis, s);
}

array argpartition(const array& a, int64_t kth, std::optional<int> axis, Where s) {
  return order({true, kth}, a, axis, s);
}

array topk(const array& given, int64_t k, std::optional<int> given_axis, Where s) {
  // Rows this short are sorted as fast as they are partitioned.
  constexpr int64_t kShort = 256;
  const auto [a, axis] = with_axis("topk", given, given_axis, s);
  const int64_t length = a.shape(axis);
  if (k < 0 || k > length) fail("topk: expected k from 0 to the axis's size {}, got {}", length, k);
  if (k == 1) return max(a, Axes{axis}, true, s);
  if (k == 0 || length <= kShort || 2 * k > length)
    return slice_axis(sort(a, axis, s), axis, length - k, length, s);
  return sort(slice_axis(partition(a, length - k, axis, s), axis, length - k, length, s), axis, s);
}

array median(const array& a, const std::optional<Axes>& axes, bool keepdims, Where s) {
  const uint64_t reduced = ops::axis_bits("median", axes, a.ndim());
  Axes others, along;
  Shape shape;
  int64_t length = 1;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    const bool is_reduced = ops::has_axis(reduced, axis);
    (is_reduced ? along : others).push_back(axis);
    length *= is_reduced ? a.shape(axis) : 1;
    if (!is_reduced || keepdims) shape.push_back(is_reduced ? 1 : a.shape(axis));
  }
  if (length == 0) fail("median: an empty axis has no median, and the shape is {}", to_string(a.shape()));
  others.append(along.begin(), along.end());
  const int64_t middle = length / 2;
  const array parted = partition(reshape(transpose(a, others, s), {-1, length}, s), middle, 1, s);

  const Dtype dtype = is_inexact(a.dtype()) ? a.dtype() : float32;
  const auto widen = [&](const array& x) {
    return astype(x, is_inexact(a.dtype()) ? widened(dtype) : float64, s);
  };
  array result = widen(slice_axis(parted, 1, middle, middle + 1, s));
  if (length % 2 == 0) {
    const array half(0.5, result.dtype());
    const array lower = widen(max(slice_axis(parted, 1, 0, middle, s), Axes{1}, true, s));
    const array total = add(lower, result, s);
    result = where(isfinite(total, s), multiply(total, half, s),
                   add(multiply(lower, half, s), multiply(result, half, s), s), s);
  }
  if (is_inexact(a.dtype())) {
    const array largest = widen(max(slice_axis(parted, 1, middle, length, s), Axes{1}, true, s));
    result = where(isnan(largest, s), largest, result, s);
  }
  return reshape(astype(result, dtype, s), shape, s);
}

array searchsorted(const array& sequence, const array& values, std::string_view side, Where s) {
  if (sequence.ndim() != 1)
    fail("searchsorted: expected a 1-d sequence, got shape {}", to_string(sequence.shape()));
  if (side != "left" && side != "right")
    fail(R"(searchsorted: expected side "left" or "right", got "{}")", side);
  if (sequence.size() == 0 || values.size() == 0) return zeros(values.shape(), uint32, s);
  const Dtype dtype = widened(promote_types(sequence.dtype(), values.dtype()));
  if (is_integer(sequence.dtype()) && is_integer(values.dtype()) && !is_integer(dtype))
    return search_across_signs(sequence, values, side, s);
  if (dtype == complex64)
    return reshape(search_by_rank(sequence, flatten(values, 0, -1, s), side, s), values.shape(), s);
  return ops::call("searchsorted", std::make_shared<Family>(Family{family::Search{side == "right"}}),
                   {astype(sequence, dtype, s), astype(values, dtype, s)}, position_dtype(sequence.size()),
                   values.shape(), s);
}

Unique unique(const array& given, std::optional<int> given_axis, Where s) {
  const auto [a, axis] = with_axis("unique", given, given_axis, s);
  const int64_t length = a.shape(axis);
  const Shape inverse_shape = given_axis ? Shape{length} : given.shape();
  const array indices = ops::iota(length, s);
  if (length == 0) return {a, indices, reshape(indices, inverse_shape, s), indices};

  const auto [order, sorted, repeats] =
      sort_rows(reshape(moveaxis(a, axis, 0, s), {length, a.size() / length}, s), s);
  const array is_first = concatenate({ones({1}, bool_, s), logical_not(repeats, s)}, 0, s);

  const array starts = nonzero(is_first, s)[0];
  const array ends =
      concatenate({slice_axis(starts, 0, 1, starts.size(), s), full({1}, length, starts.dtype(), s)}, 0, s);
  const array groups = subtract(cumsum(astype(is_first, indices.dtype(), s), 0, false, true, s), array(1), s);
  Shape shape = moveaxis(a, axis, 0, s).shape();
  shape[0] = starts.size();
  return {moveaxis(reshape(take(sorted, starts, 0, s), shape, s), 0, axis, s), take(order, starts, 0, s),
          reshape(ops::scatter({family::Scatter::Mode::Assign, {0}, 0, true}, indices, groups, {order}, s),
                  inverse_shape, s),
          subtract(ends, starts, s)};
}

}  // namespace wootz
