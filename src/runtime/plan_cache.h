#pragma once

#include <memory>

#include "core/recently_used.h"
#include "kernel/backend.h"
#include "plan/plan.h"
#include "runtime/observers.h"

namespace wootz::runtime {

/// A plan with every kernel ready to launch.
struct Program {
  /// Launches one of its kernels, in sight of any observers.
  std::shared_ptr<const Fence> launch(size_t step, const Arguments& arguments) const {
    return observed([&] { return label(step); }, [&] { return executables[step]->launch(arguments); });
  }
  std::shared_ptr<const Label> label(size_t step) const;

  plan::Plan plan;
  // One of each for each launch.
  std::vector<std::unique_ptr<Executable>> executables;
  /// A rough guess; 0 on the CPU.
  std::vector<double> gpu_seconds;
  /// Made when an observer first asks.
  mutable std::vector<std::shared_ptr<const Label>> labels;
};

/// The programs used most recently, up to a bound on their total size.
class PlanCache {
 public:
  /// The next call may evict the result.
  const std::shared_ptr<const Program>& program_for(const plan::Snapshot& graph, bool fusion);
  void clear() { programs_.clear(); }
  int64_t plans_made() const { return plans_made_; }

 private:
  // A node takes about six words of key, so this is room for some 150,000 nodes.
  static constexpr int64_t kMostKeyBytes = 8 << 20;
  static constexpr size_t kMostPrograms = 2048;

  RecentlyUsed<const Program> programs_{kMostPrograms, kMostKeyBytes};
  int64_t plans_made_ = 0;
};

/// The cache of all evaluations. Needs the evaluation lock.
PlanCache& plan_cache();

}  // namespace wootz::runtime
