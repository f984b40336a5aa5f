// A row is sorted by VQSort. For several threads, or for a selection, it is first dealt into
// buckets at splitters from a sample; a selection then sorts just the bucket that it needs.

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "core/util.h"
#include "cpu/kernels.h"
#include "cpu/pages.h"
#include "cpu/sort/counting.h"
#include "cpu/sort/keys.h"
#include "cpu/tensors.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

// Keys are made and dealt this many at a time, in L1.
constexpr int64_t kBlock = 1024;
constexpr int64_t kElementsPerTask = 1 << 13;
// Shorter rows are sorted faster than they are dealt, and shared.
constexpr int64_t kShortestSelection = 512, kShortestShared = 1 << 14;
// Dealing takes time in proportion to the buckets.
constexpr int64_t kMostBuckets = 32;
constexpr int64_t kLargestSample = 8192;

class Sort final : public CpuKernel {
 public:
  Sort(const family::Sort& family, const CallKernel& call)
      : in_(call.inputs[0]),
        out_(call.outputs[0]),
        format_(in_.dtype),
        item_(static_cast<int64_t>(size_of(in_.dtype))),
        result_item_(static_cast<int64_t>(size_of(out_.dtype))),
        code_(key_code(item_, family.positions)),
        rows_(in_.shape[0]),
        length_(in_.shape[1]),
        kth_(length_ >= kShortestSelection ? family.kth : std::nullopt),
        shared_(rows_ % thread_count() != 0 && rows_ < int64_t{2} * thread_count() &&
                length_ >= (kth_ ? 8 : 1) * kShortestShared),
        buckets_(kth_      ? 3
                 : shared_ ? std::min<int64_t>(thread_count(), kMostBuckets)
                           : 1),
        sample_(buckets_ > 1 ? std::clamp<int64_t>(length_ / 64, 32, kLargestSample) : 0),
        pieces_(shared_ ? std::min<int64_t>(int64_t{4} * thread_count(), length_ / kElementsPerTask) : 1) {}

  size_t workspace_bytes() const override { return shared_ ? working_bytes() : 0; }

  void run(const Arguments& arguments) const override {
    const char* in = address_of(in_, arguments);
    char* out = address_of(out_, arguments);
    const auto each_row = [&](int64_t first, int64_t last, char* working) {
      for (int64_t row = first; row < last; ++row)
        sort_row(in + row * in_.layout.strides[0] * item_, out + row * length_ * result_item_, working);
    };
    if (shared_) return each_row(0, rows_, arguments.workspace);
    const int64_t per_task = ceil_div(kElementsPerTask, length_);
    parallel_for(ceil_div(rows_, per_task), [&](int64_t task) {
      each_row(task * per_task, std::min(rows_, (task + 1) * per_task), scratch(working_bytes()));
    });
  }

  std::string listing() const override {
    return fmt::format("  keys of {} bytes in {} buckets, {}\n", code_.key_bytes, buckets_,
                       shared_ ? "each row on all threads" : "each row on one thread");
  }

 private:
  /// A row that fits in L1 is sorted in scratch, so that its output is only written.
  bool in_place() const { return code_.key_bytes == result_item_ && length_ > 4 * kBlock; }
  /// The sample, and then the row's keys.
  int64_t working_bytes() const {
    return (sample_ + (in_place() ? 0 : length_)) * code_.key_bytes + kCacheLine;
  }

  template <class Task>
  void each(int64_t count, const Task& task) const {
    if (shared_) return parallel_for(count, task);
    for (int64_t i = 0; i < count; ++i) task(i);
  }

  void sort_row(const char* in, char* out, char* working) const {
    char* keys = in_place() ? out : working + sample_ * code_.key_bytes;
    if (buckets_ == 1) {
      code_.encode(in, keys, length_, 0, format_);
      code_.sort(keys, length_);
      return code_.decode(keys, out, length_, result_item_, format_);
    }
    choose_splitters(in, working);
    const std::vector<int64_t> ends = deal(in, working, keys);
    each(buckets_, [&](int64_t bucket) {
      const int64_t* last = &ends[(pieces_ - 1) * buckets_ + bucket];
      const int64_t first = bucket == 0 ? 0 : last[-1];
      if (!kth_ || (first <= *kth_ && *kth_ < *last))
        code_.sort(keys + first * code_.key_bytes, *last - first);
      code_.decode(keys + first * code_.key_bytes, out + first * result_item_, *last - first, result_item_,
                   format_);
    });
  }

  /// Leaves them at the start of `sample`.
  void choose_splitters(const char* in, char* sample) const {
    const int64_t spacing = length_ / sample_;
    for (int64_t i = 0; i < sample_; ++i) {
      // An uneven step, or a periodic row would give a sample of equal keys.
      const int64_t at = i * spacing + i * i * 7919 % spacing;
      code_.encode(in + at * item_, sample + i * code_.key_bytes, 1, at, format_);
    }
    code_.sort(sample, sample_);
    int64_t splitters[kMostBuckets];
    for (int64_t b = 1; b < buckets_; ++b) splitters[b - 1] = sample_ * b / buckets_;
    if (kth_) {
      // Three standard deviations of the sample's rank on each side.
      const double share = static_cast<double>(*kth_) / static_cast<double>(length_);
      const double centre = share * static_cast<double>(sample_);
      const double margin = 3 * std::sqrt(centre * (1 - share)) + 1;
      splitters[0] = std::clamp<int64_t>(std::llround(centre - margin), 0, sample_ - 2);
      splitters[1] = std::clamp<int64_t>(std::llround(centre + margin), splitters[0] + 1, sample_ - 1);
    }
    for (int64_t b = 0; b + 1 < buckets_; ++b)
      std::memmove(sample + b * code_.key_bytes, sample + splitters[b] * code_.key_bytes, code_.key_bytes);
  }

  /// Keeps the order within each bucket. Returns where each piece's part of each bucket ends.
  std::vector<int64_t> deal(const char* in, const char* splitters, char* keys) const {
    std::vector<int64_t> ends(pieces_ * buckets_, 0);
    const auto pass = [&](char* to) {
      each(pieces_, [&](int64_t piece) {
        alignas(kCacheLine) char block[kBlock * 16];
        int64_t own[kMostBuckets];
        std::copy_n(&ends[piece * buckets_], buckets_, own);
        const int64_t last = length_ * (piece + 1) / pieces_;
        for (int64_t at = length_ * piece / pieces_; at < last; at += kBlock) {
          const int64_t count = std::min(kBlock, last - at);
          code_.encode(in + at * item_, block, count, at, format_);
          code_.distribute(block, count, splitters, buckets_, own, to);
        }
        std::copy_n(own, buckets_, &ends[piece * buckets_]);
      });
    };
    pass(nullptr);
    int64_t start = 0;
    for (int64_t bucket = 0; bucket < buckets_; ++bucket) {
      for (int64_t piece = 0; piece < pieces_; ++piece)
        start += std::exchange(ends[piece * buckets_ + bucket], start);
    }
    pass(keys);
    return ends;
  }

  Tensor in_, out_;
  family::KeyFormat format_;
  int64_t item_, result_item_;
  KeyCode code_;
  int64_t rows_, length_;
  std::optional<int64_t> kth_;
  /// There are too few rows to share evenly, so all threads work on each.
  bool shared_;
  int64_t buckets_, sample_, pieces_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const family::Sort& family, const CallKernel& call) {
  if (std::unique_ptr<CpuKernel> counting = counting_sort(family, call)) return counting;
  return std::make_unique<Sort>(family, call);
}

}  // namespace wootz::cpu
