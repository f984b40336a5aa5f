#pragma once

#include <deque>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "cuda/backend.h"
#include "cuda/libraries.h"
#include "cuda/target.h"
#include "kernel/backend.h"

namespace wootz::cuda {

/// Where a kernel reports an index that is out of range, in host memory that the GPU can write.
struct alignas(16) Fault {
  int64_t index;
  /// One more than the axis's size; 0 while nothing is wrong.
  int64_t size_plus_one;
};

class IndexCheck : public Marker {
 public:
  virtual Fault* fault() const = 0;
  virtual bool reached() const = 0;
};

/// The one GPU in use, with the stream on which all of Wootz's work runs in order.
class Gpu {
 public:
  /// Makes its context current on this thread. Throws if there is no GPU, or in a forked child.
  static Gpu& current();

  int attribute(CUdevice_attribute which) const;
  std::shared_ptr<Marker> new_marker();
  /// `op` names the operation in the error, and must outlive the check.
  std::shared_ptr<IndexCheck> new_check(std::string_view op);

  CUdevice device = 0;
  /// 80 for sm_80.
  int capability = 0;
  Target target;
  /// It takes turns with the default stream, and so with other libraries' work on shared memory.
  CUstream queue = nullptr;
  /// Where kernels are launched: `queue`, except while a graph is being recorded. Read it at each launch.
  CUstream stream = nullptr;
  /// Held by a recording, since to synchronize the context during one is an error.
  std::shared_mutex recording_lock;
  /// During a recording: the op whose index checks it holds.
  std::string_view recorded_checks;
  /// On the device, and zero between graphs. A graph's kernels all report there.
  CUdeviceptr graph_fault = 0;
  /// For results that are finished, so that reading them waits for nothing else.
  CUstream download_stream = nullptr;
  /// The driver gives freed memory back to the system only when it is asked to wait, not in a query.
  std::atomic<bool> has_freed = false;
  /// kCounters words that are zero between kernels.
  CUdeviceptr counters = 0;

 private:
  class Event;
  struct Spare {
    CUevent event;
    Fault* fault;
  };

  Gpu();
  Spare take(bool with_fault);

  CUcontext context_ = nullptr;
  std::mutex spares_lock_;
  std::vector<CUevent> spare_events_;
  /// Oldest first. A fault may be used again only once its event has passed.
  std::deque<Spare> spare_checks_;
};

}  // namespace wootz::cuda
