#pragma once

#include <cstdint>

namespace wootz::cpu {

/// `WOOTZ_NUM_THREADS`, else the cores that affinity and the cgroup's quota allow, shared
/// among the ranks on this host.
int thread_count();

void run_on_pool(int64_t count, void (*task)(const void* context, int64_t index), const void* context);

/// Calls `task(i)` for each i below `count`, on the caller and the pool, and rethrows the first
/// exception. One thread calls it at a time, and tasks do not.
template <class Task>
void parallel_for(int64_t count, const Task& task) {
  if (count == 1) return task(0);
  run_on_pool(
      count, [](const void* context, int64_t index) { (*static_cast<const Task*>(context))(index); }, &task);
}

}  // namespace wootz::cpu
