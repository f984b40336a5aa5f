#include "runtime/trace.h"

#include <algorithm>

#include "core/error.h"
#include "graph/collective.h"
#include "runtime/runtime.h"

namespace wootz::runtime {
namespace {

/// Guarded by the evaluation lock.
std::vector<Trace*>& traces() {
  static auto* const all = new std::vector<Trace*>;
  return *all;
}
std::atomic<int> trace_count = 0;

/// Drops the steps that the outputs do not need, and sorts the others.
void tidy(Tape& tape) {
  std::vector<bool> needed(tape.values.size(), false);
  for (const int output : tape.outputs) needed[output] = true;
  std::vector<std::pair<uint64_t, size_t>> kept;
  for (size_t i = tape.steps.size(); i-- > 0;) {
    const Tape::Step& step = tape.steps[i];
    const auto first = needed.begin() + step.first_output;
    if (std::find(first, first + step.output_count, true) == first + step.output_count) continue;
    for (const int input : step.inputs) needed[input] = true;
    kept.emplace_back(step.node.node()->sequence, i);
  }
  std::ranges::sort(kept);
  std::vector<Tape::Step> steps;
  steps.reserve(kept.size());
  for (const auto& [sequence, i] : kept) steps.push_back(std::move(tape.steps[i]));
  tape.steps = std::move(steps);
  std::erase_if(tape.captured, [&](int value) { return !needed[value]; });
}

}  // namespace

Trace::Trace(const std::vector<array>& inputs, std::string_view forbidder) : forbidder_(forbidder) {
  if (inputs.empty()) first_sequence_ = array(0).node()->sequence;
  for (const array& input : inputs) first_sequence_ = std::min(first_sequence_, input.node()->sequence);
  for (const array& input : inputs) assign(*input.node(), add_value(input));
  tape_.input_count = static_cast<int>(inputs.size());
  const std::scoped_lock guard(evaluation_lock());
  traces().push_back(this);
  ++trace_count;
}

Trace::~Trace() {
  if (stopped_) return;
  const std::scoped_lock guard(evaluation_lock());
  stop();
}

void Trace::stop() {
  std::erase(traces(), this);
  --trace_count;
  stopped_ = true;
}

Tape Trace::finish(const std::vector<array>& outputs) {
  {
    const std::scoped_lock guard(evaluation_lock());
    for (const array& output : outputs) {
      extend(output.node());
      tape_.outputs.push_back(value_of(output.node()));
    }
    stop();
  }
  tidy(tape_);
  return std::move(tape_);
}

bool Trace::active() { return trace_count > 0; }

void Trace::before_evaluating(std::span<const array> arrays) {
  for (Trace* trace : traces()) {
    for (const array& each : arrays) {
      if (each.node()->evaluated() || !trace->extend(each.node()) || trace->forbidder_.empty()) continue;
      fail(
          "{0}: an array of shape {1} that depends on the function's arguments, or on other ranks, cannot be "
          "evaluated or printed inside it, since {0} calls the function only to record it",
          trace->forbidder_, to_string(each.shape()));
    }
  }
}

bool Trace::follows(const array& a) {
  return std::ranges::any_of(traces(), [&](const Trace* trace) { return trace->find(*a.node()) >= 0; });
}

std::vector<array> Trace::mark(const std::vector<array>& arguments, const std::vector<array>& results,
                               const std::shared_ptr<const CustomRules>& rules) {
  if (!active() || results.empty()) return results;
  std::vector<array> inputs = arguments;
  inputs.insert(inputs.end(), results.begin(), results.end());
  std::vector<array> outputs;
  const std::scoped_lock guard(evaluation_lock());
  for (Trace* trace : traces()) {
    bool dependent = false;
    for (const array& input : inputs) dependent |= trace->extend(input.node());
    if (!dependent) continue;
    while (outputs.size() < results.size()) outputs.push_back(identity(results[outputs.size()]));
    Tape::Step step{outputs[0], {}, 0, static_cast<int>(outputs.size()), rules};
    for (const array& input : inputs) step.inputs.push_back(trace->value_of(input.node()));
    step.first_output = static_cast<int>(trace->tape_.values.size());
    for (const array& output : outputs) trace->assign(*output.node(), trace->add_value(output));
    trace->tape_.steps.push_back(std::move(step));
  }
  return outputs.empty() ? results : outputs;
}

int Trace::find(const Node& node) const {
  if (node.sequence < first_sequence_) return kIndependent;
  const uint64_t at = node.sequence - first_sequence_;
  return at < numbers_.size() ? numbers_[at] : kUnseen;
}

void Trace::assign(const Node& node, int value) {
  const uint64_t at = node.sequence - first_sequence_;
  if (at >= numbers_.size()) numbers_.resize(at + 1, kUnseen);
  numbers_[at] = value;
}

int Trace::add_value(const array& a) {
  tape_.values.push_back(a);
  return static_cast<int>(tape_.values.size()) - 1;
}

int Trace::value_of(Node* node) {
  if (const int value = find(*node); value >= 0) return value;
  tape_.captured.push_back(add_value(retain(node)));
  return tape_.captured.back();
}

bool Trace::extend(Node* root) {
  struct Visit {
    Node* node;
    size_t next_input;
  };
  SmallVector<Visit, 32> stack;
  if (find(*root) == kUnseen) stack.push_back({root, 0});
  while (!stack.empty()) {
    Visit& top = stack.back();
    if (top.next_input == top.node->inputs.size()) {
      append(top.node);
      stack.pop_back();
    } else if (Node* input = top.node->inputs[top.next_input++]; find(*input) == kUnseen) {
      stack.push_back({input, 0});
    }
  }
  return find(*root) >= 0;
}

void Trace::append(Node* node) {
  // A collective also reads other ranks' arrays, which may depend on their inputs. One that only another
  // thread has shown is no part of the function.
  const bool communicates = is_collective(*node) && std::this_thread::get_id() == thread_;
  if (!communicates &&
      std::ranges::none_of(node->inputs, [&](const Node* input) { return find(*input) >= 0; }))
    return assign(*node, kIndependent);
  // A call's number is that of its first part.
  if (const auto* part = node->as<primitive::Part>())
    return assign(*node, find(*node->inputs[0]) + part->index);

  Tape::Step step{retain(node), {}, 0};
  for (Node* input : node->inputs) step.inputs.push_back(value_of(input));
  step.first_output = static_cast<int>(tape_.values.size());
  if (node->as<primitive::Call>() == nullptr) {
    add_value(step.node);
  } else {
    for (const array& result : results_of(step.node)) assign(*result.node(), add_value(result));
  }
  step.output_count = static_cast<int>(tape_.values.size()) - step.first_output;
  assign(*node, step.first_output);
  tape_.steps.push_back(std::move(step));
}

}  // namespace wootz::runtime
