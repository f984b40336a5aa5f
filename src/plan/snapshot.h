#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/node.h"

namespace wootz::plan {

/// The unevaluated part of a graph, and the evaluated nodes at its edge, with inputs before their
/// consumers. Taking and reading one needs the evaluation lock.
class Snapshot {
 public:
  struct Entry {
    Node* node;
    int first_input;
    int input_count;
    /// References from other entries.
    int uses;
    DeviceType device;
    /// It has a value to load. A scalar constant never has: it is a kernel's argument.
    bool leaf;
    /// The caller asked for it.
    bool wanted;
    /// Something outside the snapshot refers to it.
    bool held;
  };

  /// With `device`, every node is taken to be on that device.
  void take(std::span<const array> outputs, std::optional<DeviceType> device = {});

  int size() const { return static_cast<int>(entries_.size()); }
  const Entry& operator[](int index) const { return entries_[index]; }
  const Node& node(int index) const { return *entries_[index].node; }
  std::span<const int> inputs(int index) const {
    return std::span(edges_).subspan(entries_[index].first_input, entries_[index].input_count);
  }
  /// The nodes that are wanted only because `depends` tied them to others. Whoever runs the plan must
  /// keep them alive.
  std::span<Node* const> dependencies() const { return dependencies_; }
  /// Those that will run. Their entries are in the order in which the program made them, as they are here.
  std::span<Node* const> collectives() const { return collectives_; }
  /// Equal for two snapshots only if one plan serves both. Scalars' values and leaves' addresses
  /// are not in it.
  std::span<const int64_t> key() const { return key_; }

 private:
  struct Visit {
    Node* node;
    size_t next_input;
  };

  void read(std::span<Node* const> first, std::span<const array> outputs, std::optional<DeviceType> device);
  void want(Node* node, std::optional<DeviceType> device);
  void visit(Node* root, std::optional<DeviceType> device);
  void append(Node* node, std::optional<DeviceType> device);
  void describe(int index);

  uint64_t visit_ = 0;
  std::vector<Visit> stack_;
  std::vector<Node*> dependencies_, collectives_;
  std::vector<Entry> entries_;
  std::vector<int> edges_;
  std::vector<int64_t> key_;
};

/// How many elements a leaf starts after an aligned address. A plan counts its offsets from that
/// address, so that alignment is known when kernels are chosen.
inline int64_t misalignment(const Node& leaf) {
  return leaf.storage.layout.offset & (kBufferAlignment / static_cast<int64_t>(size_of(leaf.dtype)) - 1);
}

}  // namespace wootz::plan
