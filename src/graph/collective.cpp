#include "graph/collective.h"

#include <unordered_set>

#include "kernel/families.h"

namespace wootz {

const family::Collective* collective_in(const Family& family) {
  return std::get_if<family::Collective>(&family.parameters);
}

bool is_message(const Node& node) { return is_collective(node) && collective_of(node)->is_message(); }

bool needs_collective(std::span<const array> arrays) {
  std::vector<const Node*> open;
  std::unordered_set<const Node*> seen;
  const auto reach = [&](const Node* node) {
    if (!node->evaluated() && seen.insert(node).second) open.push_back(node);
  };
  for (const array& each : arrays) reach(each.node());
  while (!open.empty()) {
    const Node* node = open.back();
    open.pop_back();
    if (is_collective(*node)) return true;
    for (const Node* input : node->inputs) reach(input);
  }
  return false;
}

}  // namespace wootz
