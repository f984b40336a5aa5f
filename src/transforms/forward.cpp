// jvp: one sweep over a tape, from its inputs to its outputs.

#include <algorithm>

#include "runtime/runtime.h"
#include "transforms/rules.h"
#include "transforms/tapes.h"

namespace wootz {
namespace {

using namespace transforms;

bool any_present(std::span<const std::optional<array>> tangents) {
  return std::ranges::any_of(tangents, [](const auto& each) { return each.has_value(); });
}

MaybeArrays push_custom(const Tape::Step& step, const Forward& at) {
  const size_t count = step.argument_count();
  if (!step.rules->jvp) return {at.tangents.begin() + static_cast<ptrdiff_t>(count), at.tangents.end()};
  if (!any_present(std::span(at.tangents).first(count))) return {};
  ArrayList primals, tangents;
  for (size_t i = 0; i < count; ++i) {
    primals.push_back(at.inputs[i]);
    tangents.push_back(at.tangent_or_zeros(i));
  }
  const ArrayList results = step.rules->jvp(primals, tangents);
  require_shapes("a custom jvp", "tangent", results, "output", at.outputs);
  return {results.begin(), results.end()};
}

}  // namespace

std::pair<ArrayList, ArrayList> jvp(const ArrayFunction& fun, const ArrayList& primals,
                                    const ArrayList& tangents) {
  require_shapes("jvp", "tangent", tangents, "primal", primals);
  const Tape tape = record(fun, primals);
  MaybeArrays changes(tape.values.size());
  const auto set = [&](size_t value, const array& change) {
    const array& like = tape.values[value];
    if (is_inexact(like.dtype())) changes[value] = broadcast_to(astype(change, like.dtype()), like.shape());
  };
  for (size_t i = 0; i < tangents.size(); ++i) set(i, tangents[i]);

  for (const Tape::Step& step : tape.steps) {
    const Node& node = *step.node.node();
    const auto first = tape.values.begin() + step.first_output;
    Forward at{{node, picked(tape.values, step.inputs)}, {first, first + step.output_count}, {}};
    for (const int input : step.inputs) at.tangents.push_back(changes[input]);
    if (!any_present(at.tangents) ||
        std::ranges::none_of(at.outputs, [](const array& a) { return is_inexact(a.dtype()); })) {
      continue;
    }
    std::optional<runtime::StreamOverride> on_stream;
    if (step.rules == nullptr) on_stream.emplace(node.stream);
    const MaybeArrays results = step.rules != nullptr ? push_custom(step, at) : rules_for(node).push(at);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i]) set(step.first_output + i, *results[i]);
    }
  }

  ArrayList results;
  for (const int value : tape.outputs)
    results.push_back(changes[value] ? *changes[value] : zeros_like(tape.values[value]));
  return {picked(tape.values, tape.outputs), std::move(results)};
}

}  // namespace wootz
