#pragma once

#include "runtime/plan_cache.h"

namespace wootz::runtime {

/// The shared buffers that an execution reads. They must outlive the evaluation lock, since their
/// owners' release code may wait for other locks.
using Borrowed = std::vector<std::shared_ptr<Buffer>>;

/// Adds to `checks` those of the buffer's index checks that are still open or have failed.
void inherit_checks(Buffer& buffer, Fences& checks);

enum class Pace : uint8_t {
  Free,
  /// Launches stay a fraction of a second ahead of the GPU, so that an interrupt leaves little queued.
  NearGpu,
};

/// One run of a program. It lives under the evaluation lock.
class Execution {
 public:
  struct Slot {
    std::shared_ptr<Buffer> buffer;
    /// The aligned element from which the plan counts, and its place in bytes.
    int64_t origin = 0;
    int64_t origin_bytes = 0;
  };

  /// A slot that is about to die has `own_references` to its buffer if nothing else wants that.
  Execution(const Program& program, Borrowed& borrowed, long own_references);
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  virtual ~Execution();

  void bind_leaf(int slot, const Node& leaf);
  /// If it throws, the kernels that ran have made their commits. After `Paused`, another call goes on
  /// from there, and the lock may be let go in between.
  void run(Pace pace);

 protected:
  /// The bits of a constant node of the snapshot.
  virtual uint64_t scalar(int node) const = 0;
  virtual void commit(std::span<const plan::Commit> commits) = 0;
  Storage storage_of(const plan::Commit& commit) const;

  std::vector<Slot> slots_;

 private:
  void launch(size_t step);
  void end_stretch();
  bool take_over(const plan::Allocation& allocation, DeviceType device);
  void track_gpu_work(const plan::Launch& launch, std::shared_ptr<const Fence> check);
  void place_marker();

  const Program& program_;
  Borrowed& borrowed_;
  long own_references_;
  /// Follows the GPU launches made since the last one was placed.
  std::shared_ptr<Marker> marker_;
  size_t next_step_ = 0;
  /// The estimated seconds of GPU work since the last stretch of it, and that stretch's end.
  double stretch_ = 0;
  std::shared_ptr<Marker> stretch_end_;
};

/// Runs a program on the graph that it was found for. If that throws, the nodes of the kernels that
/// ran have their values and the others stay lazy.
void execute(const plan::Snapshot& graph, const Program& program, Borrowed& borrowed, Pace pace);

}  // namespace wootz::runtime
