#pragma once

#include <algorithm>
#include <vector>

#include "plan/partition.h"

namespace wootz::plan {

/// A launch that has no place in the order yet.
struct Lowered {
  Launch launch;
  int level;
  uint64_t sequence;
};

/// Where `value` is among `values`, from `from` on; it is appended if it is not there.
template <class T>
int index_in(std::vector<T>& values, const T& value, size_t from = 0) {
  const auto found = std::find(values.begin() + static_cast<ptrdiff_t>(from), values.end(), value);
  if (found != values.end()) return static_cast<int>(found - values.begin());
  values.push_back(value);
  return static_cast<int>(values.size()) - 1;
}

/// Turns groups and calls into kernel descriptions, joining products with their epilogues.
std::vector<Lowered> lower(const Snapshot& graph, const Partition& parts);

}  // namespace wootz::plan
