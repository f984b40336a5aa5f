// Gathers as terms of fused kernels, so that neither their indices nor their results are stored.

#include <algorithm>

#include "kernel/picks.h"
#include "plan/partitioner.h"

namespace wootz::plan {
namespace {

using primitive::Gather;
using Kind = Instruction::Kind;

// A gather's own kernel moves longer runs as whole vectors.
constexpr int64_t kLongestFusedRun = 15;

}  // namespace

bool Partitioner::is_fusible_gather(int index) const {
  const Node& node = graph_.node(index);
  const std::span<const int> inputs = graph_.inputs(index);
  const Shape& source = graph_.node(inputs[0]).shape;
  const size_t after_picks = node.as<Gather>()->position + graph_.node(inputs[1]).shape.size();
  const Reach reach = reach_of(source, {facts_[inputs[0]].layout.strides});
  // The CPU holds a float16 as a float32, which would change the bits of a signalling NaN.
  return element_count({node.shape.begin() + after_picks, node.shape.end()}) <= kLongestFusedRun &&
         std::max(reach.highest - reach.lowest, std::ranges::max(source)) <= INT32_MAX &&
         !cheaper_than_its_base(inputs[0]) &&
         (node.dtype != float16 || graph_[index].device != DeviceType::cpu);
}

bool Partitioner::fuse_gather(int index, const Requests& requests) {
  if (!fusion_ || !is_fusible_gather(index)) return false;
  const int64_t size = graph_.node(index).size;
  if (is_only_read_by_terms(index) && requests.size() == 1) {
    const Request at = requests[0];
    const Group& reader = group(at);
    // Every index must be checked, and no element picked twice.
    if (reader.device == graph_[index].device && !reader.plain_copy && !reader.full() &&
        reader.evaluations(at.term) == size && covers_once(reader.space, term(at).layout, size) &&
        pick_in(index, at))
      return true;
  }
  const auto is_computed = [&](int input) {
    return facts_[input].private_work && graph_[input].uses == 1 && !graph_[input].held;
  };
  return std::ranges::any_of(graph_.inputs(index).subspan(1), is_computed) &&
         pick_in(index, store(index, requests, false));
}

bool Partitioner::pick_in(int index, Request at) {
  const Node& node = graph_.node(index);
  const auto& [axes, position] = *node.as<Gather>();
  const std::span<const int> inputs = graph_.inputs(index);
  const Layout& source = facts_[inputs[0]].layout;
  const size_t rank = node.shape.size();
  const Mapping to_indices(node.shape,
                           {among_picks(row_major_strides(graph_.node(inputs[1]).shape), position, rank)});
  const Mapping to_source(node.shape, {beside_picks(source.strides, axes, position, rank)});
  Group& host = group(at);
  if (!host.refine(at.term, to_indices) || !host.refine(at.term, to_source)) return false;

  const Layout fixed{Strides(host.space.size(), 0)};
  const auto add = [&](const Instruction& instruction, const Layout& layout) {
    const int made = host.add_term(instruction.dtype, layout);
    host.terms[made].instruction = instruction;
    return made;
  };
  const Layout beside = *to_source.after(host.space, term(at).layout);
  const Layout picks = *to_indices.after(host.space, term(at).layout);
  int offset = beside == fixed ? -1 : add({.kind = Kind::Index, .dtype = int32}, beside);
  for (size_t i = 0; i < axes.size(); ++i) {
    const bool wide = size_of(graph_.node(inputs[i + 1]).dtype) == 8;
    const int64_t length = graph_.node(inputs[0]).shape[axes[i]];
    int step = add({.kind = Kind::Locate,
                    .dtype = wide ? int64 : int32,
                    .args = {request(inputs[i + 1], at.group, picks, term(at).after_rows), -1, -1},
                    .axis_size = static_cast<int32_t>(length),
                    .axis_stride = static_cast<int32_t>(length > 1 ? source.strides[axes[i]] : 0)},
                   fixed);
    if (wide)
      step = add({.kind = Kind::Apply, .dtype = int32, .op = Op::Cast, .args = {step, -1, -1}}, fixed);
    offset =
        offset < 0
            ? step
            : add({.kind = Kind::Apply, .dtype = int32, .op = Op::Add, .args = {offset, step, -1}}, fixed);
  }
  term(at).instruction = {.kind = Kind::Pick, .dtype = node.dtype, .args = {offset, -1, -1}};
  term(at).instruction.access.offset = source.offset;
  term(at).source = read_base(inputs[0], host.level);
  host.checks = true;
  return true;
}

}  // namespace wootz::plan
