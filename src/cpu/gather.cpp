#include <hwy/cache_control.h>

#include "core/dtype.h"
#include "core/util.h"
#include "cpu/copy.h"
#include "cpu/indices.h"
#include "cpu/kernels.h"
#include "cpu/pages.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

/// Works in picks: the longest runs of the output, at its end, over which no index changes.
class Gather final : public CpuKernel {
 public:
  explicit Gather(const GatherKernel& kernel)
      : kernel_(kernel),
        picks_(kernel.shape),
        item_(static_cast<int64_t>(size_of(kernel.source.dtype))),
        copy_(tile_copy(item_)) {
    const bool runs = std::ranges::all_of(
        kernel.indices, [](const IndexOperand& each) { return each.indices.layout.strides.back() == 0; });
    if (runs) run_ = std::exchange(picks_.back(), 1);
    run_stride_ = kernel.source.layout.strides.back();
    SmallVector<Strides*> all{&kernel_.source.layout.strides};
    for (IndexOperand& each : kernel_.indices) all.push_back(&each.indices.layout.strides);
    collapse(picks_, all);
    for (Strides* each : all) each->resize(std::max<size_t>(picks_.size(), 1), 0);
    picks_.resize(std::max<size_t>(picks_.size(), 1), 1);
  }

  void run(const Arguments& arguments) const override {
    constexpr int64_t kBytesPerTask = 1 << 18;
    const int64_t count = element_count(picks_);
    const int64_t per_task = ceil_div(kBytesPerTask, std::max(run_ * item_, kCacheLine / 4));
    const bool past_cache = count * run_ * item_ >= kStreamFrom;
    parallel_for(ceil_div(count, per_task), [&](int64_t task) {
      const int64_t last = std::min(count, (task + 1) * per_task);
      for (int64_t first = task * per_task; first < last; first += kBatch) {
        int64_t offsets[kBatch];
        const int64_t batch = std::min(kBatch, last - first);
        locate(arguments, first, batch, offsets);
        move(arguments.buffers[kernel_.out] + first * run_ * item_, arguments.buffers[kernel_.source.buffer],
             offsets, batch, past_cache);
      }
      if (past_cache) hwy::FlushStream();
    });
  }

  std::string listing() const override {
    return fmt::format("  {} picks of {} elements\n", element_count(picks_), run_);
  }

 private:
  // Offsets are found this many at a time, so that the moves can look ahead.
  static constexpr int64_t kBatch = 256;

  /// The source offsets of `count` picks from `first` on.
  void locate(const Arguments& arguments, int64_t first, int64_t count, int64_t* offsets) const {
    for (int64_t length = 0; count > 0; first += length, offsets += length, count -= length) {
      length = std::min(count, picks_.back() - first % picks_.back());
      const Layout& source = kernel_.source.layout;
      const int64_t start = source.offset + offset_of(first, picks_, source.strides);
      const int64_t source_step = source.strides.back();
      for (int64_t i = 0; i < length; ++i) offsets[i] = start + i * source_step;
      for (const auto& [indices, size, stride] : kernel_.indices) {
        const char* data = arguments.buffers[indices.buffer];
        const int64_t at = indices.layout.offset + offset_of(first, picks_, indices.layout.strides);
        const int64_t step = indices.layout.strides.back();
        for (int64_t i = 0; i < length; ++i)
          offsets[i] += checked_index("take", integer_at(data, indices.dtype, at + i * step), size) * stride;
      }
    }
  }

  void move(char* out, const char* source, const int64_t* offsets, int64_t count, bool past_cache) const {
    if (run_ == 1) {
      return with_word_type(item_, [&]<class T>(T) {
        for (int64_t i = 0; i < count; ++i)
          reinterpret_cast<T*>(out)[i] = reinterpret_cast<const T*>(source)[offsets[i]];
      });
    }
    const int64_t bytes = run_ * item_;
    const int64_t ahead = ceil_div(2048, std::max(bytes, 2 * kCacheLine));
    for (int64_t i = 0; i < count; ++i, out += bytes) {
      const char* from = source + offsets[i] * item_;
      const char* later = source + offsets[std::min(i + ahead, count - 1)] * item_;
      if (run_stride_ == 1) {
        copy_bytes_(out, from, bytes, later, past_cache);
      } else {
        copy_(out, {0, 1}, from, {0, run_stride_}, 1, run_);
      }
    }
  }

  GatherKernel kernel_;
  Shape picks_;
  int64_t item_;
  TileCopy copy_;
  RunCopy copy_bytes_ = run_copy();
  int64_t run_ = 1;
  int64_t run_stride_ = 0;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const GatherKernel& kernel, bool /*named*/) {
  return std::make_unique<Gather>(kernel);
}

}  // namespace wootz::cpu
