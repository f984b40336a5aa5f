#pragma once

#include "wootz/ops.h"

// Half types are computed in float32 and rounded once.
namespace wootz {

/// Without axes, these take the whole array.
array softmax(const array& a, const std::optional<Axes>& axes = {}, Where s = {});
array logsumexp(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false, Where s = {});

namespace fast {

/// Over the last axis: `x / sqrt(mean(x * x) + eps) * weight`.
array rms_norm(const array& x, const std::optional<array>& weight, double eps, Where s = {});
/// Over the last axis: `(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`.
array layer_norm(const array& x, const std::optional<array>& weight, const std::optional<array>& bias,
                 double eps, Where s = {});

/// `logsumexp` of the last axis less the logit of each target, in float32 or wider.
array cross_entropy(const array& logits, const array& targets, Where s = {});

/// Rotary position encoding of the first `dims` features of an array of shape (batch, ..., length,
/// features). Pair i at position p turns by `(offset + p) * scale / freqs[i]`, where `freqs[i]` is
/// `base ** (2 * i / dims)` if a base is given instead. `offset` has one integer, or one for each
/// batch. A `traditional` pair is two neighbours; otherwise they are `dims / 2` apart.
array rope(const array& a, int64_t dims, bool traditional, std::optional<double> base, double scale,
           const array& offset, const std::optional<array>& freqs = {}, Where s = {});

}  // namespace fast
}  // namespace wootz
