#include "cuda/stopwatch.h"

#include "cuda/gpu.h"

namespace wootz::cuda {
namespace {

constexpr std::string_view kAction = "time a kernel";

}  // namespace

Stopwatch::Stopwatch() {
  // That stream is idle, so the GPU comes to the mark now.
  CUstream idle = Gpu::current().download_stream;
  check(driver().cuEventRecord(spare(0), idle), kAction);
  check(driver().cuEventSynchronize(spare(0)), kAction);
  last_read_ = std::chrono::steady_clock::now();
  marks_.push_back(spares_.back());
  spares_.pop_back();
}

Stopwatch::~Stopwatch() {
  if (lost_in_fork()) return;
  for (CUevent each : spares_) driver().cuEventDestroy(each);
  for (CUevent each : marks_) driver().cuEventDestroy(each);
}

CUevent Stopwatch::spare(size_t index) {
  while (spares_.size() <= index) {
    CUevent made = nullptr;
    check(driver().cuEventCreate(&made, CU_EVENT_DEFAULT), kAction);
    spares_.push_back(made);
  }
  return spares_[spares_.size() - 1 - index];
}

void Stopwatch::time(const std::function<void()>& launches) {
  CUstream queue = Gpu::current().queue;
  CUevent end = spare(1), start = spare(0);
  check(driver().cuEventRecord(start, queue), kAction);
  launches();
  check(driver().cuEventRecord(end, queue), kAction);
  marks_.insert(marks_.end(), {start, end});
  spares_.resize(spares_.size() - 2);
}

std::optional<Stopwatch::Lap> Stopwatch::take(bool wait) {
  if (!wait && driver().cuEventQuery(marks_[2]) == CUDA_ERROR_NOT_READY) return std::nullopt;
  Gpu::current();
  check(driver().cuEventSynchronize(marks_[2]), "finish its work");
  const Time start = advance();
  return Lap{start, advance()};
}

Stopwatch::Time Stopwatch::advance() {
  // From mark to mark, since a float's milliseconds from the first would soon be too coarse.
  float elapsed = 0;
  check(driver().cuEventElapsedTime(&elapsed, marks_[0], marks_[1]), kAction);
  spares_.push_back(marks_.front());
  marks_.pop_front();
  return last_read_ += std::chrono::round<Time::duration>(std::chrono::duration<double, std::milli>(elapsed));
}

}  // namespace wootz::cuda
