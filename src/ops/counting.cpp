// Ops whose shapes depend on their data.

#include "kernel/families.h"
#include "ops/call.h"
#include "ops/families.h"
#include "wootz/indexing.h"
#include "wootz/scan.h"

namespace wootz {
namespace {

/// A transform that refuses speaks of `count`, an array that its caller has never seen.
int64_t count_now(const array& count) {
  try {
    return count.item<int64_t>();
  } catch (const std::invalid_argument& refusal) {
    fail(
        "nonzero, unique and reading through a mask must count elements to know their shape; `where` need "
        "not. {}",
        refusal.what());
  }
}

/// How many of the `flags` are set before each block, and in all.
std::pair<array, int64_t> count_blocks(const array& flags, Where s) {
  constexpr int64_t kBlock = family::Nonzero::kBlock;
  const array none = zeros({1}, flags.dtype(), s);
  if (flags.size() <= kBlock) return {none, count_now(sum(flags, {}, false, s))};
  const std::vector<array> parts = split(flags, Shape{flags.size() / kBlock * kBlock}, 0, s);
  const array counts = concatenate(
      {none, sum(reshape(parts[0], {-1, kBlock}, s), Axes{1}, false, s), sum(parts[1], {}, true, s)}, 0, s);
  const array starts = cumsum(counts, 0, false, true, s);
  return {starts, count_now(ops::slice_axis(starts, 0, starts.size() - 1, starts.size(), s))};
}

/// The sum of the `weights` in each of `length` bins, in their dtype.
array tally(const array& bins, const array& weights, int64_t length, Where s) {
  // A CPU's threads can share the work only if each has bins of its own. So each row of this many
  // elements gets a set, if those are few beside it.
  constexpr int64_t kRow = 1 << 16, kMostBins = kRow / 8;
  const int64_t rows =
      to_stream(s).device.type == Device::cpu && length <= kMostBins ? bins.size() / kRow : 0;
  if (rows == 0) return scatter(zeros({length}, weights.dtype(), s), {bins}, weights, {0}, Update::Add, 0, s);
  const std::vector<array> at = split(bins, Shape{rows * kRow}, 0, s);
  const std::vector<array> added = split(broadcast_to(weights, bins.shape(), s), Shape{rows * kRow}, 0, s);
  const array sets = scatter(zeros({rows, length}, weights.dtype(), s),
                             {reshape(ops::iota(rows, s), {rows, 1}, s), reshape(at[0], {rows, kRow}, s)},
                             reshape(added[0], {rows, kRow}, s), {0, 1}, Update::Add, 0, s);
  return scatter(sum(sets, Axes{0}, false, s), {at[1]}, added[1], {0}, Update::Add, 0, s);
}

}  // namespace

std::vector<array> nonzero(const array& a, Where s) {
  if (a.ndim() == 0) fail("nonzero: expected at least one axis, got a 0-d array");
  const array mask = flatten(astype(a, bool_, s), 0, -1, s);
  const Dtype dtype = ops::iota(a.size(), s).dtype();
  const auto [starts, count] = count_blocks(astype(mask, dtype, s), s);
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
  if (!weights) return tally(bins, array(1, ops::iota(a.size(), s).dtype()), length, s);
  // A bin may take any number of weights, one by one.
  const Dtype dtype = is_inexact(weights->dtype()) ? weights->dtype() : float32;
  return astype(tally(bins, astype(*weights, promote_types(dtype, float64), s), length, s), dtype, s);
}

}  // namespace wootz
