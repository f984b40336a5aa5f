#include "wootz/eval.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "plan/stages.h"
#include "runtime/deferred.h"
#include "runtime/execution.h"
#include "runtime/interrupts.h"
#include "runtime/runtime.h"
#include "runtime/trace.h"

namespace wootz {
namespace {

struct Evaluator {
  Evaluator() {
    const char* setting = std::getenv("WOOTZ_FUSION");
    fusion = setting == nullptr || std::string_view(setting) != "0";
  }

  void run_graph(runtime::Borrowed& borrowed, runtime::Pace pace) {
    if (graph.size() == 0) return;
    const runtime::Program& program = *plans.program_for(graph, fusion);
    runtime::execute(graph, program, borrowed, pace);
    counts.kernels_launched += static_cast<int64_t>(program.plan.launches.size());
  }

  std::mutex lock;
  plan::Snapshot graph;
  runtime::PlanCache plans;
  bool fusion;
  Counters counts{};
};

std::atomic<uint64_t> evaluations = 0;

// Never destroyed: other threads may still be evaluating while the process exits.
Evaluator& evaluator() {
  static auto* const instance = new Evaluator;
  return *instance;
}

// A child must not inherit a lock that a thread which it does not have was holding.
void lock_for_fork() {
  evaluator().lock.lock();
  runtime::memory_lock().lock();
}
void unlock_after_fork() {
  runtime::memory_lock().unlock();
  evaluator().lock.unlock();
}
[[maybe_unused]] const int fork_handlers =
    pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork);

/// It gives `dependencies` the arrays that are wanted only through `depends`, even if it throws.
Fences try_to_start(std::span<const array> arrays, std::vector<array>& dependencies, runtime::Pace pace) {
  runtime::Borrowed borrowed;
  Evaluator& state = evaluator();
  const std::scoped_lock guard(state.lock);
  runtime::pause_if_interrupted();
  runtime::Trace::before_evaluating(arrays);
  state.graph.take(arrays);
  for (Node* each : state.graph.dependencies()) dependencies.push_back(retain(each));
  std::vector<array> stages = plan::stages_of(state.graph);
  for (array& each : stages) {
    const array stage = std::move(each);
    state.graph.take(std::span(&stage, 1));
    state.run_graph(borrowed, pace);
  }
  if (!stages.empty()) state.graph.take(arrays);
  state.run_graph(borrowed, pace);
  ++evaluations;
  Fences fences;
  const auto await = [&](const array& each) {
    runtime::fill_if_deferred(*each.node());
    const Buffer& buffer = *each.node()->storage.buffer;
    if (buffer.written != nullptr && (fences.empty() || fences.back() != buffer.written))
      fences.push_back(buffer.written);
    fences.insert(fences.end(), buffer.checks.begin(), buffer.checks.end());
  };
  std::ranges::for_each(arrays, await);
  std::ranges::for_each(dependencies, await);
  return fences;
}

/// Returns what must be waited for before the arrays are known to be ready.
Fences start(std::span<const array> arrays, runtime::Pace pace) {
  std::vector<array> dependencies, all;
  while (true) {
    try {
      return try_to_start(arrays, dependencies, pace);
    } catch (const runtime::Paused&) {
      runtime::handle_interrupt();
    }
    // What is left of the graph may no longer name them.
    all = std::vector(arrays.begin(), arrays.end());
    std::ranges::move(std::exchange(dependencies, {}), std::back_inserter(all));
    arrays = all;
  }
}

}  // namespace

std::mutex& runtime::evaluation_lock() { return evaluator().lock; }
runtime::PlanCache& runtime::plan_cache() { return evaluator().plans; }
Counters& runtime::running_counts() { return evaluator().counts; }
uint64_t runtime::evaluation_count() { return evaluations; }
bool runtime::fusion_enabled() { return evaluator().fusion; }

void async_eval(std::span<const array> arrays) { start(arrays, runtime::Pace::Free); }

void eval(std::span<const array> arrays) {
  for (const auto& fence : start(arrays, runtime::Pace::NearGpu)) runtime::await(*fence);
}

void set_fusion(bool enabled) {
  const std::scoped_lock guard(evaluator().lock);
  evaluator().fusion = enabled;
  evaluator().plans.clear();
}

void set_cpu_target(std::string_view name) {
  const std::scoped_lock guard(evaluator().lock);
  cpu::set_target(name);
  evaluator().plans.clear();
}

Counters counters() {
  const std::scoped_lock guard(evaluator().lock);
  Counters counts = evaluator().counts;
  counts.plans_made = evaluator().plans.plans_made();
  counts.kernels_compiled = cuda::kernels_compiled();
  return counts;
}

}  // namespace wootz
