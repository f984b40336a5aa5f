// From a function to its trace.

#include <unordered_map>

#include "io/export/scaling.h"
#include "io/export/walk.h"
#include "runtime/runtime.h"
#include "transforms/tapes.h"

namespace wootz::io {
namespace {

/// Of a node that is not evaluated: whether the file needs its values all the same.
bool needs_values(const Node& node) {
  if (node.as<primitive::Part>() != nullptr) return node.inputs[0]->evaluated();
  if (const auto* call = node.as<primitive::Call>()) return is_stored_as_data(*call->family);
  return node.as<primitive::Data>() != nullptr;
}

/// The shape of `a` with 1 along the axes on which its storage repeats.
Shape distinct_shape(const array& a) {
  const std::scoped_lock guard(runtime::evaluation_lock());
  Shape shape = a.shape();
  if (a.size() == 0 || !a.node()->evaluated()) return shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (a.node()->storage.layout.strides[axis] == 0) shape[axis] = 1;
  }
  return shape;
}

class Tracer {
 public:
  explicit Tracer(const Tape& tape) : numbers_(tape.values.size()) {
    for (int i = 0; i < tape.input_count; ++i) {
      trace.inputs.push_back(form_of(tape.values[i]));
      numbers_[i] = i;
    }
    forms_ = trace.inputs;
    add_captured(tape);
    for (const Tape::Step& step : tape.steps) add_step(tape, step);
    for (const int output : tape.outputs) trace.outputs.push_back(numbers_[output]);
  }

  FunctionTrace trace;

 private:
  /// Returns the number of the step's first result.
  int64_t add(Step step, std::vector<int64_t> inputs, std::vector<Form> results) {
    step.inputs = std::move(inputs);
    step.results = std::move(results);
    const int64_t first = std::ssize(forms_);
    forms_.insert(forms_.end(), step.results.begin(), step.results.end());
    trace.steps.push_back(std::move(step));
    return first;
  }

  int64_t add_node(const array& node, std::vector<int64_t> inputs) {
    // Only what a view waits for can be empty, and that is done already.
    std::erase_if(inputs, [&](int64_t input) { return element_count(forms_[input].shape) == 0; });
    std::vector<Form> results;
    for (const array& each : results_of(node)) results.push_back(form_of(each));
    return add(encode(node.node()->primitive), std::move(inputs), std::move(results));
  }

  int64_t add_data(const array& a) {
    const Shape distinct = distinct_shape(a);
    if (distinct == a.shape()) return add({.op = std::string(kDataOp), .data = a}, {}, {form_of(a)});
    const int64_t once = add_data(slice(a, Shape(distinct.size(), 0), distinct));
    return add(encode(primitive::View{{broadcast_strides(distinct, a.shape())}}), {once}, {form_of(a)});
  }

  /// What is still lazy is kept as steps: the broadcast of a weight must not be stored whole.
  void add_captured(const Tape& tape) {
    std::unordered_map<const Node*, int64_t> numbers;
    for (const auto& [a, inputs, stopped] :
         walk(transforms::picked(tape.values, tape.captured), needs_values)) {
      std::vector<int64_t> operands;
      operands.reserve(inputs.size());
      for (const Node* input : inputs) operands.push_back(numbers[input]);
      const Node& node = *a.node();
      if (stopped && node.as<primitive::Constant>() == nullptr) {
        numbers[&node] = add_data(a);
      } else if (const auto* part = node.as<primitive::Part>()) {
        numbers[&node] = operands[0] + part->index;
      } else {
        numbers[&node] = add_node(a, std::move(operands));
      }
    }
    for (const int value : tape.captured) numbers_[value] = numbers[tape.values[value].node()];
  }

  void add_step(const Tape& tape, const Tape::Step& step) {
    std::vector<int64_t> operands;
    for (const int input : step.inputs) operands.push_back(numbers_[input]);
    const size_t arguments = step.rules != nullptr ? step.argument_count() : 0;
    if (step.rules == nullptr) {
      const int64_t first = add_node(step.node, std::move(operands));
      for (int i = 0; i < step.output_count; ++i) numbers_[step.first_output + i] = first + i;
      return;
    }
    for (int i = 0; i < step.output_count; ++i) {
      numbers_[step.first_output + i] =
          add({std::string(arguments == 0 ? kStopGradientOp : kCustomDerivativeOp)},
              {operands[arguments + i]}, {form_of(tape.values[step.first_output + i])});
    }
  }

  /// For each value of the tape, its number in the trace.
  std::vector<int64_t> numbers_;
  /// Of each value of the trace so far.
  std::vector<Form> forms_;
};

/// Whether nothing in the trace can have come from the lengths of its inputs, but for plain numbers.
bool is_elementwise(const FunctionTrace& trace) {
  std::vector<bool> varies(trace.inputs.size(), true);
  for (const Step& step : trace.steps) {
    const bool varying = std::ranges::any_of(step.inputs, [&](int64_t input) { return varies[input]; });
    const bool fits =
        step.op == "elementwise" || step.op == kStopGradientOp || step.op == kCustomDerivativeOp;
    const int64_t size = element_count(step.results[0].shape);
    if (!fits && (varying || size == 0 || (size > 1 && !step.data))) return false;
    varies.resize(varies.size() + step.results.size(), varying);
  }
  return true;
}

/// The inputs with each length under 2 raised to what it would broadcast to, or else to 2.
std::vector<Form> lengthened(const std::vector<Form>& inputs) {
  std::vector<Form> longer = inputs;
  for (auto& [dtype, shape] : longer) {
    for (size_t back = 1; back <= shape.size(); ++back) {
      int64_t& length = shape[shape.size() - back];
      if (length >= 2) continue;
      length = 2;
      for (const Form& other : inputs) {
        if (back <= other.shape.size()) length = std::max(length, other.shape[other.shape.size() - back]);
      }
    }
  }
  return longer;
}

/// Whether the function does the same when the axes that broadcast together grow, if it takes them at all.
/// It does not if it uses a length as a number, or has a slice that so far left nothing out.
bool ignores_lengths(const Tracing& trace_at, const FunctionTrace& trace) {
  // Beyond the end of any likely slice.
  constexpr int64_t kGrowth = 100003;
  for (size_t back = 1;; ++back) {
    std::vector<Form> inputs = trace.inputs;
    for (auto& [dtype, shape] : inputs) {
      if (back <= shape.size()) shape[shape.size() - back] += kGrowth;
    }
    if (inputs == trace.inputs) return true;
    const std::optional<FunctionTrace> other = try_trace(trace_at, inputs);
    if (other && !same_work(*other, trace)) return false;
  }
}

FunctionTrace trace_once(const ArrayFunction& fun, const ArrayList& inputs) {
  return Tracer(transforms::record(fun, inputs, "export_function")).trace;
}

/// An op along an axis of length 0 or 1 may leave no step, so only longer inputs show what the function does.
std::optional<FunctionTrace> trace_for_any_lengths(const Tracing& trace_at, const FunctionTrace& given) {
  const std::vector<Form> longer = lengthened(given.inputs);
  std::optional<FunctionTrace> trace = longer == given.inputs ? given : try_trace(trace_at, longer);
  if (!trace || !is_elementwise(*trace) || !ignores_lengths(trace_at, *trace)) return std::nullopt;
  trace->any_lengths = true;
  return trace;
}

}  // namespace
}  // namespace wootz::io

namespace wootz {

FunctionTrace trace_function(const KeywordFunction& fun, const ArrayList& args, const NamedArrays& kwargs,
                             bool shapeless) {
  ArrayList inputs = args;
  std::vector<std::string> keywords;
  for (const auto& [name, each] : kwargs) {
    keywords.push_back(name);
    inputs.push_back(each);
  }
  const ArrayFunction flat = [&](const ArrayList& traced) {
    NamedArrays named;
    for (size_t i = 0; i < keywords.size(); ++i) named.emplace(keywords[i], traced[args.size() + i]);
    return fun({traced.begin(), traced.begin() + std::ssize(args)}, named);
  };
  FunctionTrace trace = io::trace_once(flat, inputs);
  if (shapeless) {
    const auto trace_at = [&](const std::vector<io::Form>& forms) {
      ArrayList blanks;
      for (const auto& [dtype, shape] : forms) blanks.push_back(zeros(shape, dtype));
      return io::trace_once(flat, blanks);
    };
    std::optional<FunctionTrace> general = io::trace_for_any_lengths(trace_at, trace);
    if (!general) general = io::fit_scaling(trace_at, trace.inputs);
    trace = general.value_or(trace);
  }
  trace.keywords = std::move(keywords);
  return trace;
}

}  // namespace wootz
