#include "transforms/tapes.h"

#include "core/error.h"
#include "runtime/trace.h"

namespace wootz::transforms {

Tape record(const ArrayFunction& fun, const ArrayList& inputs, std::string_view forbidder) {
  ArrayList traced;
  traced.reserve(inputs.size());
  for (const array& each : inputs) traced.push_back(identity(each));
  runtime::Trace trace(traced, forbidder);
  return trace.finish(fun(traced));
}

array placeholder(const array& a) {
  return make_array(primitive::Data{}, a.dtype(), a.shape(), a.node()->stream);
}

void detach(Tape& tape) {
  ArrayList values(tape.values.size(), array(0));
  for (const int value : tape.captured) values[value] = tape.values[value];
  for (int value = 0; value < tape.input_count; ++value) values[value] = placeholder(tape.values[value]);
  tape.values = std::move(values);
  for (Tape::Step& step : tape.steps) {
    const Node& node = *step.node.node();
    step.node = make_array(node.primitive, node.dtype, node.shape, node.stream);
  }
}

ArrayList replay(const Tape& tape, const ArrayList& inputs, bool any_shapes) {
  // `inputs`, the tape and `made` keep the nodes alive.
  std::vector<Node*> values(tape.values.size());
  ArrayList made;
  made.reserve(tape.values.size());
  const size_t count = tape.input_count;
  for (size_t i = 0; i < count; ++i) values[i] = inputs[i].node();
  for (size_t i = 0; i < tape.captured.size(); ++i)
    values[tape.captured[i]] =
        (inputs.size() > count ? inputs[count + i] : tape.values[tape.captured[i]]).node();

  for (const Tape::Step& step : tape.steps) {
    SmallVector<Node*> operands;
    for (const int input : step.inputs) operands.push_back(values[input]);
    const size_t first = made.size();
    if (step.rules != nullptr) {
      ArrayList arguments, results;
      for (Node* each : operands)
        (arguments.size() < step.argument_count() ? arguments : results).push_back(retain(each));
      std::ranges::move(runtime::Trace::mark(arguments, results, step.rules), std::back_inserter(made));
    } else {
      const Node& node = *step.node.node();
      Shape shape = any_shapes ? Shape() : node.shape;
      for (size_t i = 0; any_shapes && i < operands.size(); ++i)
        shape = broadcast_shapes(shape, operands[i]->shape);
      array result = make_array(node.primitive, node.dtype, std::move(shape), node.stream, operands);
      if (node.as<primitive::Call>() == nullptr) {
        made.push_back(std::move(result));
      } else {
        std::ranges::move(results_of(result), std::back_inserter(made));
      }
    }
    for (int i = 0; i < step.output_count; ++i) values[step.first_output + i] = made[first + i].node();
  }
  ArrayList outputs;
  outputs.reserve(tape.outputs.size());
  for (const int output : tape.outputs) outputs.push_back(retain(values[output]));
  return outputs;
}

void require_shapes(std::string_view op, std::string_view given_role, const ArrayList& given,
                    std::string_view expected_role, const ArrayList& expected) {
  if (given.size() != expected.size()) {
    fail("{}: expected a {} for each of {} {}s, got {}", op, given_role, expected.size(), expected_role,
         given.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i].shape() == expected[i].shape()) continue;
    fail("{}: {} {} must have the shape of its {}, {}, got {}", op, given_role, i, expected_role,
         to_string(expected[i].shape()), to_string(given[i].shape()));
  }
}

}  // namespace wootz::transforms
