#pragma once

// Attention as the transforms see it. `parameters` and `inputs` are those of a forward call: see
// `family::Attention`. Every input has the batch as its first axis.

#include "kernel/families/attention.h"
#include "ops/common.h"

namespace wootz::ops {

/// The output, and the rows' statistics, which serve only `attention_backward` and have no derivative.
std::vector<array> attention(const family::Attention& parameters, const std::vector<array>& inputs, Where s);

/// The gradients of q, k and v, and then of the sinks if there are any. `out` and `statistics` are
/// the results of the forward call. It stores no scores.
std::vector<array> attention_backward(const family::Attention& parameters, const std::vector<array>& inputs,
                                      const array& out, const array& statistics, const array& cotangent,
                                      Where s);

/// The same output from plain ops, which store the scores and can be differentiated in every way.
array composed_attention(const family::Attention& parameters, const std::vector<array>& inputs, Where s);

}  // namespace wootz::ops
