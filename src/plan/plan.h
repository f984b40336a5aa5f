#pragma once

#include <vector>

#include "kernel/kernel.h"
#include "plan/snapshot.h"

namespace wootz::plan {

// A plan names nodes by their index in the snapshot, and buffers by slot. A leaf's slot is its
// index; the slots after the snapshot's size are the buffers that kernels fill.

/// Gives a node its value.
struct Commit {
  int node;
  int slot;
  Layout layout;
};

/// A slot that a launch is the first to write.
struct Allocation {
  int slot;
  int64_t bytes;
  /// A slot that dies here and whose buffer may serve, if nothing else refers to it then.
  int donor = -1;
};

struct Launch {
  DeviceType device;
  Kernel kernel;
  /// The slot of each of the kernel's buffers. It reads the first `input_count` and writes the rest.
  std::vector<int> slots;
  size_t input_count = 0;
  /// The constant node behind each of the kernel's scalars.
  std::vector<int> scalars;
  std::vector<Allocation> allocations;
  /// It only copies its input, so it is not run if it is given the input's buffer.
  bool plain_copy = false;
  /// After it has run: values to give, then slots to let go.
  std::vector<Commit> commits;
  std::vector<int> releases;
};

struct Plan {
  int slot_count = 0;
  std::vector<Launch> launches;
  /// Views that the caller asked for, made when all launches have run.
  std::vector<Commit> views;
};

/// Cuts a graph into kernels, in time linear in its size. Without `fusion`, every primitive that
/// is not a view or a constant gets a kernel of its own.
Plan make_plan(const Snapshot& graph, bool fusion);

}  // namespace wootz::plan
