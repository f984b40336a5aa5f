#pragma once

#include "kernel/call.h"

namespace wootz::family {

/// Orders each row of one real input with two axes, with NaN last.
struct Sort {
  std::string_view name() const {
    return kth ? (positions ? "argpartition" : "partition") : (positions ? "argsort" : "sort");
  }
  Need need(size_t /*input*/) const { return Need::AdjacentLastAxis; }
  Shape key() const { return {positions, kth.value_or(-1)}; }

  /// It gives where the elements came from, and keeps equal ones in order.
  bool positions;
  /// Only this place must be right, with nothing larger before it and nothing smaller after. The
  /// order of the others may differ with and without `positions`.
  std::optional<int64_t> kth;
};

/// Inputs: a sorted sequence, and values of its dtype, which is real and has 32 or 64 bits. Counts
/// the elements that come before each value.
struct Search {
  std::string_view name() const { return "searchsorted"; }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const { return {counts_equal}; }

  bool counts_equal;
};

/// How the bits of a real dtype become an unsigned key that sorts as the values do: `sign` is
/// flipped, and so are all the other bits of a negative float.
struct KeyFormat {
  explicit constexpr KeyFormat(Dtype dtype)
      : sign(is_signed(dtype) || is_floating(dtype) ? uint64_t{1} << (8 * size_of(dtype) - 1) : 0),
        infinity(dtype == float16    ? 0x7C00
                 : dtype == bfloat16 ? 0x7F80
                 : dtype == float32  ? 0x7F800000
                 : dtype == float64  ? 0x7FF0000000000000
                                     : 0) {}

  uint64_t sign;
  /// A larger magnitude is NaN. 0 for integers.
  uint64_t infinity;
};

}  // namespace wootz::family
