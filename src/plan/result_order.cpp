#include "plan/result_order.h"

#include <numeric>

namespace wootz::plan {
namespace {

/// From the axis with the longest steps to that with the shortest.
Axes order_in_memory(const Strides& strides) {
  Axes order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(-std::abs(strides[axis]), axis); });
  return order;
}

/// The order of every load that is not a broadcast, if they have one and it moves the last axis.
std::optional<Axes> turned_order(const FusedKernel& kernel) {
  std::optional<Axes> common;
  for (const Instruction& each : kernel.code) {
    if (each.kind != Instruction::Kind::Load || std::ranges::count(kernel.strides_of(each.access), 0) > 0)
      continue;
    const Axes order = order_in_memory(kernel.strides_of(each.access));
    if (order.back() + 1 == std::ssize(order) || (common && *common != order)) return std::nullopt;
    common = order;
  }
  return common;
}

Shape permuted(const Shape& values, const Axes& order) {
  Shape result;
  for (const int axis : order) result.push_back(values[axis]);
  return result;
}

void turn(const Snapshot& graph, Launch& launch, FusedKernel& kernel, const Axes& order,
          std::vector<Slot>& slots) {
  const Strides dense = row_major_strides(permuted(kernel.shape, order));
  Strides turned(order.size());
  for (size_t i = 0; i < order.size(); ++i) turned[order[i]] = dense[i];

  std::vector<Strides> of_results;
  for (const Store& store : kernel.stores) {
    const Node& node = graph.node(slots[launch.slots[store.access.buffer]].node);
    if (node.size != element_count(kernel.shape) ||
        !is_row_major(kernel.shape, kernel.strides_of(store.access)))
      return;
    const std::optional<Layout> layout =
        Mapping(kernel.shape, {turned}).after(node.shape, {row_major_strides(node.shape)});
    if (!layout) return;
    of_results.push_back(layout->strides);
  }

  // Strides that nothing uses any more would keep axes apart.
  const std::vector<Strides> before = std::exchange(kernel.strides, {dense});
  for (Instruction& each : kernel.code) {
    if (each.access.strides >= 0)
      each.access.strides = index_in(kernel.strides, permuted(before[each.access.strides], order));
  }
  for (size_t i = 0; i < kernel.stores.size(); ++i) {
    kernel.stores[i].access.strides = 0;
    slots[launch.slots[kernel.stores[i].access.buffer]].strides = of_results[i];
  }
  kernel.shape = permuted(kernel.shape, order);
  kernel.collapse_axes();
}

}  // namespace

void keep_order_of_inputs(const Snapshot& graph, std::vector<Lowered>& all, Partition& parts) {
  std::vector<int> users(parts.slots.size(), 0);
  for (const Commit& view : parts.views) ++users[view.slot];
  for (const Lowered& each : all) {
    for (const int slot : each.launch.slots) ++users[slot];
  }
  // A view that is stored was asked to be row-major, or is about to be used so.
  const auto is_free = [&](int slot) {
    const int node = parts.slots[slot].node;
    return users[slot] == 1 && node >= 0 && graph.node(node).as<primitive::Elementwise>() != nullptr;
  };
  for (Lowered& each : all) {
    auto* kernel = std::get_if<FusedKernel>(&each.launch.kernel);
    if (kernel == nullptr || !kernel->is_map() || kernel->shape.size() < 2 ||
        !std::ranges::all_of(std::span(each.launch.slots).subspan(each.launch.input_count), is_free))
      continue;
    if (const std::optional<Axes> order = turned_order(*kernel))
      turn(graph, each.launch, *kernel, *order, parts.slots);
  }
}

}  // namespace wootz::plan
