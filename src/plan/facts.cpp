#include "plan/facts.h"

#include "plan/indexing.h"

namespace wootz::plan {
namespace {

void resolve_view(const Node& node, const primitive::View& view, const Node& input, const Facts& of_input,
                  Facts& facts) {
  const std::optional<Layout> layout = Mapping(input.shape, of_input.layout).after(node.shape, view.layout);
  if (!layout || (view.row_major && !is_row_major(node.shape, layout->strides))) return;
  facts.base = of_input.base;
  if (is_row_major(node.shape, layout->strides)) {
    facts.layout.offset = layout->offset;
  } else {
    facts.layout = *layout;
  }
}

}  // namespace

std::vector<Facts> gather_facts(const Snapshot& graph) {
  using namespace primitive;
  std::vector<Facts> all;
  all.reserve(graph.size());
  for (int index = 0; index < graph.size(); ++index) {
    const Node& node = graph.node(index);
    Facts facts{.base = index, .layout = {row_major_strides(node.shape)}, .source_bytes = node.bytes()};
    const auto* view = node.as<View>();
    const auto* elementwise = node.as<Elementwise>();

    if (graph[index].leaf) {
      facts.layout = {node.storage.layout.strides, misalignment(node)};
      facts.source_bytes = distinct_elements(node.shape, facts.layout.strides) * int64_t(size_of(node.dtype));
    } else if (node.as<Constant>() != nullptr || node.as<Iota>() != nullptr) {
      facts.work = node.as<Iota>() != nullptr ? 1 : 0;
      facts.source_bytes = 0;
      facts.private_work = true;
    } else if (const auto* part = node.as<Part>()) {
      facts.base = graph.inputs(index)[0];
      facts.layout.offset = part->first_byte / static_cast<int64_t>(size_of(node.dtype));
    } else if (node.as<Reduce>() != nullptr) {
      facts.reduced_length = graph.node(graph.inputs(index)[0]).size / node.size;
    } else if (view != nullptr || elementwise != nullptr) {
      facts.work = elementwise != nullptr ? info(elementwise->op).cost : 0;
      facts.source_bytes = 0;
      facts.private_work = elementwise != nullptr;
      for (const int input : graph.inputs(index)) {
        const Facts& from = all[input];
        const bool only_ours = graph[input].uses == 1 && !graph[input].held;
        facts.work += only_ours ? from.work : std::min<int64_t>(from.work, 1);
        facts.source_bytes =
            std::max(facts.source_bytes, graph[input].wanted ? graph.node(input).bytes() : from.source_bytes);
        if (graph.node(input).size == node.size) {
          facts.reduced_length = std::max(facts.reduced_length, from.reduced_length);
        }
        if (view != nullptr) {
          facts.private_work = only_ours && from.private_work;
          resolve_view(node, *view, graph.node(input), from, facts);
        }
      }
    }
    all.push_back(std::move(facts));
  }
  return all;
}

}  // namespace wootz::plan
