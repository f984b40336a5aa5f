#pragma once

#include <vector>

#include "kernel/fused.h"
#include "plan/indexing.h"
#include "wootz/device.h"

namespace wootz::plan {

/// A node as one group sees it: which of its elements belongs to each of the group's indices.
struct Term {
  /// What it has become. Until its node is placed, only `dtype` means anything.
  Instruction instruction;
  /// Row-major positions in the node; for a load or a destination, elements of `slot`.
  Layout layout;
  /// The slot of a load, a pick or a destination, or the node of a scalar.
  int source = -1;
  /// An equal term that stands in for it.
  int same_as = -1;
  /// It is used only after the rows have been swept, so it never forces a second sweep.
  bool after_rows = false;
};

/// A fused kernel in the making. It grows from its results back toward its loads, and its index
/// space starts as one flat axis that is split as views require. No axis has length 1.
class Group {
 public:
  struct Output {
    int value;
    int destination;
  };

  Group(int64_t size, DeviceType device, int level, uint64_t sequence);

  int64_t size() const { return element_count(space); }
  Layout identity() const { return {row_major_strides(space)}; }
  bool has_rows() const { return std::ranges::find(along_row, true) != along_row.end(); }
  Shape row_shape() const;
  /// How often the kernel computes a term: once a row if it is constant along rows.
  int64_t evaluations(int term) const;
  /// Whether a term's node could be stored from it, each element once.
  bool can_store(int term, int64_t node_size) const;
  bool full() const;
  /// The term that stands in for `term`, or else itself.
  int original(int term) const;
  /// The loads that its outputs need.
  std::vector<int> loads() const;
  /// The group that does its work for indices `first` to before `last` of `axis`.
  Group box(size_t axis, int64_t first, int64_t last) const;

  int add_term(Dtype dtype, Layout layout);
  void add_output(int value, int slot, Layout destination);
  /// Splits axes until `mapping` composes with the term's layout. False if it never will.
  bool refine(int term, const Mapping& mapping);
  /// Refines, and then puts the term's layout through `mapping`.
  bool follow(int term, const Mapping& mapping);
  /// Splits axes until those for which `chosen` is true have every boundary that `lengths` has.
  bool refine(SmallVector<bool>& chosen, const Shape& lengths);
  /// Appends axes that run along a row.
  void add_row_axes(const Shape& lengths);
  /// Takes in `other` if term `theirs` of it is term `ours` here, index for index. Returns what
  /// was added to the numbers of its terms, or -1 if the two cannot be one kernel.
  int absorb(Group& other, int ours, int theirs);

  Shape space;
  SmallVector<bool> along_row;
  std::vector<Term> terms;
  std::vector<Output> outputs;
  DeviceType device;
  /// Every kernel that it depends on has a higher level, so equal levels can merge freely.
  int level;
  uint64_t sequence;
  /// It fills a buffer with a copy of another, which may be skipped; nothing may join it.
  bool plain_copy = false;
  /// It may find an index out of range. That spoils all its outputs, so it takes on no more of them.
  bool checks = false;
  int merged_into = -1;
  int merged_at = 0;

 private:
  void split(size_t axis, int64_t inner_length);
};

}  // namespace wootz::plan
