// vjp and grad: one sweep over a tape, from its outputs back to its inputs.

#include <algorithm>

#include "runtime/runtime.h"
#include "transforms/collective_rules.h"
#include "transforms/recompute.h"
#include "transforms/tapes.h"

namespace wootz {
namespace {

using namespace transforms;

std::vector<const Tape::Step*> producers_of(const Tape& tape) {
  std::vector<const Tape::Step*> producers(tape.values.size());
  for (const Tape::Step& step : tape.steps) producers[step.first_output] = &step;
  return producers;
}

/// The values that a small change of the inputs can change.
std::vector<bool> active_values(const Tape& tape) {
  std::vector<bool> active(tape.values.size(), false);
  const auto activate = [&](int value, bool on) {
    active[value] = on && is_inexact(tape.values[value].dtype()) && tape.values[value].size() > 0;
  };
  for (int value = 0; value < tape.input_count; ++value) activate(value, true);
  for (const Tape::Step& step : tape.steps) {
    const std::span sources(step.inputs.data(),
                            step.rules != nullptr ? step.argument_count() : step.inputs.size());
    const bool any =
        is_message(step) || std::ranges::any_of(sources, [&](int input) { return active[input]; });
    const bool transparent = step.rules != nullptr && !step.rules->vjp;
    for (int i = 0; i < step.output_count; ++i)
      activate(step.first_output + i, transparent ? active[step.inputs[sources.size() + i]] : any);
  }
  return active;
}

class ReverseSweep {
 public:
  explicit ReverseSweep(const Tape& tape)
      : tape_(tape), producers_(producers_of(tape)), active_(active_values(tape)), values_(tape, producers_) {
    sums_.reserve(tape.values.size());
    for (const array& value : tape.values) sums_.emplace_back(value);
  }

  /// There may be fewer cotangents than outputs.
  ArrayList run(const ArrayList& cotangents) {
    for (size_t i = 0; i < cotangents.size(); ++i) give(tape_.outputs[i], cotangents[i]);
    for (const int value : mirrored_messages(tape_, Sweep::Reverse))
      give(value, zeros_like(tape_.values[value]));
    for (size_t i = tape_.steps.size(); i-- > 0;) {
      const Tape::Step& step = tape_.steps[i];
      step.rules != nullptr ? pull_custom(step) : pull(step);
    }
    ArrayList gradients;
    gradients.reserve(tape_.input_count);
    for (int value = 0; value < tape_.input_count; ++value) gradients.push_back(take_or_zeros(value));
    return messages_.empty() ? gradients : depends(gradients, messages_);
  }

 private:
  void give(int value, const array& term) {
    if (active_[value]) sums_[value].add(term);
  }

  array take_or_zeros(int value) {
    std::optional<array> sum = sums_[value].take();
    return sum ? *std::move(sum) : zeros_like(tape_.values[value]);
  }

  /// The cotangents of a step's outputs; none at all if every one is zero.
  MaybeArrays take_outputs(const Tape::Step& step) {
    MaybeArrays cotangents;
    for (int i = 0; i < step.output_count; ++i) {
      std::optional<array> sum = sums_[step.first_output + i].take();
      if (!sum) continue;
      cotangents.resize(step.output_count);
      cotangents[i] = std::move(sum);
    }
    return cotangents;
  }

  const primitive::View* view_that_made(int value) const {
    const Tape::Step* step = producers_[value];
    return step != nullptr && step->rules == nullptr ? step->node.node()->as<primitive::View>() : nullptr;
  }

  /// A product's operand before it was broadcast over the batch, so that its cotangent can be
  /// summed by the product and not after it.
  int before_broadcast(int value) const {
    const primitive::View* view = view_that_made(value);
    if (view == nullptr || view->layout.offset != 0) return value;
    const int source = producers_[value]->inputs[0];
    const Shape &from = tape_.values[source].shape(), &to = tape_.values[value].shape();
    const bool spreads = element_count(from) < element_count(to) && from.size() >= 2 &&
                         std::equal(from.end() - 2, from.end(), to.end() - 2) &&
                         try_broadcast(from, to) == to && view->layout.strides == broadcast_strides(from, to);
    return spreads ? source : value;
  }

  void pull(const Tape::Step& step) {
    const Node& node = *step.node.node();
    const runtime::StreamOverride on_stream(node.stream);
    MaybeArrays cotangents = take_outputs(step);
    if (cotangents.empty()) return;
    Backward at{{node, {}}, {}, std::move(cotangents)};
    at.inputs.reserve(step.inputs.size());
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      int value = step.inputs[i];
      if (i < 2 && node.as<primitive::Matmul>() != nullptr) {
        if (is_plain_product(node)) value = before_broadcast(value);
        const primitive::View* view = view_that_made(value);
        at.transposed[i] = view != nullptr && view->layout.strides[view->layout.strides.size() - 2] == 1;
      }
      at.inputs.push_back(values_.read(value));
      at.targets.push_back(active_[value] ? &sums_[value] : nullptr);
    }
    for (int i = 0; i < step.output_count; ++i) at.outputs.push_back(values_.read(step.first_output + i));
    if (values_.any() && node.as<primitive::Elementwise>() != nullptr) pull_to_features(step, at);
    is_message(step) ? messages_.push_back(pull_message(at)) : rules_for(node).pull(at);
  }

  /// Serves the operands that are summed over leading axes, such as a norm's weight, from copies of
  /// their own, and takes them out of `at`.
  void pull_to_features(const Tape::Step& step, Backward& at) {
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const array& operand = at.inputs[i];
      if (!at.wants(i) || operand.size() == at.node.size || operand.ndim() == 0 || operand.shape(-1) == 1)
        continue;
      Backward alone = at;
      for (size_t j = 0; j < step.inputs.size(); ++j) {
        alone.inputs[j] = values_.read(step.inputs[j], true);
        alone.targets[j] = j == i ? std::exchange(at.targets[i], nullptr) : nullptr;
      }
      rules_for(at.node).pull(alone);
    }
  }

  void pull_custom(const Tape::Step& step) {
    const MaybeArrays found = take_outputs(step);
    const std::span arguments(step.inputs.data(), step.argument_count());
    if (!step.rules->vjp) {
      for (size_t i = 0; i < found.size(); ++i) {
        if (found[i]) give(step.inputs[arguments.size() + i], *found[i]);
      }
    } else if (!found.empty()) {
      ArrayList outputs, cotangents;
      for (size_t i = 0; i < found.size(); ++i) {
        outputs.push_back(tape_.values[step.first_output + i]);
        cotangents.push_back(found[i] ? *found[i] : zeros_like(outputs[i]));
      }
      const ArrayList primals = picked(tape_.values, arguments);
      const ArrayList gradients = step.rules->vjp(primals, cotangents, outputs);
      require_shapes("a custom vjp", "cotangent", gradients, "primal", primals);
      for (size_t i = 0; i < arguments.size(); ++i) {
        // Plain zeros are how a rule says that there is nothing to pass on.
        const auto* constant = gradients[i].node()->as<primitive::Constant>();
        if (constant == nullptr || constant->bits != 0) give(arguments[i], gradients[i]);
      }
    }
  }

  const Tape& tape_;
  const std::vector<const Tape::Step*> producers_;
  const std::vector<bool> active_;
  Recomputer values_;
  std::vector<Cotangent> sums_;
  /// Cotangents that go to other ranks or come from them, whether or not this one needs them.
  ArrayList messages_;
};

}  // namespace

std::pair<ArrayList, ArrayList> vjp(const ArrayFunction& fun, const ArrayList& primals,
                                    const ArrayList& cotangents) {
  const Tape tape = record(fun, primals);
  ArrayList outputs = picked(tape.values, tape.outputs);
  require_shapes("vjp", "cotangent", cotangents, "output", outputs);
  return {std::move(outputs), ReverseSweep(tape).run(cotangents)};
}

std::function<std::pair<ArrayList, ArrayList>(const ArrayList&)> value_and_grad(ArrayFunction fun,
                                                                                std::optional<Axes> argnums) {
  return [fun = std::move(fun), argnums = std::move(argnums)](const ArrayList& arguments) {
    const auto count = static_cast<int>(arguments.size());
    for (const int number : argnums.value_or(Axes())) {
      if (number < 0 || number >= count) fail("grad: there is no argument {} among {}", number, count);
    }
    const ArrayList primals = argnums ? picked(arguments, *argnums) : arguments;
    if (!primals.empty() &&
        std::ranges::none_of(primals, [](const array& a) { return is_inexact(a.dtype()); }))
      fail("grad: expected a float array to differentiate with respect to, got {}", primals[0].dtype());

    const auto of_primals = [&](const ArrayList& traced) {
      ArrayList all = arguments;
      for (size_t i = 0; i < traced.size(); ++i) all[(*argnums)[i]] = traced[i];
      return fun(all);
    };
    const Tape tape = argnums ? record(of_primals, primals) : record(fun, primals);
    ArrayList outputs = picked(tape.values, tape.outputs);
    if (outputs.empty()) fail("grad: expected the function to return a scalar, got no arrays");
    if (outputs[0].ndim() != 0 || outputs[0].dtype() == complex64) {
      fail("grad: expected the function to return a real scalar, got {} of shape {}", outputs[0].dtype(),
           to_string(outputs[0].shape()));
    }
    ArrayList gradients = ReverseSweep(tape).run({array(1, outputs[0].dtype())});
    return std::pair{std::move(outputs), std::move(gradients)};
  };
}

ArrayFunction grad(ArrayFunction fun, std::optional<Axes> argnums) {
  return [both = value_and_grad(std::move(fun), std::move(argnums))](const ArrayList& arguments) {
    return both(arguments).second;
  };
}

std::function<array(const array&)> grad(std::function<array(const array&)> fun) {
  const auto both =
      value_and_grad([fun = std::move(fun)](const ArrayList& x) { return ArrayList{fun(x[0])}; });
  return [both](const array& x) { return both({x}).second[0]; };
}

}  // namespace wootz
