#pragma once

#include "runtime/plan_cache.h"

namespace wootz::runtime {

/// One run of a program on the graph that it was found for. It lives under the evaluation lock.
class Execution {
 public:
  /// The shared buffers that it reads are added to `borrowed`, which must outlive the lock: their
  /// owners' release code may wait for other locks.
  Execution(const plan::Snapshot& graph, const Program& program,
            std::vector<std::shared_ptr<Buffer>>& borrowed);
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution();

  /// If it throws, the nodes of the kernels that ran have their values and the others stay lazy.
  void run();

 private:
  struct Slot {
    std::shared_ptr<Buffer> buffer;
    /// The aligned element from which the plan counts, and its place in bytes.
    int64_t origin = 0;
    int64_t origin_bytes = 0;
  };

  void launch(const plan::Launch& launch, const Executable& executable);
  bool take_over(const plan::Allocation& allocation, DeviceType device);
  void track_gpu_work(const plan::Launch& launch, std::shared_ptr<const Fence> check);
  void commit(std::span<const plan::Commit> commits);
  void place_marker();

  const plan::Snapshot& graph_;
  const Program& program_;
  std::vector<std::shared_ptr<Buffer>>& borrowed_;
  std::vector<Slot> slots_;
  /// Follows the GPU launches made since the last one was placed.
  std::shared_ptr<Marker> marker_;
};

}  // namespace wootz::runtime
