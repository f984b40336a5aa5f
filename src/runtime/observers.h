#pragma once

// Who is told of each kernel: the profiles that are running, and a tool that takes NVTX ranges.
// All of it needs the evaluation lock.

#include <chrono>
#include <functional>
#include <type_traits>

#include "wootz/profile.h"

namespace wootz::runtime {

/// A piece of work, as an observer sees it.
struct Label {
  ProfiledKernel kernel;
  /// Its kind, dtype, extent and a few of its ops.
  std::string name;
  /// It is done when the GPU comes to it, not when its call returns.
  bool queued = false;
  /// Planning is in traces, but in no table of kernels.
  bool is_kernel = true;
};

std::shared_ptr<const Label> kernel_label(ProfiledKernel kernel);
std::shared_ptr<const Label> transfer_label(DeviceType to, size_t bytes);
std::shared_ptr<const Label> planning_label();
std::shared_ptr<const Label> graph_label();
/// The distinct ops in the order of their first use, each with its count, cut short at `width`.
std::string abridged(const std::vector<std::string>& ops, size_t width);

class Observer {
 public:
  using Time = std::chrono::steady_clock::time_point;

  virtual ~Observer() = default;
  /// Work that the GPU has finished may be told of on any thread. Other work is on the one that did it.
  virtual void saw(const Label& label, Time start, Time end) = 0;
};

/// It is told of the GPU's work that the others have yet to hear of, too.
void add_observer(Observer& observer);
void remove_observer(Observer& observer);
/// Whether there is work on the GPU that they have not been told of.
bool observers_await_gpu();
/// Waits for that, and tells them.
void update_observers();
bool is_profiling();

/// Whether there is an observer or a tool.
extern bool anyone_observes;
void observe(const std::shared_ptr<const Label>& label, const std::function<void()>& work);

/// `work()`. If no one observes, this costs one test, and `label` is not called.
template <class MakeLabel, class Work>
auto observed(MakeLabel label, Work work) {
  if (!anyone_observes) [[likely]]
    return work();
  if constexpr (std::is_void_v<decltype(work())>) {
    observe(label(), work);
  } else {
    decltype(work()) result;
    observe(label(), [&] { result = work(); });
    return result;
  }
}

}  // namespace wootz::runtime
