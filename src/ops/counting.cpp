// Ops whose shapes depend on their data.

#include "kernel/families.h"
#include "ops/call.h"
#include "ops/families.h"
#include "wootz/indexing.h"
#include "wootz/scan.h"

namespace wootz {

std::vector<array> nonzero(const array& a, Where s) {
  constexpr int64_t kBlock = family::Nonzero::kBlock;
  if (a.ndim() == 0) fail("nonzero: expected at least one axis, got a 0-d array");
  const array mask = flatten(astype(a, bool_, s), 0, -1, s);
  const Dtype dtype = ops::iota(a.size(), s).dtype();
  const std::vector<array> parts = split(astype(mask, dtype, s), Shape{a.size() / kBlock * kBlock}, 0, s);
  const array counts =
      concatenate({zeros({1}, dtype, s), sum(reshape(parts[0], {-1, kBlock}, s), Axes{1}, false, s),
                   sum(parts[1], {}, true, s)},
                  0, s);
  const array starts = cumsum(counts, 0, false, true, s);
  const auto count = ops::slice_axis(starts, 0, starts.size() - 1, starts.size(), s).item<int64_t>();
  array rest = ops::call("nonzero", std::make_shared<Family>(Family{family::Nonzero{}}), {mask, starts},
                         dtype, {count}, s);

  std::vector<array> indices(a.ndim(), rest);
  for (int axis = a.ndim() - 1; axis > 0; --axis) {
    const array length(a.shape(axis), dtype);
    indices[0] = floor_divide(rest, length, s);
    indices[axis] = subtract(rest, multiply(indices[0], length, s), s);
    rest = indices[0];
  }
  return indices;
}

array bincount(const array& a, const std::optional<array>& weights, int64_t minlength, Where s) {
  if (a.ndim() != 1 || (is_inexact(a.dtype()) && a.size() > 0))
    fail("bincount: expected a 1-d array of integers, got {} of shape {}", a.dtype(), to_string(a.shape()));
  if (weights && weights->shape() != a.shape())
    fail("bincount: expected weights of shape {}, got {}", to_string(a.shape()), to_string(weights->shape()));
  if (minlength < 0) fail("bincount: minlength must not be negative, got {}", minlength);
  const array bins = is_integer(a.dtype()) ? a : astype(a, int32, s);
  int64_t length = minlength;
  if (a.size() > 0) {
    const auto range = stack({min(bins, {}, false, s), max(bins, {}, false, s)}, 0, s).to_vector<double>();
    if (range[0] < 0) fail("bincount: expected no negative element, got {}", range[0]);
    length = std::max(length, Scalar(range[1] + 1).as<int64_t>());
  }
  if (!weights)
    return scatter(zeros({length}, ops::iota(a.size(), s).dtype(), s), {bins}, array(1), {0}, Update::Add, 0,
                   s);
  // A bin may take any number of weights, one by one.
  const Dtype dtype = is_inexact(weights->dtype()) ? weights->dtype() : float32;
  const array totals = zeros({length}, promote_types(dtype, float64), s);
  return astype(scatter(totals, {bins}, *weights, {0}, Update::Add, 0, s), dtype, s);
}

}  // namespace wootz
