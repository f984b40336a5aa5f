#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "graph/node.h"

namespace wootz {

struct CustomRules;

/// What a function did with its inputs, as steps over numbered values. The inputs come first.
/// Unlike a graph, it stays whole when its arrays are evaluated.
struct Tape {
  struct Step {
    /// Has the primitive, and the dtype, shape and stream of its result.
    array node;
    SmallVector<int, 4> inputs;
    /// A call has an output for each of its parts.
    int first_output;
    int output_count = 1;
    /// If set, the step computes nothing. Its inputs are a function's arguments and then its
    /// results, and its outputs are those results.
    std::shared_ptr<const CustomRules> rules;

    size_t argument_count() const { return inputs.size() - static_cast<size_t>(output_count); }
  };

  int input_count = 0;
  std::vector<array> values;
  /// The values that do not depend on the inputs.
  std::vector<int> captured;
  /// Those that the outputs need, in the order in which the program made them.
  std::vector<Step> steps;
  std::vector<int> outputs;
};

/// A node of its own with the values of `a`.
array identity(const array& a);
/// The results of a primitive's node: its parts if it has any, or else itself.
std::vector<array> results_of(const array& node);

}  // namespace wootz
