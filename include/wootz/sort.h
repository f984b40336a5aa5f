#pragma once

#include "wootz/ops.h"

// Orders are ascending, with NaN last and complex numbers by real and then imaginary part. Without an
// axis, the array is read as flat. Positions are uint32, or uint64 if they need it.
namespace wootz {

array sort(const array& a, std::optional<int> axis = -1, Where s = {});
/// Equal elements keep their order.
array argsort(const array& a, std::optional<int> axis = -1, Where s = {});
/// Puts at `kth` what a sort would, with nothing larger before it and nothing smaller after.
array partition(const array& a, int64_t kth, std::optional<int> axis = -1, Where s = {});
array argpartition(const array& a, int64_t kth, std::optional<int> axis = -1, Where s = {});
/// The `k` largest elements, in order.
array topk(const array& a, int64_t k, std::optional<int> axis = -1, Where s = {});
/// `min` and `max`.
std::pair<array, array> minmax(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false,
                               Where s = {});
/// NaN if an element is.
array median(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false, Where s = {});
/// For each value, how many elements of a sorted 1-d `sequence` are less; with side "right", not greater.
array searchsorted(const array& sequence, const array& values, std::string_view side = "left", Where s = {});

struct Unique {
  array values;
  /// Where each first occurs.
  array index;
  /// For each element, which of `values` it is.
  array inverse;
  array counts;
};
/// The distinct elements in order, or the distinct slices along `axis`. All NaNs count as one.
/// Their number depends on the data, so this evaluates `a`.
Unique unique(const array& a, std::optional<int> axis = {}, Where s = {});
/// The `size` smallest distinct elements, which needs no evaluation. If there are fewer, the rest are
/// `filler` or else the smallest, with a count of 0. In `inverse`, an element that was left out is the last
/// one.
Unique unique_of_size(const array& a, int64_t size, const std::optional<array>& filler = {}, Where s = {});

}  // namespace wootz
