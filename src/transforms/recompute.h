#pragma once

#include <unordered_map>
#include <vector>

#include "graph/tape.h"

namespace wootz::transforms {

/// The values of a tape as its gradient should read them. An activation or a norm has many
/// elementwise intermediates, and each that the gradient read would have to be stored. Those that
/// follow cheaply from one large array are computed again instead, in the kernels that need them.
class Recomputer {
 public:
  /// `producers` has the step that made each value, or null.
  Recomputer(const Tape& tape, const std::vector<const Tape::Step*>& producers);

  /// With `own`, the copy is one that no other step reads. A sum for a small operand is a kernel of its
  /// own, and what it shared with others would be stored after all.
  array read(int value, bool own = false);
  bool any() const { return !origins_.empty(); }

 private:
  struct Origin {
    /// The large value that it is computed again from, or itself.
    int root;
    int cost = 0;
  };

  using Copies = std::unordered_map<int, array>;

  array copy_of(int value, Copies& copies);

  const Tape& tape_;
  const std::vector<const Tape::Step*>& producers_;
  /// Empty if no value is large.
  std::vector<Origin> origins_;
  Copies copies_;
};

}  // namespace wootz::transforms
