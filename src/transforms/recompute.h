#pragma once

#include <optional>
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

  array operator[](int value);

 private:
  struct Origin {
    /// The large value that it is computed again from, or itself.
    int root;
    int cost = 0;
  };

  const Tape& tape_;
  const std::vector<const Tape::Step*>& producers_;
  /// Empty if no value is large.
  std::vector<Origin> origins_;
  std::vector<std::optional<array>> copies_;
};

}  // namespace wootz::transforms
