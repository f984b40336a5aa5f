#pragma once

#include "wootz/ops.h"

// Reading and writing at positions that are in arrays. Negative ones count from the end, and one
// that is out of range throws std::out_of_range when the result is evaluated.
namespace wootz {

enum class Update : uint8_t { Assign, Add, Subtract, Multiply, Divide, Minimum, Maximum };

/// `a` with the elements that `gather` would pick updated by `values`, broadcast and cast to fit.
/// Where indices repeat, every value takes part; of assignments, the last one stays.
array scatter(const array& a, const std::vector<array>& indices, const array& values, const Axes& axes,
              Update update = Update::Assign, int position = 0, Where s = {});
/// `a` updated by `values` everywhere.
array updated(const array& a, const array& values, Update update, Where s = {});

/// `indices` has the rank of `a`, and broadcasts with it on the other axes. Without an axis, both are flat.
array take_along_axis(const array& a, const array& indices, std::optional<int> axis = -1, Where s = {});
array put_along_axis(const array& a, const array& indices, const array& values, std::optional<int> axis = {},
                     Where s = {});

/// The block of `size` that starts at `starts` on `axes`, and at 0 on the others.
array slice(const array& a, const array& starts, const Axes& axes, const Shape& size, Where s = {});
/// `a` with such a block replaced. The update is repeated along the leading axes that it lacks.
array slice_update(const array& a, const array& update, const array& starts, const Axes& axes, Where s = {});

/// `a` with the next of `values` at each place where `mask` is true. The mask has the shape of the
/// leading axes of `a`.
array masked_assign(const array& a, const array& mask, const array& values, Where s = {});

/// For each axis, the indices of the elements that are not zero, in row-major order. Their number
/// depends on the data, so this evaluates `a`.
std::vector<array> nonzero(const array& a, Where s = {});
/// How often each of 0, 1, ... occurs in the 1-d `a`, or the sum of its `weights`. Evaluates `a`.
array bincount(const array& a, const std::optional<array>& weights = {}, int64_t minlength = 0, Where s = {});

/// Adds elements before and after each axis; one pair of `widths` serves them all. `mode` is
/// "constant", "edge", "reflect" or "symmetric".
array pad(const array& a, const std::vector<std::pair<int64_t, int64_t>>& widths,
          std::string_view mode = "constant", const array& constant = array(0), Where s = {});

}  // namespace wootz
