#include "cpu/threads.h"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>
#include <vector>

#include "core/error.h"
#include "core/job.h"
#include "core/util.h"

namespace wootz::cpu {
namespace {

int64_t cores_of(pid_t process) {
  cpu_set_t affinity;
  return sched_getaffinity(process, sizeof affinity, &affinity) == 0 ? CPU_COUNT(&affinity)
                                                                     : std::thread::hardware_concurrency();
}

int allowed_cores() {
  constexpr int kMostThreads = 1024;
  if (const char* setting = std::getenv("WOOTZ_NUM_THREADS")) {
    const std::string_view text = setting;
    int count = 0;
    if (std::from_chars(text.begin(), text.end(), count).ptr != text.end() || count < 1 ||
        count > kMostThreads) {
      fail("WOOTZ_NUM_THREADS must be a number from 1 to {}, got '{}'", kMostThreads, text);
    }
    return count;
  }
  // The ranks on a host share what their launcher has, whether or not it has bound each to a part of that.
  const int64_t own = cores_of(0);
  int64_t shared = std::max(own, cores_of(getppid()));
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  if (quota > 0 && period > 0) shared = std::min(shared, ceil_div(quota, period));
  return static_cast<int>(std::clamp<int64_t>(shared / job().local_size, 1, own));
}

/// Spins while the next kernel is likely to be near, then sleeps until `word` is no longer `old`.
void await_change(const std::atomic<uint32_t>& word, uint32_t old) {
  // Longer than the gap between the kernels of a program, and than a wake-up takes.
  constexpr auto kSpin = std::chrono::microseconds(200);
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  while (std::chrono::steady_clock::now() < deadline) {
    for (int i = 0; i < 32; ++i) {
      if (word.load(std::memory_order_acquire) != old) return;
      hwy::Pause();
    }
    // With more threads than cores, this lets the one that has the work run.
    std::this_thread::yield();
  }
  word.wait(old, std::memory_order_acquire);
}

/// The caller works too and waits only for tasks that were claimed, never for a worker to wake.
/// Tasks are dealt out, so that work which comes again finds its data in the same core's cache.
class Pool {
 public:
  explicit Pool(int threads) : hands_(threads) {
    // Signals are for the program's own threads.
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (int i = 1; i < threads; ++i) {
      std::thread worker([this, i] { serve(i); });
      pthread_setname_np(worker.native_handle(), fmt::format("wootz-cpu-{}", i).c_str());
      worker.detach();
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  void run(int64_t count, void (*task)(const void*, int64_t), const void* context, Deal deal) {
    deal_ = deal;
    task_ = task;
    context_ = context;
    count_ = count;
    failed_ = false;
    unfinished_ = count;
    const uint32_t finished_before = jobs_finished_;
    for (int64_t hand = 0; hand < std::min(count, std::ssize(hands_)); ++hand)
      hands_[hand].unclaimed.store(dealt_to(hand), std::memory_order_release);
    ++jobs_started_;
    jobs_started_.notify_all();
    work(0);
    await_change(jobs_finished_, finished_before);
    if (failed_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  struct alignas(64) Hand {
    std::atomic<int64_t> unclaimed = 0;
  };

  [[noreturn]] void serve(int own) {
    for (;;) {
      const uint32_t seen = jobs_started_;
      work(own);
      await_change(jobs_started_, seen);
    }
  }

  int64_t dealt_to(int64_t hand) const { return ceil_div(count_ - hand, std::ssize(hands_)); }

  int64_t index_of(int64_t hand, int64_t place) const {
    const int64_t hands = std::ssize(hands_);
    return deal_ == Deal::InTurn ? hand + place * hands
                                 : hand * (count_ / hands) + std::min(hand, count_ % hands) + place;
  }

  void work(int own) {
    const int64_t hands = std::ssize(hands_);
    int64_t done = 0;
    for (int64_t turn = 0; turn < hands; ++turn) {
      const int64_t hand = (own + turn) % hands;
      std::atomic<int64_t>& unclaimed = hands_[hand].unclaimed;
      // A job's fields are read only after a claim, which keeps that job from finishing.
      for (int64_t left = unclaimed; left > 0; left = unclaimed) {
        if (!unclaimed.compare_exchange_weak(left, left - 1)) continue;
        try {
          if (!failed_) task_(context_, index_of(hand, dealt_to(hand) - left));
        } catch (...) {
          if (!failed_.exchange(true)) error_ = std::current_exception();
        }
        ++done;
      }
    }
    if (done > 0 && unfinished_.fetch_sub(done) == done) {
      ++jobs_finished_;
      jobs_finished_.notify_one();
    }
  }

  std::vector<Hand> hands_;
  void (*task_)(const void*, int64_t) = nullptr;
  const void* context_ = nullptr;
  int64_t count_ = 0;
  Deal deal_ = Deal::InTurn;
  std::exception_ptr error_;
  std::atomic<bool> failed_ = false;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::atomic<uint32_t> jobs_started_ = 0;
  alignas(64) std::atomic<uint32_t> jobs_finished_ = 0;
};

// Never destroyed, since its threads never end. A forked child has none of them, and starts anew.
Pool* pool = nullptr;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { pool = nullptr; });

}  // namespace

int thread_count() {
  static const int count = allowed_cores();
  return count;
}

void run_on_pool(int64_t count, void (*task)(const void*, int64_t), const void* context, Deal deal) {
  if (count == 0) return;
  if (pool == nullptr) pool = new Pool(thread_count());
  pool->run(count, task, context, deal);
}

}  // namespace wootz::cpu
