// Nodes that have kernels of their own: concatenations, updates, products, gathers and calls.

#include <algorithm>

#include "core/util.h"
#include "graph/collective.h"
#include "plan/partitioner.h"
#include "plan/pieces.h"

namespace wootz::plan {
namespace {

using namespace primitive;
using plan::Call;
using Kind = Instruction::Kind;

bool is_matrix_in_place(const Shape& shape, const Strides& strides) {
  const size_t row = shape.size() - 2;
  const size_t column = row + 1;
  const auto runs = [&](size_t unit, size_t other) {
    return (shape[unit] == 1 || strides[unit] == 1) && (shape[other] == 1 || strides[other] >= shape[unit]);
  };
  return std::ranges::all_of(strides, [](int64_t s) { return s >= 0; }) &&
         (runs(column, row) || runs(row, column));
}

Need need_of(const Node& reader, size_t input) {
  const auto* call = reader.as<primitive::Call>();
  return call != nullptr ? wootz::need_of(*call->family, input) : Need::AnyLayout;
}

/// How a node with its own kernel family can read one of its inputs.
struct Reading {
  bool in_place = true;
  /// In a copy, this many axes at the end are written out even if they are broadcast.
  size_t whole_axes = 0;
};

Reading reading_of(const Node& reader, size_t input, const Shape& shape, const Strides& strides) {
  const auto* product = reader.as<Matmul>();
  if (product != nullptr && product->needs_row_major(input))
    return {is_row_major(shape, strides), shape.size()};
  if (product != nullptr && input < 2) return {is_matrix_in_place(shape, strides), 2};
  switch (need_of(reader, input)) {
    case Need::RowMajor: return {is_row_major(shape, strides), shape.size()};
    case Need::AdjacentLastAxis: return {shape.empty() || shape.back() == 1 || strides.back() == 1, 1};
    default: return {};
  }
}

}  // namespace

void Partitioner::place_own_kernels(int index, const Requests& requests) {
  const Node& node = graph_.node(index);
  const bool only_read_by_terms = is_only_read_by_terms(index);
  const int slot = slot_for(index);
  int level = level_before(index, requests);
  // No kernel can then both feed one collective and wait for a later one.
  if (is_collective(node)) level = collective_level_ = std::max(level, collective_level_ + 1);
  for (const Request each : requests) load(each, slot);
  const std::span<const int> inputs = graph_.inputs(index);

  if (const auto* concatenate = node.as<Concatenate>()) {
    Layout region{row_major_strides(node.shape)};
    for (const int input : inputs) {
      needs_[input].requests.push_back(start_group(index, level, input, slot, region));
      region.offset += graph_.node(input).shape[concatenate->axis] * region.strides[concatenate->axis];
    }
  } else if (const auto* update = node.as<SliceUpdate>()) {
    place_update(index, level, inputs[1], update->region);
  } else {
    const bool is_product = node.as<Matmul>() != nullptr;
    Call call{index, level, slot, {}};
    for (size_t i = 0; i < inputs.size(); ++i) call.operands.push_back(operand(call, i));
    out_.calls.push_back(std::move(call));
    // Whether the reader can be its epilogue is known only once that group is complete.
    if (is_product && fusion_ && only_read_by_terms && requests.size() == 1) {
      term(requests[0]).instruction.kind = Kind::Product;
    }
  }
}

void Partitioner::copy_base(int index, int level) {
  const int base = graph_.inputs(index)[0];
  const Request copy = start_group(index, level + 1, base, needs_[index].slot);
  group(copy).plain_copy = true;
  needs_[base].requests.push_back(copy);
}

bool Partitioner::copy_around(int index, int level, const Layout& region) {
  const Node& node = graph_.node(index);
  const int base = graph_.inputs(index)[0];
  const Node& update = graph_.node(graph_.inputs(index)[1]);
  const bool may_be_donated = graph_[base].uses == 1 && !graph_[base].held && !facts_[base].private_work;
  const auto rank = static_cast<int64_t>(node.shape.size());
  if (!fusion_ || may_be_donated || update.size * 2 < node.size ||
      update.size < 2 * rank * elements_per_kernel(graph_[index].device)) {
    return false;
  }
  const Strides strides = row_major_strides(node.shape);
  for (int axis = 0; axis < rank; ++axis) {
    if (update.shape[axis] > 1 && region.strides[axis] != strides[axis]) return false;
  }
  // Each axis in turn peels a slab off either side of what is left.
  Shape shape = node.shape;
  int64_t corner = 0;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t first = region.offset / strides[axis] % node.shape[axis], last = first + update.shape[axis];
    for (const auto& [from, to] : {std::pair{int64_t{0}, first}, {last, node.shape[axis]}}) {
      if (from == to) continue;
      shape[axis] = to - from;
      const Layout slab{strides, corner + from * strides[axis]};
      needs_[base].requests.push_back(
          start_group(index, level, node.dtype, shape, slab, needs_[index].slot, slab));
    }
    shape[axis] = update.shape[axis];
    corner += first * strides[axis];
  }
  return true;
}

int Partitioner::set_aside(int index, int level, int input) {
  const int base = graph_.inputs(index)[0];
  if (graph_[base].uses == 1 || graph_.node(input).size * 4 > graph_.node(base).size ||
      graph_[input].input_count == 0) {
    return -1;
  }
  const int aside = new_slot(graph_.node(input).bytes());
  const Request first = start_group(index, level + 2, input, aside);
  group(first).sequence = graph_.node(input).sequence;
  needs_[input].requests.push_back(first);
  return aside;
}

void Partitioner::place_update(int index, int level, int update, const Layout& region) {
  if (!copy_around(index, level, region)) copy_base(index, level);
  const Request write = start_group(index, level, update, needs_[index].slot, region);
  if (const int aside = set_aside(index, level, update); aside >= 0) {
    load(write, aside);
  } else {
    needs_[update].requests.push_back(write);
  }
}

Operand Partitioner::operand(plan::Call& call, size_t input) {
  const int index = graph_.inputs(call.node)[input];
  const Node& node = graph_.node(index);
  const Layout& layout = facts_[index].layout;
  const Node& reader = graph_.node(call.node);
  if (const int base = facts_[index].base; need_of(reader, input) == Need::ByValue &&
                                           graph_.node(base).size == 1 &&
                                           graph_.node(base).as<primitive::Constant>() != nullptr) {
    // The offset names the node until `lower_call` numbers it.
    return {-1, node.dtype, {{}, base}};
  }
  if (need_of(reader, 0) == Need::CopiedToOutput) {
    if (input == 0) copy_base(call.node, call.level);
    const int aside = input == 0 ? -1 : set_aside(call.node, call.level, index);
    if (input == 0 || aside >= 0) return {aside, node.dtype, {row_major_strides(node.shape)}};
  }
  if (need_of(reader, input) == Need::Prologue && fusion_ && facts_[index].private_work &&
      graph_[index].uses == 1 && !graph_[index].held) {
    const int slot = new_slot(node.bytes());
    needs_[index].requests.push_back(start_group(call.node, call.level + 1, index, slot));
    call.source_group = needs_[index].requests.back().group;
    return {slot, node.dtype, {row_major_strides(node.shape)}};
  }
  const Reading reading = reading_of(reader, input, node.shape, layout.strides);
  if (reading.in_place && !cheaper_than_its_base(index))
    return {read_base(index, call.level), node.dtype, layout};
  Shape distinct = node.shape;
  for (size_t axis = 0; axis + reading.whole_axes < distinct.size(); ++axis) {
    if (layout.strides[axis] == 0) distinct[axis] = 1;
  }
  const int slot = new_slot(element_count(distinct) * static_cast<int64_t>(size_of(node.dtype)));
  needs_[index].requests.push_back(start_group(call.node, call.level + 1, node.dtype, distinct,
                                               {row_major_strides(node.shape)}, slot,
                                               {row_major_strides(distinct)}));
  return {slot, node.dtype, {broadcast_strides(distinct, node.shape)}};
}

}  // namespace wootz::plan
