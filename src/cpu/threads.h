#pragma once

#include <cstdint>

namespace wootz::cpu {

/// `WOOTZ_NUM_THREADS`, else the cores that affinity and the cgroup's quota allow, shared
/// among the ranks on this host.
int thread_count();

/// Which tasks a thread does before it helps the others.
enum class Deal : uint8_t {
  /// Tasks start roughly in their order, so the longest can go first.
  InTurn,
  /// Each thread has one run of them, and so one stream of memory.
  InRuns,
};

void run_on_pool(int64_t count, void (*task)(const void* context, int64_t index), const void* context,
                 Deal deal);

/// Calls `task(i)` for each i below `count`, on the caller and the pool, and rethrows the first
/// exception. One thread calls it at a time, and tasks do not.
template <class Task>
void parallel_for(int64_t count, const Task& task, Deal deal = Deal::InTurn) {
  if (count == 1) return task(0);
  run_on_pool(
      count, [](const void* context, int64_t index) { (*static_cast<const Task*>(context))(index); }, &task,
      deal);
}

}  // namespace wootz::cpu
