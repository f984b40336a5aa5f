#pragma once

#include <vector>

#include "plan/snapshot.h"

namespace wootz::plan {

/// What can be told about a node from its inputs alone.
struct Facts {
  /// The node in whose buffer its elements lie when nothing is copied, and where they lie there.
  int base;
  Layout layout;
  /// The cost per element of computing it, with the nodes that only it uses.
  int64_t work = 1;
  /// The size of the largest array that must be read to compute it.
  int64_t source_bytes = 0;
  /// If it derives, element by element, from a reduction: the length of the reduced rows.
  int64_t reduced_length = 0;
  /// Elementwise work makes it, and nothing else needs that work.
  bool private_work = false;
};

std::vector<Facts> gather_facts(const Snapshot& graph);

}  // namespace wootz::plan
