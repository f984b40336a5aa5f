#pragma once

#include "wootz/ops.h"

namespace wootz::fast {

/// Which keys each query sees. Of L queries over S keys, query i stands at key i + S - L.
struct AttentionOptions {
  /// A query sees no key after its own position.
  bool causal = false;
  /// Unless it is -1, a query sees only the keys that are fewer than this many positions away.
  int64_t window_size = -1;
  /// Broadcasts to (batch, heads, L, S). False hides a key; a number is added to its score.
  std::optional<array> mask;
  /// For each head of q, the score of one more key, whose value is zero.
  std::optional<array> sinks;
};

/// `softmax(scale * q @ k.T + mask) @ v`, without storing the scores. Each operand has the axes
/// (batch, heads, positions, features), and neighbouring heads of q may share one of k and v.
/// A query that sees no key gives 0.
array scaled_dot_product_attention(const array& q, const array& k, const array& v, double scale,
                                   const AttentionOptions& options = {}, Where s = {});

}  // namespace wootz::fast
