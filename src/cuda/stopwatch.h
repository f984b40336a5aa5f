#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

struct CUevent_st;

namespace wootz::cuda {

/// Times work in the GPU's queue by the host's clock, without waiting for it.
class Stopwatch {
 public:
  using Time = std::chrono::steady_clock::time_point;
  struct Lap {
    Time start, end;
  };

  Stopwatch();
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch();

  /// Adds a lap for what `launches` queues, unless that throws.
  void time(const std::function<void()>& launches);
  /// Removes the oldest lap. Nothing if the GPU has not finished it, unless it is to `wait`.
  std::optional<Lap> take(bool wait);

 private:
  /// An event that is not in use. It stays among the spare ones.
  CUevent_st* spare(size_t index);
  /// Makes the oldest mark the last one that was read.
  Time advance();

  std::vector<CUevent_st*> spares_;
  /// The last one that was read, and then a start and an end for each lap.
  std::deque<CUevent_st*> marks_;
  Time last_read_;
};

}  // namespace wootz::cuda
