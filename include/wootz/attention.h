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

/// Linear attention by the gated delta rule, and its last state. At each position the state is multiplied by
/// `gamma`, what it holds for the key moves a share `beta` of the way to the value, and the query reads it.
///
/// q and k are (batch, positions, key heads, key features), and v (batch, positions, heads, features). `beta`
/// is (batch, positions, heads), and so is `gamma` unless it has key features too. The state is (batch,
/// heads, features, key features), in float32 or wider. A position where `mask`, of (batch, positions), is
/// false leaves the state alone and gives 0.
std::pair<array, array> gated_delta_update(const array& q, const array& k, const array& v, const array& gamma,
                                           const array& beta, const std::optional<array>& initial_state = {},
                                           const std::optional<array>& mask = {}, Where s = {});

}  // namespace wootz::fast
