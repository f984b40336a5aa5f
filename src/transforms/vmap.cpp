// vmap: records a function for one example, then rebuilds each step with the batch as axis 0.

#include <algorithm>

#include "runtime/runtime.h"
#include "runtime/trace.h"
#include "transforms/collective_rules.h"
#include "transforms/tapes.h"

namespace wootz {
namespace {

using namespace transforms;

ArrayList joined(ArrayList first, const ArrayList& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

ArrayList part_of(const ArrayList& arrays, size_t first, size_t count) {
  const std::span part = std::span(arrays).subspan(first, count);
  return {part.begin(), part.end()};
}

/// The derivatives of a function with `rules`, when all its arguments and results are batched.
CustomRules for_batches(const std::shared_ptr<const CustomRules>& rules) {
  CustomRules batched;
  if (rules->vjp) {
    batched.vjp = [rules](const ArrayList& primals, const ArrayList& cotangents, const ArrayList& outputs) {
      const size_t n = primals.size(), m = outputs.size();
      const auto one = [&](const ArrayList& all) {
        return rules->vjp(part_of(all, 0, n), part_of(all, n, m), part_of(all, n + m, m));
      };
      return vmap_call(one, joined(joined(primals, cotangents), outputs), {}, {});
    };
  }
  if (rules->jvp) {
    batched.jvp = [rules](const ArrayList& primals, const ArrayList& tangents) {
      const size_t n = primals.size();
      const auto one = [&](const ArrayList& all) {
        return rules->jvp(part_of(all, 0, n), part_of(all, n, n));
      };
      return vmap_call(one, joined(primals, tangents), {}, {});
    };
  }
  return batched;
}

ArrayList batch_custom(const Tape& tape, const Tape::Step& step, const Batch& at) {
  const size_t count = step.argument_count();
  const ArrayList spread = at.spread();
  ArrayList results = part_of(spread, count, step.output_count);
  MappedAxes axes;
  for (size_t i = 0; i < count; ++i) axes.push_back(at.batched[i] ? std::optional(0) : std::nullopt);
  if (step.rules->vmap && std::ranges::count(axes, std::optional(0)) > 0) {
    const auto [outputs, out_axes] = step.rules->vmap(part_of(at.inputs, 0, count), axes);
    if (outputs.size() != out_axes.size())
      fail("a custom vmap: expected an axis for each of {} outputs, got {}", outputs.size(), out_axes.size());
    ArrayList moved;
    for (size_t i = 0; i < outputs.size(); ++i) {
      moved.push_back(out_axes[i] ? moveaxis(outputs[i], *out_axes[i], 0)
                                  : broadcast_to(outputs[i], at.with_axis(outputs[i].shape())));
    }
    require_shapes("a custom vmap", "result", moved, "batched output", results);
    for (size_t i = 0; i < moved.size(); ++i)
      results[i] = astype(moved[i], tape.values[step.first_output + i].dtype());
  }
  return with_rules(part_of(spread, 0, count), results, for_batches(step.rules));
}

/// The tape's outputs, given its inputs with the batch in front. Captured ones lack that axis.
ArrayList batch_tape(const Tape& tape, const ArrayList& inputs, int64_t size) {
  ArrayList values = tape.values;
  std::ranges::copy(inputs, values.begin());
  for (const Tape::Step& step : tape.steps) {
    const Node& node = *step.node.node();
    Batch at{{node, picked(values, step.inputs)}, {}, size};
    for (const int input : step.inputs)
      at.batched.push_back(values[input].ndim() > tape.values[input].ndim());
    // It comes from a collective that is the same for all examples. A message is one for each.
    if (std::ranges::count(at.batched, true) == 0 && !is_message(step)) continue;
    ArrayList results;
    if (size == 0) {
      for (const array& like : part_of(tape.values, step.first_output, step.output_count))
        results.push_back(zeros(at.with_axis(like.shape()), like.dtype()));
    } else if (step.rules != nullptr) {
      results = batch_custom(tape, step, at);
    } else {
      const runtime::StreamOverride on_stream(node.stream);
      checked_element_count("vmap", at.with_axis(node.shape));
      results = rules_for(node).batch(at);
    }
    std::ranges::move(results, values.begin() + step.first_output);
  }
  return picked(values, tape.outputs);
}

std::optional<int> axis_for(std::string_view role, const MappedAxes& axes, size_t i, size_t count) {
  if (!axes.empty() && axes.size() != count)
    fail("vmap: expected an axis for each of {} {}, got {}", count, role, axes.size());
  return axes.empty() ? 0 : axes[i];
}

}  // namespace

ArrayList vmap_call(const ArrayFunction& fun, const ArrayList& inputs, const MappedAxes& in_axes,
                    const MappedAxes& out_axes) {
  ArrayList arguments = inputs, mapped, examples;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<int> axis = axis_for("inputs", in_axes, i, inputs.size());
    if (!axis) continue;
    mapped.push_back(moveaxis(inputs[i], ops::normalize_axis("vmap", *axis, inputs[i].ndim()), 0));
    Shape shape = mapped.back().shape();
    if (shape[0] != mapped[0].shape(0))
      fail("vmap: the mapped axes must have one length, got {} and {}", mapped[0].shape(0), shape[0]);
    shape.erase_at(0);
    arguments[i] = examples.emplace_back(placeholder(zeros(shape, inputs[i].dtype())));
  }
  if (mapped.empty()) fail("vmap: expected at least one array with an axis to map over");
  const int64_t size = mapped[0].shape(0);

  runtime::Trace trace(examples, "vmap");
  const Tape tape = trace.finish(fun(arguments));
  ArrayList outputs = batch_tape(tape, mapped, size);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<int> axis = axis_for("outputs", out_axes, i, outputs.size());
    Shape shape = tape.values[tape.outputs[i]].shape();
    if (!axis && outputs[i].shape() != shape)
      fail("vmap: output {} differs between examples, so it needs an axis in out_axes", i);
    if (!axis) continue;
    shape.insert_at(0, size);
    outputs[i] = moveaxis(broadcast_to(outputs[i], shape), 0,
                          ops::normalize_axis("vmap", *axis, static_cast<int>(shape.size())));
  }
  return outputs;
}

ArrayFunction vmap(ArrayFunction fun, MappedAxes in_axes, MappedAxes out_axes) {
  return [fun = std::move(fun), in = std::move(in_axes), out = std::move(out_axes)](const ArrayList& inputs) {
    return vmap_call(fun, inputs, in, out);
  };
}

}  // namespace wootz
