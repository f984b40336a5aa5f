// The rules of attention. Its first gradient is fused; all else goes through plain ops.

#include "ops/attention.h"
#include "transforms/rules.h"

namespace wootz::transforms {
namespace {

using family::Attention;

/// A forward or a backward call from plain ops. The latter computes the forward results again, so
/// those among its inputs get no derivative.
ArrayFunction composed(const Site& at) {
  Attention forward = at.family<Attention>();
  const bool backward = std::exchange(forward.backward, false);
  const auto attend = [forward](const ArrayList& inputs) {
    return ArrayList{ops::composed_attention(forward, inputs, {})};
  };
  if (!backward) return attend;
  return [attend, count = static_cast<ptrdiff_t>(forward.forward_inputs())](const ArrayList& inputs) {
    const ArrayList all = vjp(attend, {inputs.begin(), inputs.begin() + count}, {inputs.back()}).second;
    return ArrayList(all.begin(), all.begin() + 3);
  };
}

void pull(const Backward& at) {
  const Attention& parameters = at.family<Attention>();
  constexpr size_t kMask = 3;
  if (parameters.backward || (parameters.masked && at.wants(kMask))) return pull_through(composed(at), at);
  if (!at.cotangents[0]) return;
  const ArrayList gradients =
      ops::attention_backward(parameters, at.inputs, at.outputs[0], at.outputs[1], at.cotangent(), {});
  for (size_t i = 0; i < kMask; ++i) {
    if (at.wants(i)) at.give(i, gradients[i]);
  }
  // The sinks' gradient is made from the statistics, which have no derivative.
  if (const size_t sinks = at.inputs.size() - 1; parameters.sinks && at.wants(sinks))
    at.give(sinks, with_derivatives_of(gradients.back(),
                                       vjp(composed(at), at.inputs, {at.cotangent()}).second.back()));
}

MaybeArrays push(const Forward& at) { return push_through(composed(at), at); }

}  // namespace

const Rules kAttentionRules{pull, push, batch_by_folding};

}  // namespace wootz::transforms
