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

Lowered lower_group(const Group& group);
/// The group as a map over `shape` with row-major stores, if it can be one; its buffers and scalars
/// then join those of `launch`. Terms that wait for the product in `product_slot` become that product.
std::optional<FusedKernel> map_over(const Group& group, const Shape& shape, Launch& launch,
                                    int product_slot = -1);
/// For a gather or a kernel family. `source` is the group that might be its prologue; it is set to
/// null if it is not.
Lowered lower_call(const Snapshot& graph, const Call& call, const Group*& source);

/// Turns groups and calls into kernel descriptions, joining products with their epilogues.
std::vector<Lowered> lower(const Snapshot& graph, const Partition& parts);

}  // namespace wootz::plan
