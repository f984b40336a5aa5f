// The ends of an array's order, in shapes that do not depend on its values.

#include "ops/families.h"
#include "wootz/indexing.h"
#include "wootz/scan.h"
#include "wootz/sort.h"

namespace wootz {
namespace {

/// For each element of a sorted line, how many distinct ones come before it.
array ranks_of(const array& sorted, Dtype dtype, Where s) {
  const array before = ops::slice_axis(sorted, 0, 0, sorted.size() - 1, s);
  const array after = ops::slice_axis(sorted, 0, 1, sorted.size(), s);
  // Only another NaN follows a NaN.
  const array rises = logical_and(not_equal(before, after, s), equal(before, before, s), s);
  return cumsum(concatenate({zeros({1}, dtype, s), astype(rises, dtype, s)}, 0, s), 0, false, true, s);
}

}  // namespace

std::pair<array, array> minmax(const array& a, const std::optional<Axes>& axes, bool keepdims, Where s) {
  const uint64_t reduced = ops::axis_bits("minmax", axes, a.ndim());
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (ops::has_axis(reduced, axis) && a.shape(axis) == 0)
      fail("minmax: an empty axis has no extreme, and the shape is {}", to_string(a.shape()));
  }
  return {min(a, axes, keepdims, s), max(a, axes, keepdims, s)};
}

Unique unique_of_size(const array& a, int64_t size, const std::optional<array>& filler, Where s) {
  checked_element_count("unique", {size});
  if (filler && filler->size() != 1)
    fail("unique: expected one fill_value, got shape {}", to_string(filler->shape()));
  const auto filling = [&] { return astype(reshape(*filler, {}, s), a.dtype(), s); };
  if (a.size() == 0) {
    if (size > 0 && !filler) fail("unique: an empty array needs a fill_value to give {} elements", size);
    return {filler ? full({size}, filling(), s) : zeros({0}, a.dtype(), s), zeros({size}, uint32, s),
            zeros(a.shape(), uint32, s), zeros({size}, int32, s)};
  }
  const array flat = flatten(a, 0, -1, s);
  const array order = argsort(flat, 0, s);
  const array sorted = take(flat, order, 0, s);
  const array ranks = ranks_of(sorted, order.dtype(), s);
  const array bounds = searchsorted(ranks, arange(size + 1, order.dtype(), s), "left", s);
  const array starts = ops::slice_axis(bounds, 0, 0, size, s);
  const array counts = subtract(ops::slice_axis(bounds, 0, 1, size + 1, s), starts, s);
  const array found = astype(counts, bool_, s);
  const array firsts = multiply(starts, found, s);
  const array values = take(sorted, firsts, 0, s);
  const array kept = minimum(ranks, array(std::clamp<int64_t>(size - 1, 0, a.size()), ranks.dtype()), s);
  return {filler ? where(found, values, filling(), s) : values, take(order, firsts, 0, s),
          reshape(put_along_axis(zeros_like(kept, s), order, kept, 0, s), a.shape(), s),
          astype(counts, ops::iota(a.size(), s).dtype(), s)};
}

}  // namespace wootz
