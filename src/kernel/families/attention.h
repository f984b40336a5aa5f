#pragma once

#include <bit>

#include "kernel/call.h"

namespace wootz::family {

/// Inputs: q (B, H, L, D), k (B, Hkv, S, D) and v (B, Hkv, S, Dv) of one float dtype; if `masked`,
/// a mask (B, H, L, S) of bool or that dtype; if `sinks`, those (B, H).
///
/// Results: the output (B, H, L, Dv), and the rows' statistics (B, H, L, 2) in the widened dtype.
/// They are `largest` and `factor`, and a key's weight is exp(score - largest) * factor. One
/// log-sum-exp would not do: beside a mask of -1e9, the sum is lost in rounding. A GPU may give
/// a `largest` that a few scores pass, so statistics serve only the device that made them.
///
/// With `backward`, the inputs go on with those two results and the output's cotangent, and the
/// results are the gradients of q, k and v.
struct Attention {
  std::string_view name() const { return backward ? "attention_backward" : "attention"; }
  Need need(size_t input) const {
    if (input == forward_inputs() + 1) return Need::RowMajor;
    return sinks && input == forward_inputs() - 1 ? Need::AnyLayout : Need::AdjacentLastAxis;
  }
  Shape key() const { return {std::bit_cast<int64_t>(scale), window, causal, masked, sinks, backward}; }
  size_t forward_inputs() const { return size_t{3} + masked + sinks; }

  /// Positive, and normal as a float32.
  double scale = 1;
  /// As `fast::AttentionOptions::window_size`.
  int64_t window = -1;
  bool causal = false, masked = false, sinks = false, backward = false;
};

}  // namespace wootz::family
