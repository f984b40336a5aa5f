// Gathers and kernel families as kernel descriptions.

#include "kernel/picks.h"
#include "plan/lower.h"

namespace wootz::plan {
namespace {

/// The group as the map that computes an input of `shape`, if it stores nothing else.
std::optional<FusedKernel> as_prologue(const Group& group, const Shape& shape, Launch& launch) {
  if (group.merged_into >= 0 || group.outputs.size() != 1) return std::nullopt;
  std::optional<FusedKernel> map = map_over(group, shape, launch);
  if (!map) return map;
  launch.slots.pop_back();
  map->stores[0].access.buffer = -1;
  return map;
}

FusedKernel loading(const Tensor& input) {
  const Instruction load{.kind = Instruction::Kind::Load,
                         .dtype = input.dtype,
                         .access = {input.buffer, 0, input.layout.offset}};
  return {input.shape, input.shape.size(), {input.layout.strides}, {load}, {{0, {-1, 0}}}};
}

std::vector<Tensor> outputs_of(const Node& node, int buffer) {
  const std::vector<primitive::Result>& parts = node.as<primitive::Call>()->parts;
  if (parts.empty()) return {{buffer, node.dtype, node.shape, {row_major_strides(node.shape)}}};
  std::vector<Tensor> outputs;
  outputs.reserve(parts.size());
  for (const auto& [dtype, shape, first_byte] : parts) {
    outputs.push_back({buffer,
                       dtype,
                       shape,
                       {row_major_strides(shape), first_byte / static_cast<int64_t>(size_of(dtype))}});
  }
  return outputs;
}

}  // namespace

Lowered lower_call(const Snapshot& graph, const Call& call, const Group*& source) {
  const Node& node = graph.node(call.node);
  Lowered out{{.device = graph[call.node].device}, call.level, node.sequence};
  Launch& launch = out.launch;
  const auto shape_of = [&](size_t input) { return graph.node(graph.inputs(call.node)[input]).shape; };
  std::optional<FusedKernel> prologue;
  if (source != nullptr) prologue = as_prologue(*source, shape_of(0), launch);
  if (!prologue) source = nullptr;

  std::vector<Tensor> inputs;
  for (const auto& [slot, dtype, layout] : call.operands) {
    const bool is_read = slot >= 0 && !(prologue && inputs.empty());
    inputs.push_back({is_read ? index_in(launch.slots, slot) : -1, dtype, shape_of(inputs.size()), layout});
  }
  launch.input_count = launch.slots.size();
  const int output = index_in(launch.slots, call.slot, launch.input_count);

  if (const auto* gather = node.as<primitive::Gather>()) {
    GatherKernel kernel =
        describe_picks(node.shape, inputs[0], std::span(inputs).subspan(1), gather->axes, gather->position);
    kernel.out = output;
    launch.kernel = std::move(kernel);
    return out;
  }
  const auto& family = node.as<primitive::Call>()->family;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].buffer < 0 && need_of(*family, i) == Need::ByValue)
      inputs[i].layout.offset = index_in(launch.scalars, static_cast<int>(inputs[i].layout.offset));
  }
  if (!prologue && need_of(*family, 0) == Need::Prologue) prologue = loading(inputs[0]);
  launch.kernel = CallKernel{family, std::move(inputs), outputs_of(node, output), std::move(prologue)};
  return out;
}

}  // namespace wootz::plan
