#pragma once

#include <span>

#include "graph/node.h"

namespace wootz::io {

/// A node as it was during a walk. Evaluation may take its inputs away at any time after that.
struct Visited {
  array node;
  /// Each was visited before. There are none where the walk stopped.
  std::vector<const Node*> inputs;
  bool stopped;
};

/// Each node that `roots` need, after its inputs. The walk stops at evaluated nodes, and at those
/// that `stops`, which is called under the evaluation lock, picks.
std::vector<Visited> walk(std::span<const array> roots, bool (*stops)(const Node&) = nullptr);

}  // namespace wootz::io
