// Chooses between lanes across lines and lanes within a row, and shares the lines among the threads.

#include "kernel/families/fourier.h"

#include <fmt/format.h>
#include <hwy/cache_control.h>

#include "core/recently_used.h"
#include "core/util.h"
#include "cpu/copy.h"
#include "cpu/fft/rows.h"
#include "cpu/fft/strips.h"
#include "cpu/kernels.h"
#include "cpu/pages.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

using fft::Complex;

constexpr int64_t kItem = sizeof(Complex);
// Bytes that pay for a task, and a row that does not fit in one core's cache with its copies.
constexpr int64_t kSmallestTask = 32 << 10, kSharedRow = 256 << 10;

/// One of the two.
struct Tables {
  std::unique_ptr<fft::StripTransform> strips;
  std::unique_ptr<fft::RowTransform> row;
  int64_t bytes() const { return row ? row->table_bytes : 0; }
};

class Fourier final : public CpuKernel {
 public:
  Fourier(const family::Fourier& family, const CallKernel& call)
      : family_(family),
        lines_(family.lines(call)),
        from_(call.inputs[0]),
        to_(call.outputs[0]),
        rows_(lines_.outer * lines_.inner),
        in_bytes_(bytes_of(from_) / rows_),
        out_bytes_(bytes_of(to_) / rows_) {
    // For each element: to transpose it there and back.
    constexpr double kTransposes = 2;
    const int64_t n = lines_.length, length = family.real && n % 2 == 0 ? n / 2 : n;
    const auto times = [](int64_t count, double cost) { return static_cast<double>(count) * cost; };
    const double in_strips = times(ceil_div(rows_, lanes_), fft::StripTransform::cost(length, false));
    const double one_by_one = n < fft::kShortestRow ? in_strips : times(rows_, fft::row_cost(length));
    columns_ = lines_.inner > 1 &&
               times(lines_.outer * ceil_div(lines_.inner, lanes_), fft::StripTransform::cost(n, true)) <
                   std::min(in_strips, one_by_one) + times(rows_ * n, kTransposes);
    in_strips_ = columns_ || in_strips <= one_by_one;
    if (in_strips_) return;
    // Few rows cannot keep the threads busy, and long ones would each need much memory.
    share_rows_ =
        in_bytes_ > 4 * kSharedRow || (rows_ < int64_t{2} * thread_count() && in_bytes_ >= kSharedRow);
    if (share_rows_) row_memory_ = tables()->row->memory_bytes;
  }

  size_t workspace_bytes() const override {
    return row_memory_ + (lines_.inner > 1 && !columns_ ? rows_ * in_bytes_ : 0);
  }

  void run(const Arguments& arguments) const override {
    const auto start = [&](const Tensor& array) {
      return arguments.buffers[array.buffer] + array.layout.offset * size_of(array.dtype);
    };
    const std::shared_ptr<const Tables> held = tables();
    if (columns_) return run_columns(*held->strips, start(to_), start(from_));
    if (lines_.inner == 1) return run_rows(*held, start(to_), start(from_), arguments.workspace);
    char* rows = arguments.workspace + row_memory_;
    transpose(rows, start(from_), lines_.length, lines_.inner);
    run_rows(*held, rows, rows, arguments.workspace);
    transpose(start(to_), rows, lines_.inner, lines_.length);
  }

  std::string listing() const override {
    if (columns_) return "lanes across columns\n";
    return fmt::format("{}{}{}\n", lines_.inner > 1 ? "transposed, " : "",
                       in_strips_ ? "lanes across rows" : tables()->row->name,
                       share_rows_ ? ", each row shared" : "");
  }

 private:
  static int64_t bytes_of(const Tensor& array) {
    return element_count(array.shape) * static_cast<int64_t>(size_of(array.dtype));
  }

  /// They can be larger than the arrays, so they are kept here and not in every plan.
  std::shared_ptr<const Tables> tables() const {
    static auto* const kept = new RecentlyUsed<Tables>(64, 256 << 20);
    const int64_t n = lines_.length;
    Shape key = family::Fourier{family_.inverse, family_.real, 0, family_.scale}.key();
    for (const int64_t word : {n, int64_t{in_strips_}, fft::moves().lanes}) key.push_back(word);
    return kept->get(key, [&] {
      auto made = std::make_shared<Tables>();
      if (in_strips_) {
        made->strips = std::make_unique<fft::StripTransform>(n, family_.inverse, family_.real, family_.scale);
      } else {
        made->row = fft::row_transform(n, family_.inverse, family_.real, family_.scale);
      }
      return made;
    });
  }

  /// Calls `step(first, end)` on runs of the `count` pieces that the input is cut into.
  template <class Step>
  void share(int64_t count, const Step& step) const {
    const int64_t tasks = std::clamp<int64_t>(std::min(count, rows_ * in_bytes_ / kSmallestTask), 1,
                                              int64_t{16} * thread_count());
    parallel_for(tasks, [&](int64_t task) {
      step(task * count / tasks, (task + 1) * count / tasks);
      if (is_large()) hwy::FlushStream();
    });
  }

  bool is_large() const { return rows_ * out_bytes_ >= kStreamFrom; }

  void run_columns(const fft::StripTransform& transform, char* to, const char* from) const {
    const int64_t pitch = lines_.inner, strips = ceil_div(pitch, lanes_);
    share(lines_.outer * strips, [&](int64_t first, int64_t end) {
      auto* points = reinterpret_cast<float*>(scratch(transform.point_bytes()));
      for (int64_t i = first; i < end; ++i) {
        const int64_t column = i % strips * lanes_, at = i / strips * lines_.length * pitch + column;
        transform.columns(reinterpret_cast<Complex*>(to) + at, reinterpret_cast<const Complex*>(from) + at,
                          pitch, std::min(lanes_, pitch - column), points,
                          is_large() && pitch * kItem % kCacheLine == 0);
      }
    });
  }

  void run_rows(const Tables& tables, char* to, const char* from, char* workspace) const {
    const fft::RowTransform* one = tables.row.get();
    const bool past_cache = is_large() && to != from;
    const auto run_one = [&](char* result, int64_t row, const fft::Bench& bench) {
      one->run(reinterpret_cast<Complex*>(result), reinterpret_cast<const Complex*>(from + row * in_bytes_),
               bench);
    };
    fft::Ahead nothing;
    for (int64_t row = 0; share_rows_ && row < rows_; ++row)
      run_one(to + row * out_bytes_, row, {workspace, one->point_bytes, true, past_cache, nothing});
    if (share_rows_) return;

    // A result that cannot go around the cache as it is made waits in working memory.
    const bool staged = past_cache && (in_strips_ || !one->streams);
    const int64_t together = in_strips_ ? lanes_ : 1;
    ScratchPlan plan;
    plan.add(in_strips_ ? tables.strips->point_bytes() : one->point_bytes);
    const int64_t memory = plan.add(in_strips_ ? 0 : one->memory_bytes),
                  stage = plan.add(staged ? together * out_bytes_ : 0);
    share(ceil_div(rows_, together), [&](int64_t first, int64_t end) {
      char* own = scratch(plan.size());
      const int64_t last = std::min(end * together, rows_);
      for (int64_t row = first * together; row < last; row += together) {
        const int64_t count = std::min(together, last - row);
        char* result = staged ? own + stage : to + row * out_bytes_;
        fft::Ahead ahead{from + (row + count) * in_bytes_,
                         from + std::min(row + count + together, last) * in_bytes_};
        if (in_strips_) {
          tables.strips->rows(reinterpret_cast<float*>(result),
                              reinterpret_cast<const float*>(from + row * in_bytes_), count,
                              reinterpret_cast<float*>(own), ahead);
        } else {
          run_one(result, row, {own + memory, plan.size(), false, past_cache && !staged, ahead});
        }
        if (staged) stream_(to + row * out_bytes_, result, count * out_bytes_, result, true);
      }
    });
  }

  /// Of each of the outer matrices, which have `height` lines of `width` elements.
  void transpose(char* to, const char* from, int64_t height, int64_t width) const {
    constexpr int64_t kSide = 128;
    const int64_t down = ceil_div(height, kSide), across = ceil_div(width, kSide);
    const TileCopy copy = tile_copy(kItem);
    share(lines_.outer * down * across, [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) {
        const int64_t matrix = i / across / down * height * width, y = i / across % down * kSide,
                      x = i % across * kSide;
        copy(to + (matrix + x * height + y) * kItem, {height, 1}, from + (matrix + y * width + x) * kItem,
             {1, width}, std::min(kSide, width - x), std::min(kSide, height - y));
      }
    });
  }

  family::Fourier family_;
  family::Fourier::Lines lines_;
  Tensor from_, to_;
  /// The number of lines, and the size of one in each array.
  int64_t rows_, in_bytes_, out_bytes_;
  int64_t lanes_ = fft::moves().lanes;
  RunCopy stream_ = run_copy();
  bool columns_ = false, in_strips_ = false, share_rows_ = false;
  int64_t row_memory_ = 0;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const family::Fourier& family, const CallKernel& call) {
  return std::make_unique<Fourier>(family, call);
}

}  // namespace wootz::cpu
