#include "plan/stages.h"

namespace wootz::plan {

std::vector<array> stages_of(const Snapshot& graph) {
  // With fewer stages, or smaller ones, there is too little planning to save.
  constexpr size_t kFewestStages = 6, kFewestNodesEach = 16;
  std::vector<array> stages;
  for (int index = 0; index < graph.size(); ++index) {
    Node* node = graph[index].node;
    if (graph[index].leaf ||
        (node->as<primitive::SliceUpdate>() == nullptr && node->as<primitive::Concatenate>() == nullptr))
      continue;
    // Anything else that read the array would keep it from being changed in place.
    const Snapshot::Entry& extended = graph[graph.inputs(index)[0]];
    if (extended.leaf && extended.uses == 1 && !extended.held) stages.push_back(retain(node));
  }
  if (stages.size() < kFewestStages || stages.size() * kFewestNodesEach > static_cast<size_t>(graph.size()))
    return {};
  // Otherwise a stage would run those that it needs ahead of older ones.
  for (Node* each : graph.collectives()) stages.push_back(retain(each));
  std::ranges::sort(stages, {}, [](const array& each) { return each.node()->sequence; });
  return stages;
}

}  // namespace wootz::plan
