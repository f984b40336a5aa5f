#pragma once

#include <algorithm>

#include "kernel/families/attention.h"

namespace wootz {

/// Query i sees the keys from i + `lowest` to i + `highest`.
struct Band {
  Band(const family::Attention& family, int64_t queries, int64_t keys) : lowest(-queries), highest(keys) {
    if (family.window > 0 && family.window < queries + keys) {
      lowest = std::max(lowest, keys - queries - (family.window - 1));
      highest = std::min(highest, keys - queries + (family.window - 1));
    }
    if (family.causal) highest = keys - queries;
  }

  int64_t lowest, highest;
};

/// A call of attention, with its parts named.
///
/// The heads of q that share a head of k and v are one matrix to a kernel, which so reads k and v
/// once for them all. Its row r is query r / `group` of head r % `group` among them.
struct AttentionProblem {
  AttentionProblem(const family::Attention& family, const CallKernel& call)
      : scale(family.scale),
        q(call.inputs[0]),
        k(call.inputs[1]),
        v(call.inputs[2]),
        out(family.backward ? call.inputs[family.forward_inputs()] : call.outputs[0]),
        statistics(family.backward ? call.inputs[family.forward_inputs() + 1] : call.outputs[1]),
        kv_heads(k.shape[1]),
        matrices(k.shape[0] * kv_heads),
        group(q.shape[1] / kv_heads),
        queries(q.shape[2]),
        rows(queries * group),
        keys(k.shape[2]),
        depth(k.shape[3]),
        width(v.shape[3]),
        band(family, queries, keys) {
    if (family.masked) mask = call.inputs[3];
    if (family.sinks) sinks = call.inputs[family.forward_inputs() - 1];
  }

  double scale;
  Tensor q, k, v, out, statistics;
  std::optional<Tensor> mask, sinks;
  int64_t kv_heads, matrices, group, queries, rows, keys;
  /// The features of a key, and of a value.
  int64_t depth, width;
  Band band;
};

/// What the backward pass has besides.
struct AttentionGradients {
  explicit AttentionGradients(const CallKernel& call)
      : out(call.inputs.back()), q(call.outputs[0]), k(call.outputs[1]), v(call.outputs[2]) {}

  Tensor out, q, k, v;
};

}  // namespace wootz
