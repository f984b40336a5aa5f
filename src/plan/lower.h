#pragma once

#include <vector>

#include "plan/partition.h"

namespace wootz::plan {

/// A launch that has no place in the order yet.
struct Lowered {
  Launch launch;
  int level;
  uint64_t sequence;
};

/// Turns groups and calls into kernel descriptions, joining products with their epilogues.
std::vector<Lowered> lower(const Snapshot& graph, const Partition& parts);

}  // namespace wootz::plan
