#include "io/export/scaling.h"

#include <cmath>

#include "wootz/interrupt.h"

namespace wootz::io {
namespace {

// Attention's strides are quadratic in a length, and a polynomial takes 3 traces for each variable.
constexpr int64_t kTerms = 3, kMostVariables = 3;

/// For each axis of each input in turn, its variable, or -1.
using Variables = Shape;

int64_t count_of(const Variables& variables) {
  return variables.empty() ? 0 : std::ranges::max(variables) + 1;
}
int64_t terms_of(const Variables& variables) { return std::llround(std::pow(kTerms, count_of(variables))); }

template <class Forms>
auto lengths_of(Forms& forms) {
  std::vector<decltype(&forms[0].shape[0])> lengths;
  for (auto& form : forms) {
    for (auto& length : form.shape) lengths.push_back(&length);
  }
  return lengths;
}

/// Puts `change(n)` in place of each number `n` of a trace, in the order that files rely on. A constant
/// counts by its value, as the divisor of a mean must, and as 0 if that is no whole number.
template <class Change>
void change_numbers(FunctionTrace& trace, Change change) {
  for (int64_t* length : lengths_of(trace.inputs)) *length = change(*length);
  for (Step& step : trace.steps) {
    for (int64_t* length : lengths_of(step.results)) *length = change(*length);
    for (auto& [name, attribute] : step.attributes) {
      auto* one = std::get_if<int64_t>(&attribute);
      if (auto* list = std::get_if<Shape>(&attribute)) {
        for (int64_t& each : *list) each = change(each);
      } else if (one != nullptr && step.op == "constant" && !step.results.empty()) {
        const Scalar value = Scalar::read(one, step.results[0].dtype);
        const int64_t whole =
            static_cast<double>(value.as<int64_t>()) == value.as<double>() ? value.as<int64_t>() : 0;
        if (const int64_t changed = change(whole); changed != whole)
          Scalar(changed).write(&(*one = 0), step.results[0].dtype);
      } else if (one != nullptr) {
        *one = change(*one);
      }
    }
  }
}

std::vector<uint64_t> numbers_of(FunctionTrace trace) {
  std::vector<uint64_t> numbers;
  change_numbers(trace, [&](int64_t number) { return static_cast<int64_t>(numbers.emplace_back(number)); });
  return numbers;
}

bool same_steps(const FunctionTrace& a, const FunctionTrace& b) {
  return same_work(a, b) && std::ranges::equal(a.steps, b.steps, {}, &Step::results, &Step::results);
}

std::vector<Form> output_forms(const FunctionTrace& trace) {
  std::vector<Form> values = trace.inputs, outputs;
  for (const Step& step : trace.steps) values.insert(values.end(), step.results.begin(), step.results.end());
  outputs.reserve(trace.outputs.size());
  for (const int64_t output : trace.outputs) outputs.push_back(values[output]);
  return outputs;
}

bool is_valid(const FunctionTrace& trace) {
  try {
    validate(trace);
    return true;
  } catch (const std::invalid_argument&) {
    return false;
  }
}

std::vector<Form> grown(std::vector<Form> inputs, const Variables& variables, const Shape& by) {
  const auto lengths = lengths_of(inputs);
  for (size_t axis = 0; axis < lengths.size(); ++axis)
    *lengths[axis] += variables[axis] < 0 ? 0 : by[variables[axis]];
  return inputs;
}

/// Only those of the variables that `keep` picks, numbered anew.
template <class Keep>
Variables only(Variables variables, Keep keep) {
  Shape numbers;
  for (int64_t each = 0, next = 0; each < count_of(variables); ++each)
    numbers.push_back(keep(each) ? next++ : -1);
  for (int64_t& each : variables) each = each < 0 ? each : numbers[each];
  return variables;
}

/// Whether the trace serves the `given` inputs, and either serves or refuses the shortest ones, where a slice
/// may stop early. Ops take short cuts there, so only the forms of the outputs can be compared.
bool holds_when_short(const Tracing& trace_at, const FunctionTrace& trace, const std::vector<Form>& given) {
  const auto agrees = [&](const std::vector<Form>& inputs, bool may_refuse) {
    const FunctionTrace scaled = scaled_to(trace, inputs);
    if (!is_valid(scaled)) return may_refuse;
    const std::optional<FunctionTrace> real = try_trace(trace_at, inputs);
    return !real || output_forms(*real) == output_forms(scaled);
  };
  const auto lengths = lengths_of(trace.inputs);
  for (int64_t variable = 0; variable < count_of(trace.variables); ++variable) {
    for (const int64_t length : {1, 2, 3}) {
      Shape by(kMostVariables, 0);
      by[variable] =
          length - *lengths[std::ranges::find(trace.variables, variable) - trace.variables.begin()];
      if (!agrees(grown(trace.inputs, trace.variables, by), true)) return false;
    }
  }
  return agrees(given, false);
}

std::optional<FunctionTrace> fit(const Tracing& trace_at, const std::vector<Form>& given,
                                 const Variables& variables) {
  const int64_t count = count_of(variables), terms = terms_of(variables);
  if (count == 0 || count > kMostVariables) return std::nullopt;
  // Ops take short cuts on axes of length 0 or 1, and on axes that happen to be equal.
  const std::vector<Form> start = grown(given, variables, {2, 9, 20});
  std::optional<FunctionTrace> trace = try_trace(trace_at, start);
  if (!trace) return std::nullopt;

  // The numbers on a grid become Newton's forward differences. They may wrap, as they do when used.
  std::vector<std::vector<uint64_t>> table{numbers_of(*trace)};
  for (int64_t term = 1; term < terms; ++term) {
    const auto other = try_trace(
        trace_at, grown(start, variables, {term % kTerms, term / kTerms % kTerms, term / kTerms / kTerms}));
    if (!other || table.emplace_back(numbers_of(*other)).size() != table[0].size()) return std::nullopt;
  }
  for (int64_t step = 1; step < terms; step *= kTerms) {
    for (int64_t order = 1; order < kTerms; ++order) {
      for (int64_t term = terms; term-- > 0;) {
        if (term / step % kTerms >= order)
          std::ranges::transform(table[term], table[term - step], table[term].begin(), std::minus());
      }
    }
  }
  trace->variables = variables;
  for (size_t number = 0; number < table[0].size(); ++number) {
    Shape formula{static_cast<int64_t>(number)};
    for (int64_t term = 1; term < terms; ++term) formula.push_back(static_cast<int64_t>(table[term][number]));
    while (formula.size() > 1 && formula.back() == 0) formula.pop_back();
    if (formula.size() > 1) trace->formulas.push_back(formula);
  }

  // What is no polynomial, like half of a length or a slice that stops at 100, shows at other lengths.
  for (const Shape& by :
       {Shape{2, 1, 2}, {5, 4, 3}, {131, 67, 7}, {7, 1031, 131}, {100003, 8, 1031}, {4, 100003, 6}}) {
    const std::vector<Form> inputs = grown(start, variables, by);
    const std::optional<FunctionTrace> real = try_trace(trace_at, inputs);
    if (real && !same_steps(*real, scaled_to(*trace, inputs))) return std::nullopt;
  }
  return holds_when_short(trace_at, *trace, given) ? trace : std::nullopt;
}

}  // namespace

std::optional<FunctionTrace> try_trace(const Tracing& trace_at, const std::vector<Form>& inputs) {
  try {
    return trace_at(inputs);
  } catch (const Interruption&) {
    throw;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

bool same_work(const FunctionTrace& a, const FunctionTrace& b) {
  return a.outputs == b.outputs && std::ranges::equal(a.steps, b.steps, [](const Step& x, const Step& y) {
           return std::tie(x.op, x.attributes, x.inputs) == std::tie(y.op, y.attributes, y.inputs) &&
                  (!x.data || x.data->node() == y.data->node() ||
                   array_equal(*x.data, *y.data, true).item<bool>());
         });
}

std::optional<FunctionTrace> fit_scaling(const Tracing& trace_at, const std::vector<Form>& inputs) {
  const auto free_axes = [](const Variables& variables) {
    return std::ssize(variables) - std::ranges::count(variables, -1);
  };
  std::optional<FunctionTrace> best;
  // Axes may have to change together: first none do, then equal ones in the same place, then all equal ones.
  for (const int tying : {0, 1, 2}) {
    Variables all;
    std::map<std::tuple<int64_t, size_t, size_t>, int64_t> groups;
    for (size_t input = 0; input < inputs.size(); ++input) {
      for (size_t axis = 0; axis < inputs[input].shape.size(); ++axis)
        all.push_back(
            groups
                .try_emplace({inputs[input].shape[axis], tying < 2 ? axis : 0, tying < 1 ? input : 0},
                             groups.size())
                .first->second);
    }
    const Variables free = only(all, [&](int64_t variable) {
      Shape by(groups.size(), 0);
      by[variable] = 2;
      return try_trace(trace_at, grown(inputs, all, by)).has_value();
    });
    for (int64_t frozen = -1; frozen < count_of(free); ++frozen) {
      const Variables variables = only(free, [&](int64_t variable) { return variable != frozen; });
      if (best && free_axes(variables) <= free_axes(best->variables)) continue;
      if (std::optional<FunctionTrace> trace = fit(trace_at, inputs, variables)) best = std::move(trace);
    }
  }
  return best;
}

bool scales_to(const FunctionTrace& trace, const std::vector<Form>& inputs) {
  if (!std::ranges::equal(trace.inputs, inputs, [](const Form& a, const Form& b) {
        return a.dtype == b.dtype && a.shape.size() == b.shape.size();
      }))
    return false;
  const auto own = lengths_of(trace.inputs), given = lengths_of(inputs);
  for (size_t axis = 0; axis < own.size(); ++axis) {
    const int64_t variable = trace.variables[axis];
    const size_t first = std::ranges::find(trace.variables, variable) - trace.variables.begin();
    if (*given[axis] != (variable < 0 ? *own[axis] : *given[first])) return false;
  }
  return true;
}

FunctionTrace scaled_to(FunctionTrace trace, const std::vector<Form>& inputs) {
  const auto own = lengths_of(trace.inputs);
  const auto given = lengths_of(inputs);
  // Each term is a product of binomial coefficients, one for each variable.
  std::vector<uint64_t> weights{1};
  for (int64_t variable = 0; variable < count_of(trace.variables); ++variable) {
    const size_t axis = std::ranges::find(trace.variables, variable) - trace.variables.begin();
    const __int128_t by = *given[axis] - *own[axis];
    const size_t before = weights.size();
    for (const __int128_t factor : {by, by * (by - 1) / 2}) {
      for (size_t term = 0; term < before; ++term)
        weights.push_back(weights[term] * static_cast<uint64_t>(factor));
    }
  }
  const std::vector<Shape> formulas = std::exchange(trace.formulas, {});
  trace.variables.clear();
  auto next = formulas.begin();
  change_numbers(trace, [&, index = int64_t{0}](uint64_t number) mutable {
    if (next != formulas.end() && (*next)[0] == index) {
      for (size_t term = 1; term < next->size(); ++term) number += weights[term] * (*next)[term];
      ++next;
    }
    ++index;
    return static_cast<int64_t>(number);
  });
  return trace;
}

void check_scaling(const FunctionTrace& trace) {
  const Variables& variables = trace.variables;
  Use::expect(variables.empty() || variables.size() == lengths_of(trace.inputs).size(),
              "a variable for each axis");
  for (const int64_t each : variables) {
    Use::expect(
        each >= -1 && each < kMostVariables && (each <= 0 || std::ranges::count(variables, each - 1) > 0),
        "at most 3 variables, numbered from 0");
  }
  for (const Shape& formula : trace.formulas)
    Use::expect(!formula.empty() && std::ssize(formula) <= terms_of(variables),
                "no more terms than the variables have");
}

}  // namespace wootz::io
