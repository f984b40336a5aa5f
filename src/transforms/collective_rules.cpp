// The rules of collectives. The result of an `all_sum` or an `all_gather` is one value of which every rank
// has a copy, and so is its cotangent. Any other value is a rank's own.

#include "transforms/collective_rules.h"

#include <algorithm>

#include "core/messenger.h"
#include "ops/collective.h"
#include "runtime/runtime.h"
#include "wootz/distributed.h"

namespace wootz::transforms {
namespace {

using family::Collective;
using enum Collective::Kind;

/// Runs a derivative of `original`, which gave `result`. That runs first even on a rank that does not need
/// it, since another may.
array derivative(Collective original, Collective::Kind kind, const array& result, const array& x,
                 Shape shape) {
  original.kind = kind;
  ++original.order;
  return ops::communicate(original, depends({x}, {result})[0], std::move(shape), {});
}

/// A shared value as this rank's own, which matters to the derivatives of a gradient.
array own_copy(const array& shared, const Team& team) {
  const auto sum = [&team, stream = to_stream({})](auto&&, const ArrayList& cotangents, auto&&) {
    return ArrayList{distributed::all_sum(cotangents[0], distributed::Group(team), stream)};
  };
  return with_rules({shared}, {shared}, {.vjp = sum})[0];
}

array input_cotangent(const Collective& collective, const Shape& shape, const array& result,
                      const array& given) {
  const array cotangent = astype(given, result.dtype());
  if (collective.kind == Scatter || collective.kind == Deal)
    return derivative(collective, collective.kind == Scatter ? Gather : Deal, result, cotangent, shape);
  const int64_t start = collective.kind == Gather ? collective.team->rank * element_count(shape) : 0;
  return as_strided(own_copy(cotangent, *collective.team), shape, row_major_strides(shape), start);
}

void pull(const Backward& at) {
  if (at.wants(0))
    at.give(0, input_cotangent(at.family<Collective>(), at.inputs[0].shape(), at.outputs[0], at.cotangent()));
}

MaybeArrays push(const Forward& at) {
  const auto& collective = at.family<Collective>();
  return {derivative(collective, collective.kind, at.outputs[0], at.tangent_or_zeros(0), at.node.shape)};
}

ArrayList batch(const Batch& at) {
  const auto& collective = at.family<Collective>();
  const Shape shape = at.with_axis(at.node.shape);
  if (collective.kind == Receive) return {ops::communicate(collective, at.inputs[0], shape, {})};
  if (collective.kind == Sum || collective.kind == Send)
    return {ops::communicate(collective, at.spread(0), shape, {})};
  // Each rank's share must hold all the examples.
  const int64_t size = collective.team->size();
  const int64_t shares_in = collective.kind == Gather ? 1 : size,
                shares_out = collective.kind == Scatter ? 1 : size;
  const array x = swapaxes(reshape(at.inputs[0], {at.size, shares_in, -1}), 0, 1);
  return {
      reshape(swapaxes(ops::communicate(collective, x, {shares_out, at.size, x.shape(2)}, {}), 0, 1), shape)};
}

}  // namespace

const Rules kCollectiveRules{pull, push, batch};

std::vector<int> mirrored_messages(const Tape& tape, Sweep sweep) {
  std::vector<int> messages;
  if (std::ranges::none_of(tape.steps, [](const Tape::Step& step) { return is_message(step); }))
    return messages;
  std::vector<bool> needed(tape.values.size(), false);
  for (const int output : tape.outputs) needed[output] = true;
  for (size_t i = tape.steps.size(); i-- > 0;) {
    const Tape::Step& step = tape.steps[i];
    const auto first = needed.begin() + step.first_output;
    if (std::count(first, first + step.output_count, true) == 0) continue;
    if (is_message(step) && is_inexact(step.node.dtype())) messages.push_back(step.first_output);
    std::span inputs(step.inputs.data(), step.inputs.size());
    if (step.rules != nullptr) {
      const bool has_rule = sweep == Sweep::Reverse ? step.rules->vjp != nullptr : step.rules->jvp != nullptr;
      inputs = has_rule ? inputs.first(step.argument_count()) : inputs.subspan(step.argument_count());
    }
    for (const int input : inputs) needed[input] = true;
  }
  return messages;
}

array pull_message(const Backward& at) {
  const auto& message = at.family<Collective>();
  const array& result = at.outputs[0];
  if (message.kind == Receive)
    return derivative(message, Send, result, astype(at.cotangent(), result.dtype()), result.shape());
  array returned = derivative(message, Receive, result, zeros({}, result.dtype()), result.shape());
  if (at.wants(0)) at.give(0, at.cotangent() + returned);
  return returned;
}

bool reuse_collectives(Tape& tape) {
  for (Tape::Step& step : tape.steps) {
    if (is_message(step)) return false;
    if (!is_collective(step)) continue;
    const auto backward = [collective = *collective_of(*step.node.node()), stream = step.node.node()->stream](
                              const ArrayList& x, const ArrayList& cotangents, const ArrayList& results) {
      const runtime::StreamOverride on_stream(stream);
      return ArrayList{input_cotangent(collective, x[0].shape(), results[0], cotangents[0])};
    };
    step.rules = std::make_shared<const CustomRules>(CustomRules{.vjp = backward});
    step.inputs.push_back(static_cast<int>(tape.values.size()));
    tape.captured.push_back(step.inputs.back());
    tape.values.push_back(step.node);
  }
  return true;
}

}  // namespace wootz::transforms
