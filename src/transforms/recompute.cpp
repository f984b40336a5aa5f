#include "transforms/recompute.h"

#include <algorithm>

#include "runtime/trace.h"
#include "transforms/tapes.h"

namespace wootz::transforms {
namespace {

// Smaller arrays stay in cache, where storing them costs less than making more nodes.
constexpr int64_t kLeastSize = 1 << 15;
// In additions: room for the longest of the usual activations. It also bounds the recursion.
constexpr int kMostCost = 64;
// Operands this much smaller than the result, such as a bias or a mean, are nearly free to keep.
constexpr int64_t kSmallerBy = 4;

/// What a step computes from: of a custom one, only the result that it passes on.
std::span<const int> operands_of(const Tape::Step& step) {
  return std::span(step.inputs.data(), step.inputs.size())
      .subspan(step.rules != nullptr ? step.argument_count() : 0);
}

/// The cost of a step that fuses with its neighbours and reads each element once.
std::optional<int> cost_of(const Tape& tape, const Tape::Step& step) {
  const Node& node = *step.node.node();
  if (step.rules != nullptr) return step.output_count == 1 ? std::optional(1) : std::nullopt;
  if (const auto* elementwise = node.as<primitive::Elementwise>()) return info(elementwise->op).cost;
  const auto* view = node.as<primitive::View>();
  const bool reshapes = view != nullptr && !view->row_major && step.inputs.size() == 1 &&
                        tape.values[step.inputs[0]].size() == node.size &&
                        is_row_major(node.shape, view->layout.strides);
  return reshapes ? std::optional(1) : std::nullopt;
}

/// How each value is used: by how many steps, and whether one of them needs it in memory.
struct Use {
  int count = 0;
  bool stored = false;
};

std::vector<Use> uses_of(const Tape& tape) {
  std::vector<Use> uses(tape.values.size());
  for (const int output : tape.outputs) uses[output].stored = true;
  for (size_t i = tape.steps.size(); i-- > 0;) {
    const Tape::Step& step = tape.steps[i];
    const Node& node = *step.node.node();
    const bool fuses = node.as<primitive::Matmul>() == nullptr && node.as<primitive::Gather>() == nullptr &&
                       node.as<primitive::Call>() == nullptr;
    const bool stores = node.as<primitive::View>() != nullptr ? uses[step.first_output].stored : !fuses;
    for (const int input : operands_of(step)) {
      ++uses[input].count;
      uses[input].stored |= stores;
    }
  }
  return uses;
}

/// Whether the step's derivative does without its large operand.
bool forgets_operand(const Node& node) {
  const auto* elementwise = node.as<primitive::Elementwise>();
  return elementwise == nullptr || elementwise->op == Op::Add || elementwise->op == Op::Subtract ||
         elementwise->op == Op::Cast || elementwise->op == Op::Maximum || elementwise->op == Op::Tanh ||
         elementwise->op == Op::Sigmoid || elementwise->op == Op::Exp;
}

}  // namespace

Recomputer::Recomputer(const Tape& tape, const std::vector<const Tape::Step*>& producers)
    : tape_(tape), producers_(producers) {
  if (std::ranges::none_of(tape.values, [](const array& a) { return a.size() >= kLeastSize; })) return;
  const std::vector<Use> uses = uses_of(tape);
  for (size_t value = 0; value < tape.values.size(); ++value) origins_.push_back({static_cast<int>(value)});

  for (const Tape::Step& step : tape.steps) {
    const array& result = step.node;
    const std::optional<int> cost = cost_of(tape, step);
    if (!cost || result.size() < kLeastSize || uses[step.first_output].stored) continue;
    Origin origin{-1, *cost};
    bool one_root = true;
    for (const int input : operands_of(step)) {
      if (tape.values[input].size() * kSmallerBy <= result.size()) continue;
      one_root &= origin.root < 0 || origin.root == origins_[input].root;
      origin = {origins_[input].root, std::max(origin.cost, *cost + origins_[input].cost)};
    }
    if (!one_root || origin.root < 0 || origin.cost > kMostCost) continue;
    // A root that serves only this step hands over to it, so a product still fuses with its bias.
    const Use& use = uses[origin.root];
    const bool hands_over = origin.cost == *cost && use.count == 1 && !use.stored &&
                            result.nbytes() <= tape.values[origin.root].nbytes() &&
                            forgets_operand(*result.node());
    if (!hands_over) origins_[step.first_output] = origin;
  }
}

array Recomputer::read(int value, bool own) {
  if (origins_.empty()) return tape_.values[value];
  Copies fresh;
  return copy_of(value, own ? fresh : copies_);
}

array Recomputer::copy_of(int value, Copies& copies) {
  if (origins_[value].root == value) return tape_.values[value];
  if (const auto found = copies.find(value); found != copies.end()) return found->second;
  const Tape::Step& step = *producers_[value];
  const Node& node = *step.node.node();
  std::vector<array> inputs;
  SmallVector<Node*> nodes;
  for (const int input : operands_of(step)) {
    const bool small = tape_.values[input].size() * kSmallerBy <= node.size;
    nodes.push_back(inputs.emplace_back(small ? tape_.values[input] : copy_of(input, copies)).node());
  }
  // A copy keeps the rules of its original, for the derivatives of the gradient.
  const array copy =
      step.rules == nullptr
          ? make_array(node.primitive, node.dtype, node.shape, node.stream, nodes)
          : runtime::Trace::mark(picked(tape_.values, std::span(step.inputs.data(), step.argument_count())),
                                 inputs, step.rules)[0];
  return copies.emplace(value, copy).first->second;
}

}  // namespace wootz::transforms
