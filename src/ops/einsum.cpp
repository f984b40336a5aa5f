#include <fmt/ranges.h>

#include <map>

#include "ops/common.h"
#include "wootz/algebra.h"

namespace wootz {
namespace {

/// A letter; the axes of an ellipsis count down from -1, from the right.
using Labels = Axes;

bool has(const Labels& labels, int label) { return std::ranges::find(labels, label) != labels.end(); }

/// An equation, checked against its operands.
struct Equation {
  Equation() = default;
  Equation(std::string_view subscripts, const std::vector<array>& operands) : given(subscripts) {
    std::erase(given, ' ');
    const size_t arrow = given.find("->");
    for (std::string_view rest = std::string_view(given).substr(0, arrow);;) {
      const size_t comma = rest.find(',');
      if (inputs.size() == operands.size())
        refuse(fmt::format("more terms than its {} operands", operands.size()));
      read_input(rest.substr(0, comma), operands[inputs.size()]);
      if (comma == std::string_view::npos) break;
      rest.remove_prefix(comma + 1);
    }
    if (inputs.size() < operands.size())
      refuse(fmt::format("fewer terms than its {} operands", operands.size()));

    const int spread = lengths.empty() ? 0 : std::max(-lengths.begin()->first, 0);
    if (arrow != std::string::npos) output = labels_of(std::string_view(given).substr(arrow + 2), spread);
    for (const auto& [label, length] : lengths) {
      int64_t uses = 0;
      for (const Labels& each : inputs) uses += std::ranges::count(each, label);
      if (arrow == std::string::npos && (label < 0 || uses == 1)) output.push_back(label);
    }
    for (const int label : output) {
      if (!lengths.contains(label)) refuse(fmt::format("'{:c}' in its output but in no input", label));
      if (std::ranges::count(output, label) > 1) refuse(fmt::format("'{:c}' twice in its output", label));
    }
  }

  [[noreturn]] void refuse(const std::string& fault) const { fail("einsum: {:?} has {}", given, fault); }

  Labels labels_of(std::string_view term, int spread) const {
    Labels labels;
    const size_t dots = term.find("...");
    for (size_t i = 0; i < term.size(); ++i) {
      if (i == dots) {
        for (int axis = -spread; axis < 0; ++axis) labels.push_back(axis);
        i += 2;
      } else if ((term[i] | ' ') >= 'a' && (term[i] | ' ') <= 'z') {
        labels.push_back(term[i]);
      } else {
        refuse(fmt::format("{:?} where a letter belongs", term[i]));
      }
    }
    return labels;
  }

  void read_input(std::string_view term, const array& operand) {
    const Labels& labels =
        inputs.emplace_back(labels_of(term, operand.ndim() + 3 - static_cast<int>(term.size())));
    if (labels.size() != operand.shape().size())
      refuse(fmt::format("the term {:?} for an operand of shape {}", term, to_string(operand.shape())));
    for (int axis = 0; axis < operand.ndim(); ++axis) {
      const int64_t length = operand.shape(axis);
      int64_t& known = lengths.try_emplace(labels[axis], length).first->second;
      const int64_t first =
          operand.shape(static_cast<int>(std::ranges::find(labels, labels[axis]) - labels.begin()));
      if (length != first || (known != length && known != 1 && length != 1))
        refuse(
            fmt::format("lengths {} and {} for {}", length != first ? first : known, length,
                        labels[axis] < 0 ? "an axis of its ellipsis" : fmt::format("'{:c}'", labels[axis])));
      if (known == 1) known = length;
    }
  }

  double size_of(const Labels& labels) const {
    double size = 1;
    for (const int label : labels) size *= static_cast<double>(lengths.at(label));
    return size;
  }

  std::string given;
  std::vector<Labels> inputs;
  Labels output;
  std::map<int, int64_t> lengths;
};

Labels united(const Labels& a, const Labels& b) {
  Labels all;
  for (const Labels* each : {&a, &b}) {
    for (const int label : *each) {
      if (!has(all, label)) all.push_back(label);
    }
  }
  return all;
}

/// Contracts terms `first` and `second`, keeping the labels `kept`.
struct Step {
  int first, second;
  Labels touched, kept;
};

/// Greedy: the pair that shrinks the operands most, and of those the one with the least work.
std::vector<Step> choose_steps(const Equation& equation) {
  std::vector<Labels> terms = equation.inputs;
  std::vector<Step> steps;
  while (terms.size() > 1) {
    std::map<int, int> users;
    for (const Labels& each : terms) {
      for (const int label : united(each, {})) ++users[label];
    }
    std::optional<std::pair<double, double>> least;
    Step& best = steps.emplace_back();
    for (int j = 1; j < static_cast<int>(terms.size()); ++j) {
      for (int i = 0; i < j; ++i) {
        Step step{i, j, united(terms[i], terms[j])};
        for (const int label : step.touched) {
          if (has(equation.output, label) ||
              users[label] > int{has(terms[i], label)} + int{has(terms[j], label)})
            step.kept.push_back(label);
        }
        const std::pair cost(
            equation.size_of(step.kept) - equation.size_of(terms[i]) - equation.size_of(terms[j]),
            equation.size_of(step.touched));
        if (!least || cost < *least) least = cost, best = std::move(step);
      }
    }
    terms.erase(terms.begin() + best.second);
    terms.erase(terms.begin() + best.first);
    terms.push_back(best.kept);
  }
  return steps;
}

struct Term {
  /// A view with one axis for each of `order`: a diagonal where a label repeats, and of length 1
  /// where it is missing. Axes that are left out must have length 1.
  array arranged(const Labels& order, Where s) const {
    const Strides strides = row_major_strides(values.shape());
    Shape shape(order.size(), 1);
    Layout layout{Strides(order.size(), 0)};
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      const size_t to = std::ranges::find(order, labels[axis]) - order.begin();
      if (to == order.size()) continue;
      shape[to] = values.shape()[axis];
      layout.strides[to] += strides[axis];
    }
    return ops::make_view(values, shape, layout, s);
  }

  /// Summed over all labels but those of `order`.
  array summed_to(const Labels& order, Where s) const {
    const Labels all = united(order, labels);
    Axes rest;
    for (size_t axis = order.size(); axis < all.size(); ++axis) rest.push_back(static_cast<int>(axis));
    return rest.empty() ? arranged(all, s) : sum(arranged(all, s), rest, false, s);
  }

  /// An axis of length 1 is broadcast, and so is as good as missing.
  bool spans(int label) const {
    const auto* found = std::ranges::find(labels, label);
    return found != labels.end() && values.shape()[found - labels.begin()] != 1;
  }

  array values;
  Labels labels;
};

Term contract(const Term& a, const Term& b, const Labels& kept, const Equation& equation, Where s) {
  Labels batch, rows, columns, depth;
  for (const int label : united(a.labels, b.labels)) {
    if (a.spans(label) && b.spans(label))
      (has(kept, label) ? batch : depth).push_back(label);
    else if (has(kept, label) && (a.spans(label) || b.spans(label)))
      (a.spans(label) ? rows : columns).push_back(label);
  }
  const Labels result = united(batch, united(rows, columns));
  const Dtype dtype = promote_types(a.values.dtype(), b.values.dtype());
  // Elementwise work fuses with its neighbours, and is the only way for integers.
  if (depth.empty() || (rows.empty() && columns.empty()) || !is_inexact(dtype)) {
    const Labels all = united(result, depth);
    const auto side = [&](const Term& each) { return astype(each.summed_to(all, s), widened(dtype), s); };
    return {astype(Term{multiply(side(a), side(b), s), all}.summed_to(result, s), dtype, s), result};
  }
  const auto count = [&](const Labels& labels) { return static_cast<int64_t>(equation.size_of(labels)); };
  const auto matrices = [&](const Term& each, const Labels& down, const Labels& across) {
    const array moved = each.summed_to(united(batch, united(down, across)), s);
    Shape shape(moved.shape().begin(), moved.shape().begin() + batch.size());
    shape.push_back(count(down));
    shape.push_back(count(across));
    return reshape(moved, shape, s);
  };
  const array product = matmul(matrices(a, rows, depth), matrices(b, depth, columns), s);
  Shape shape(product.shape().begin(), product.shape().end() - 2);
  for (const int label : united(rows, columns)) shape.push_back(equation.lengths.at(label));
  return {reshape(product, shape, s), result};
}

array evaluate(const Equation& equation, const std::vector<array>& operands, Where s) {
  Dtype dtype = bool_;
  for (const array& each : operands) dtype = promote_types(dtype, each.dtype());
  std::vector<Term> terms;
  terms.reserve(operands.size());
  for (const array& each : operands) terms.push_back({astype(each, dtype, s), equation.inputs[terms.size()]});
  for (const Step& step : choose_steps(equation)) {
    Term made = contract(terms[step.first], terms[step.second], step.kept, equation, s);
    terms.erase(terms.begin() + step.second);
    terms.erase(terms.begin() + step.first);
    terms.push_back(std::move(made));
  }
  return terms[0].summed_to(equation.output, s);
}

}  // namespace

array einsum(std::string_view subscripts, const std::vector<array>& operands, Where s) {
  return evaluate({subscripts, operands}, operands, s);
}

std::pair<std::vector<Axes>, std::string> einsum_path(std::string_view subscripts,
                                                      const std::vector<array>& operands) {
  const Equation equation(subscripts, operands);
  Labels all;
  for (const auto& [label, length] : equation.lengths) all.push_back(label);
  const auto work = [&](const Labels& touched, const Labels& kept, size_t terms) {
    return equation.size_of(touched) *
           static_cast<double>(std::max<size_t>(terms - 1, 1) + (touched.size() > kept.size() ? 1 : 0));
  };
  const double naive = work(all, equation.output, operands.size());
  std::vector<Axes> path;
  double total = 0;
  for (const Step& step : choose_steps(equation)) {
    path.push_back({step.first, step.second});
    total += work(step.touched, step.kept, 2);
  }
  if (path.empty()) path.push_back({0}), total = naive;
  return {path, fmt::format("{}: {:.0f} operations in {} steps, and {:.0f} in one\n", equation.given, total,
                            path.size(), naive)};
}

array tensordot(const array& a, const array& b, const Axes& a_axes, const Axes& b_axes, Where s) {
  const uint64_t a_bits = ops::axis_bits("tensordot", a_axes, a.ndim());
  const uint64_t b_bits = ops::axis_bits("tensordot", b_axes, b.ndim());
  if (!std::ranges::equal(a_axes, b_axes, [&](int i, int j) { return a.shape(i) == b.shape(j); })) {
    fail("tensordot: axes ({}) of shape {} and ({}) of shape {} must have the same lengths",
         fmt::join(a_axes.begin(), a_axes.end(), ", "), to_string(a.shape()),
         fmt::join(b_axes.begin(), b_axes.end(), ", "), to_string(b.shape()));
  }
  Equation equation;
  const auto add_term = [&](const array& operand, uint64_t summed, int first_label) {
    Labels& labels = equation.inputs.emplace_back();
    for (int axis = 0; axis < operand.ndim(); ++axis) {
      labels.push_back(first_label + axis);
      equation.lengths[labels.back()] = operand.shape(axis);
      if (!ops::has_axis(summed, axis)) equation.output.push_back(labels.back());
    }
  };
  add_term(a, a_bits, 0);
  add_term(b, b_bits, a.ndim());
  for (size_t i = 0; i < a_axes.size(); ++i)
    equation.inputs[1][(b_axes[i] + b.ndim()) % b.ndim()] = (a_axes[i] + a.ndim()) % a.ndim();
  return evaluate(equation, {a, b}, s);
}

array tensordot(const array& a, const array& b, int count, Where s) {
  if (count < 0 || count > std::min(a.ndim(), b.ndim()))
    fail("tensordot: shapes {} and {} have no {} axes to sum over", to_string(a.shape()),
         to_string(b.shape()), count);
  Axes a_axes, b_axes;
  for (int i = 0; i < count; ++i) a_axes.push_back(i - count), b_axes.push_back(i);
  return tensordot(a, b, a_axes, b_axes, s);
}

array inner(const array& a, const array& b, Where s) {
  return a.ndim() == 0 || b.ndim() == 0 ? multiply(a, b, s) : tensordot(a, b, {-1}, Axes{-1}, s);
}

array vecdot(const array& a, const array& b, int axis, Where s) {
  const array left = moveaxis(a, ops::normalize_axis("vecdot", axis, a.ndim()), -1, s);
  const array right = moveaxis(b, ops::normalize_axis("vecdot", axis, b.ndim()), -1, s);
  if (left.shape(-1) != right.shape(-1))
    fail("vecdot: shapes {} and {} must have one length on axis {}", to_string(a.shape()),
         to_string(b.shape()), axis);
  return einsum("...i,...i", {conjugate(left, s), right}, s);
}

}  // namespace wootz
