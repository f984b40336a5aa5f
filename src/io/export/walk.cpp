#include "io/export/walk.h"

#include <unordered_set>

#include "runtime/runtime.h"

namespace wootz::io {

std::vector<Visited> walk(std::span<const array> roots, bool (*stops)(const Node&)) {
  std::vector<Visited> done, open;
  std::unordered_set<const Node*> seen;
  const std::scoped_lock guard(runtime::evaluation_lock());
  const auto enter = [&](Node* node) {
    if (seen.insert(node).second)
      open.push_back({retain(node), {}, node->evaluated() || (stops != nullptr && stops(*node))});
  };
  for (const array& root : roots) {
    for (enter(root.node()); !open.empty();) {
      Visited& top = open.back();
      const auto& inputs = top.node.node()->inputs;
      if (top.stopped || top.inputs.size() == inputs.size()) {
        done.push_back(std::move(top));
        open.pop_back();
      } else {
        Node* input = inputs[top.inputs.size()];
        top.inputs.push_back(input);
        enter(input);
      }
    }
  }
  return done;
}

}  // namespace wootz::io
