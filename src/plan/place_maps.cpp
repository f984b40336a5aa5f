// Leaves, views and elementwise nodes: whether each is computed again or stored.

#include <algorithm>

#include "core/util.h"
#include "plan/partitioner.h"

namespace wootz::plan {
namespace {

using namespace primitive;
using Kind = Instruction::Kind;

// Storing an element and loading it again takes about as long as this many additions.
constexpr int64_t kStoreWork = 32;
// Or this many, if it stays in a CPU's cache: because it is small, or is a link in a chain.
constexpr int64_t kCachedStoreWork = 6;
// And one more kernel, about as long as this many.
constexpr int64_t kLaunchWork = 1 << 15;
// Work this light hides behind the memory traffic of any kernel that repeats it.
constexpr int64_t kFreeWork = 3;
// Recomputing at more offsets than a 3 by 3 stencil has makes kernels that are slow to compile.
constexpr size_t kMaxRecomputations = 9;
// The cache copes with transposed rows that are shorter, or in a smaller array.
constexpr int64_t kShortestTurnedRow = 64, kTurnFrom = 1 << 16;

}  // namespace

bool Partitioner::expands(int index) const { return graph_.node(index).bytes() > facts_[index].source_bytes; }

bool Partitioner::widens(int index) const {
  const Node& node = graph_.node(index);
  return node.as<Elementwise>()->op == Op::Cast &&
         graph_.node(graph_.inputs(index)[0]).bytes() < node.bytes();
}

bool Partitioner::rounds_product(int index) const {
  const auto only_input = [&](int reader, Op op) {
    const auto* elementwise = graph_.node(reader).as<Elementwise>();
    const int input = elementwise != nullptr && elementwise->op == op ? graph_.inputs(reader)[0] : -1;
    return input >= 0 && !graph_[input].leaf && !graph_[input].held && graph_[input].uses == 1 ? input : -1;
  };
  const int sum = only_input(index, Op::Cast), product = sum < 0 ? -1 : only_input(sum, Op::Add);
  return product >= 0 && graph_.node(product).as<Matmul>() != nullptr &&
         graph_.node(index).bytes() < graph_.node(product).bytes();
}

bool Partitioner::cheaper_than_its_base(int index) const {
  const int base = facts_[index].base;
  const bool stays_lazy = !graph_[base].leaf && !graph_[base].wanted && expands(base);
  return fusion_ && (facts_[index].private_work || stays_lazy) &&
         graph_.node(index).size < graph_.node(base).size;
}

void Partitioner::give_view(int index) {
  const int slot = read_base(index, -1);
  out_.slots[slot].survives = true;
  out_.views.push_back({index, slot, facts_[index].layout});
}

void Partitioner::place_part(int index, const Requests& requests) {
  if (graph_[index].wanted) give_view(index);
  for (const Request each : requests) {
    term(each).layout.offset += facts_[index].layout.offset;
    load(each, read_base(index, group(each).level));
  }
}

bool Partitioner::is_turned_for(int index, Request request) {
  const Group& reader = group(request);
  const Strides& memory = facts_[index].layout.strides;
  if (reader.size() < kTurnFrom || !reader.along_row.back() || reader.space.back() < kShortestTurnedRow ||
      term(request).layout.strides.back() != 1 || graph_.node(index).size != reader.size() ||
      std::abs(memory.back()) <= 1 || std::ranges::count(memory, 1) == 0) {
    return false;
  }
  return std::ranges::any_of(reader.outputs, [&](Group::Output each) {
    return reader.terms[each.destination].layout.strides.back() == 1;
  });
}

void Partitioner::place_leaf(int index, const Requests& requests) {
  const Node& node = graph_.node(index);
  out_.slots[slot_for(index)] = {node.bytes(), index, out_.slots[index].survives};
  const Mapping to_memory(node.shape, facts_[index].layout);
  const auto load_in_place = [&](Request each) {
    if (!group(each).follow(each.term, to_memory)) return false;
    load(each, index);
    return true;
  };
  int row_major_copy = -1;
  for (const Request each : requests) {
    if (!is_turned_for(index, each) && load_in_place(each)) continue;
    if (row_major_copy < 0) {
      row_major_copy = new_slot(node.bytes());
      const Request copy = start_group(index, group(each).level + 1, index, row_major_copy);
      group(copy).device = group(each).device;
      load_in_place(copy);
    }
    load(each, row_major_copy);
  }
}

std::optional<Mapping> Partitioner::to_input(const Node& node, const Node& input) const {
  if (const auto* view = node.as<View>()) return Mapping(node.shape, view->layout);
  if (input.size == node.size) return std::nullopt;
  return Mapping(node.shape, {broadcast_strides(input.shape, node.shape)});
}

bool Partitioner::can_compute(int index, Request request) {
  const Node& node = graph_.node(index);
  if (node.as<Elementwise>() != nullptr &&
      (group(request).device != graph_[index].device || group(request).full())) {
    return false;
  }
  return std::ranges::all_of(graph_.inputs(index), [&](int input) {
    if (graph_.node(input).size == 1) return true;
    const std::optional<Mapping> mapping = to_input(node, graph_.node(input));
    return !mapping || group(request).refine(request.term, *mapping);
  });
}

void Partitioner::compute(int index, Request at) {
  const Node& node = graph_.node(index);
  const auto layout_in = [&](int input) -> Layout {
    if (graph_.node(input).size == 1) return {Strides(group(at).space.size(), 0)};
    const std::optional<Mapping> mapping = to_input(node, graph_.node(input));
    return mapping ? *mapping->after(group(at).space, term(at).layout) : term(at).layout;
  };
  const std::span<const int> inputs = graph_.inputs(index);
  if (node.as<View>() != nullptr) {
    term(at).layout = layout_in(inputs[0]);
    needs_[inputs[0]].requests.push_back(at);
  } else if (const auto* elementwise = node.as<Elementwise>()) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int arg = request(inputs[i], at.group, layout_in(inputs[i]), term(at).after_rows);
      term(at).instruction.args[i] = arg;
    }
    term(at).instruction.kind = Kind::Apply;
    term(at).instruction.op = elementwise->op;
  } else {
    term(at).instruction.kind = node.as<Iota>() != nullptr ? Kind::Index : Kind::Scalar;
    term(at).source = index;
  }
}

bool Partitioner::is_as_cheap_as_a_load(int index) const {
  const Node& node = graph_.node(index);
  int64_t bytes = 0;
  for (const int input : graph_.inputs(index)) {
    const int base = facts_[input].base;
    if (graph_.node(input).size * 16 <= node.size) continue;
    if (!graph_[base].leaf && graph_.node(base).as<primitive::Call>() == nullptr) return false;
    bytes += graph_.node(input).bytes();
  }
  return bytes <= node.bytes() && info(node.as<Elementwise>()->op).cost <= kFreeWork;
}

bool Partitioner::recomputing_pays(int index, const Requests& requests) {
  const Node& node = graph_.node(index);
  const Facts& facts = facts_[index];
  if (node.as<View>() != nullptr || node.as<Constant>() != nullptr) return true;
  if (!fusion_) return false;
  if (node.as<Iota>() != nullptr) return true;

  double evaluations = 0;
  int kernels = 0;
  for (size_t i = 0; i < requests.size(); ++i) {
    evaluations += static_cast<double>(group(requests[i]).evaluations(requests[i].term));
    kernels += i == 0 || requests[i].group != requests[i - 1].group ? 1 : 0;
  }
  const auto size = static_cast<double>(node.size);
  if (evaluations <= size) return true;
  // If anything is to be stored for several kernels, it is the value before it was widened.
  if (kernels > 1 && widens(index)) return true;
  if (kernels > 1 && evaluations <= size * kernels && is_as_cheap_as_a_load(index)) return true;
  // Several kernels would each read its inputs, which beats reading it only if they are smaller.
  if (kernels > 1 && !expands(index)) return false;
  if (requests.size() == 1 && facts.work <= kFreeWork) return true;
  // A wide broadcast may not even fit in memory.
  const int sweeps = kernels + (group(requests[0]).has_rows() ? kMaxRepeats : 0);
  if (node.bytes() / 8 >= facts.source_bytes &&
      evaluations <= size * std::min<int>(sweeps, kMaxRecomputations))
    return true;
  // The borders of a padded array are many readers, but they repeat next to nothing.
  if (requests.size() > kMaxRecomputations && evaluations - size > size / 8) return false;
  const bool chains = graph_[index].device == DeviceType::cpu && kernels == 1 && requests.size() > 1;
  return (evaluations - size) * static_cast<double>(facts.work) <=
         size * (chains ? kCachedStoreWork : kStoreWork) + kLaunchWork;
}

void Partitioner::place_map(int index, const Requests& requests) {
  const bool is_elementwise = graph_.node(index).as<Elementwise>() != nullptr;
  if (fusion_ && is_elementwise && !requests.empty()) expect_rows(index, requests[0]);
  // A row kernel cannot be an epilogue, and would have the product store its sums at twice the size.
  const bool as_epilogue = !requests.empty() && group(requests[0]).has_rows() && rounds_product(index);
  const auto computable = [&](Request each) {
    return !as_epilogue && !is_turned_for(index, each) && can_compute(index, each);
  };
  const bool stored = needs_[index].slot >= 0;
  if (!stored && requests.empty()) return;
  // Constants and counters cost nothing to make again, so their readers never wait for a store.
  const bool free = graph_[index].input_count == 0 && recomputing_pays(index, requests);
  if (free || (!stored && recomputing_pays(index, requests) && std::ranges::all_of(requests, computable))) {
    for (const Request each : requests) compute(index, each);
    if (stored) compute(index, store(index, {}, false));
    return;
  }
  const bool from_first = first_can_store(index, requests) && computable(requests[0]);
  const Request at = store(index, requests, from_first);
  can_compute(index, at);
  compute(index, at);
}

}  // namespace wootz::plan
