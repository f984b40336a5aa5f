// From a trace, which may lie, back to a graph.

#include <fmt/ranges.h>

#include "io/export/stored.h"
#include "io/input.h"

namespace wootz::io {
namespace {

void check_form(const Form& form) {
  // Beyond any memory, and low enough that no sum of strides overflows.
  constexpr int64_t kMostElements = int64_t{1} << 48;
  if (checked_element_count("a shape", form.shape) > kMostElements)
    fail("shape {} has too many elements", to_string(form.shape));
}

ArrayList picked(const ArrayList& values, const std::vector<int64_t>& numbers) {
  ArrayList arrays;
  for (const int64_t number : numbers) {
    if (number < 0 || number >= std::ssize(values))
      fail("there is no value {} yet, only {}", number, values.size());
    arrays.push_back(values[number]);
  }
  return arrays;
}

ArrayList with_lost_derivatives(const ArrayList& values) {
  const auto refuse = [](auto&&...) -> ArrayList {
    fail(
        "an imported function cannot be differentiated where it had rules of its own, as custom functions, "
        "checkpoints and complex functions do: export its gradient instead");
  };
  return with_rules(values, values, {.vjp = refuse, .jvp = refuse});
}

const Decoder& decoder_named(std::string_view op) {
  for (const auto decoders : {primitive_decoders(), family_decoders()}) {
    if (const auto found = std::ranges::find(decoders, op, &Decoder::op); found != decoders.end())
      return *found;
  }
  Fields::fail_unknown("op", op);
}

ArrayList results_of(const Step& step, const ArrayList& inputs, bool any_lengths) {
  Use::expect(!step.results.empty(), "a result");
  std::ranges::for_each(step.results, check_form);
  if (step.data) return {*step.data};
  if (step.op == kCustomDerivativeOp) return with_lost_derivatives(inputs);
  const Use use{inputs, step.results[0].dtype, step.results[0].shape};
  if (step.op == kStopGradientOp) return {stop_gradient(use.first_of(1))};

  const Decoder& decoder = decoder_named(step.op);
  Use::expect((any_lengths && step.op == "elementwise") ||
                  (std::ranges::count(inputs, 0, &array::size) == 0 && element_count(use.shape) > 0),
              "no empty array");
  Fields fields(step.attributes, true);
  ArrayList results = decoder.decode(fields, use);
  if (!fields.attributes.empty()) Fields::fail_unknown("attribute", fields.attributes.begin()->first);
  return results;
}

std::string describe(const ArrayList& arrays) {
  std::vector<std::string> forms;
  for (const array& each : arrays) forms.push_back(io::describe(form_of(each)));
  return fmt::format("[{}]", fmt::join(forms, ", "));
}

}  // namespace

ArrayList run(const FunctionTrace& trace, const ArrayList& inputs) {
  const auto is_as_claimed = [&](const array& result, const Form& form) {
    return trace.any_lengths ? result.dtype() == form.dtype : form_of(result) == form;
  };
  ArrayList values = inputs;
  for (const Step& step : trace.steps) {
    ArrayList operands;
    try {
      operands = picked(values, step.inputs);
      const ArrayList results = results_of(step, operands, trace.any_lengths);
      if (!std::ranges::equal(results, step.results, is_as_claimed))
        fail("it gives {}, not the results that it claims", describe(results));
      values.insert(values.end(), results.begin(), results.end());
    } catch (const std::logic_error& error) {
      fail("step {}, {} of {}: {}", &step - trace.steps.data(), excerpt(step.op), describe(operands),
           error.what());
    }
  }
  return picked(values, trace.outputs);
}

void validate(const FunctionTrace& trace) {
  Use::expect(trace.keywords.size() <= trace.inputs.size() &&
                  std::ranges::adjacent_find(trace.keywords, std::greater_equal()) == trace.keywords.end(),
              "keywords in rising order, and an input for each");
  ArrayList inputs;
  for (const Form& form : trace.inputs) {
    check_form(form);
    inputs.push_back(make_array(primitive::Data{}, form.dtype, form.shape, to_stream({})));
  }
  run(trace, inputs);
}

}  // namespace wootz::io
