#pragma once

#include <vector>

#include "plan/group.h"
#include "plan/plan.h"

namespace wootz::plan {

/// A node with a kernel family of its own: a product, a gather or a call.
struct Call {
  int node;
  int level;
  int slot;
  /// One for each input of the node; `Operand::buffer` is a slot, or -1 if it is in the output.
  std::vector<Operand> operands;
  /// The group that fills the first operand's slot, if the call could do that work itself.
  int source_group = -1;
};

struct Slot {
  int64_t bytes = 0;
  /// The node whose value it is; -1 for a temporary.
  int node = -1;
  /// Its values outlive the evaluation, so it must not be overwritten.
  bool survives = false;
  /// Of the node's elements, if they are not row-major.
  std::optional<Strides> strides{};
};

/// Which kernels there are, and what each one stores.
struct Partition {
  /// Those whose work went to others are left without outputs.
  std::vector<Group> groups;
  std::vector<Call> calls;
  std::vector<Slot> slots;
  std::vector<Commit> views;
};

Partition partition(const Snapshot& graph, bool fusion);

}  // namespace wootz::plan
