// jvp: one sweep over a tape, from its inputs to its outputs.

#include <algorithm>
#include <ranges>

#include "runtime/runtime.h"
#include "transforms/collective_rules.h"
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

/// The values whose tangents reach an output. The others may come from steps that have no derivative.
std::vector<bool> wanted_tangents(const Tape& tape, const std::vector<int>& messages) {
  std::vector<bool> wanted(tape.values.size());
  const auto want = [&](int value) { wanted[value] = is_inexact(tape.values[value].dtype()); };
  std::ranges::for_each(tape.outputs, want);
  std::ranges::for_each(messages, want);
  for (const Tape::Step& step : tape.steps | std::views::reverse) {
    const std::span<const int> inputs(step.inputs.begin(), step.inputs.end());
    for (int i = 0; i < step.output_count; ++i) {
      if (!wanted[step.first_output + i]) continue;
      if (step.rules != nullptr && !step.rules->jvp) {
        want(inputs[step.argument_count() + i]);
      } else {
        std::ranges::for_each(step.rules == nullptr ? inputs : inputs.first(step.argument_count()), want);
        break;
      }
    }
  }
  return wanted;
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

  const std::vector<int> messages = mirrored_messages(tape, Sweep::Forward);
  const std::vector<bool> wanted = wanted_tangents(tape, messages);
  for (const Tape::Step& step : tape.steps) {
    if (std::count(wanted.begin() + step.first_output, wanted.begin() + step.first_output + step.output_count,
                   true) == 0)
      continue;
    const Node& node = *step.node.node();
    const auto first = tape.values.begin() + step.first_output;
    Forward at{{node, picked(tape.values, step.inputs)}, {first, first + step.output_count}, {}};
    for (const int input : step.inputs) at.tangents.push_back(changes[input]);
    if (!any_present(at.tangents) && !is_collective(step)) continue;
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
  ArrayList exchanged;
  for (const int value : messages) exchanged.push_back(*changes[value]);
  return {picked(tape.values, tape.outputs),
          messages.empty() ? std::move(results) : depends(results, exchanged)};
}

}  // namespace wootz
