#pragma once

#include <deque>
#include <functional>

#include "runtime/arena.h"
#include "runtime/execution.h"

namespace wootz::runtime {

/// Runs a program for the GPU again and again, as one CUDA graph.
///
/// A graph has addresses built in, yet a run must not overwrite the results of an earlier one, and
/// no memory should be held between runs. So each run asks the memory cache for the very blocks that
/// the run before last had. In a loop those are free again, and two graphs take turns. A small array
/// whose address keeps changing is copied through the arena instead. Until addresses repeat, the
/// kernels are launched one by one.
class GraphRunner {
 public:
  /// A slot that the program reads from outside, or that it leaves behind.
  struct Port {
    int slot;
    /// From its origin; 0 for an input that cannot be copied as one range.
    int64_t bytes;
    bool output;
  };

  GraphRunner(const Program& program, const std::vector<Port>& ports);

  /// `slots` has the inputs, and is given the outputs. `scalars` is by node.
  void run(const Program& program, std::span<const uint64_t> scalars, std::vector<Execution::Slot>& slots);

 private:
  struct Tracked : Port {
    /// Its addresses in the last run and in the one before.
    std::array<char*, 2> recent{};
    /// For how many runs in a row its address was new.
    int wandered = 0;
    /// Its place in the arena, if it is copied.
    int64_t staged_at = Arena::kOutside;
  };
  /// The address that kernels see for each port, and then the arena's.
  using Addresses = std::vector<char*>;
  struct Recorded {
    Addresses addresses;
    /// Null until the addresses have come twice.
    std::unique_ptr<Executable> graph;
  };

  void provide_outputs(std::vector<Execution::Slot>& slots);
  void follow(Tracked& port, char* address);
  const Executable* graph_for(const Addresses& addresses, const std::function<void()>& launches);
  void launch_each(const Program& program, std::span<const uint64_t> scalars, const Addresses& addresses,
                   Fences& checks) const;

  std::vector<Tracked> ports_;
  Arena arena_;
  char* last_arena_ = nullptr;
  int staged_count_ = 0;
  /// Most recently used first.
  std::deque<Recorded> recorded_;
};

}  // namespace wootz::runtime
