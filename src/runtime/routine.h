#pragma once

#include <optional>

#include "runtime/graph_runner.h"

namespace wootz::runtime {

/// The program for some lazy arrays, bound so that it can run on other inputs with no graph at all.
/// It never overwrites an input, so a run that fails changes nothing.
class Routine {
 public:
  /// `inputs` are new, evaluated nodes. `outputs` are distinct lazy arrays made from them.
  Routine(const std::vector<array>& inputs, const std::vector<array>& outputs);

  /// The outputs for other evaluated inputs of the same shapes and dtypes. Nothing if their layouts
  /// differ, or if the program has left the plan cache.
  std::optional<std::vector<array>> run(const std::vector<array>& inputs);

 private:
  class Run;
  struct Leaf {
    int slot;
    /// Which input it is, unless it is `fixed`.
    size_t input;
    std::optional<array> fixed;
    Strides strides;
    int64_t misalignment;
  };
  struct Output {
    Dtype dtype;
    Shape shape;
    Stream stream;
  };

  void bind(const plan::Snapshot& graph, const std::vector<array>& inputs, const std::vector<array>& outputs);
  void prepare_graphs(const plan::Snapshot& graph, const Program& program);

  std::weak_ptr<const Program> program_;
  std::vector<Leaf> leaves_;
  std::vector<Output> outputs_;
  // By node: its bits if it is a constant, and which output it is, or -1.
  std::vector<uint64_t> scalars_;
  std::vector<int> output_of_;
  std::optional<GraphRunner> graphs_;
};

}  // namespace wootz::runtime
