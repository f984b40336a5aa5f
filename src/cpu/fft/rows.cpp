#include "cpu/fft/rows.h"

#include <fmt/format.h>
#include <hwy/aligned_allocator.h>
#include <hwy/cache_control.h>

#include <cstring>
#include <limits>

#include "core/util.h"
#include "cpu/copy.h"
#include "cpu/fft/lanes.h"
#include "cpu/pages.h"
#include "cpu/threads.h"

namespace wootz::cpu::fft {
namespace {

constexpr int64_t kItem = sizeof(Complex);
// Elements that pay for a task.
constexpr int64_t kSmallestTask = 8192;

/// Calls `step(first, end)` on runs of at least `least` that make up `count`.
template <class Step>
void each_run(const Bench& bench, int64_t count, int64_t least, const Step& step) {
  const int64_t tasks =
      bench.parallel ? std::clamp<int64_t>(count / least, 1, int64_t{8} * thread_count()) : 1;
  parallel_for(tasks, [&](int64_t task) { step(task * count / tasks, (task + 1) * count / tasks); });
}

/// A row as a matrix, and roughly the cycles of its transform.
struct Folding {
  int64_t height, width;
  double cost = std::numeric_limits<double>::infinity();
};

Folding best_folding(int64_t n) {
  // For each point: to load and turn it, and to store it.
  constexpr double kFirstMoves = 18, kLastMoves = 5, kCall = 60;
  const int64_t lanes = moves().lanes;
  const auto transforms = [&](int64_t length, int64_t count, double moves) {
    return static_cast<double>(ceil_div(count, lanes)) *
           (LaneTransform::cost(length) + moves * static_cast<double>(round_up(length, lanes)) + kCall);
  };
  Folding best{};
  for (int64_t side = 1; side * side <= n; ++side) {
    if (n % side != 0) continue;
    for (const int64_t height : {side, n / side}) {
      const double cost =
          transforms(height, n / height, kFirstMoves) + transforms(n / height, height, kLastMoves);
      if (cost <= best.cost) best = {height, n / height, cost};
    }
  }
  return best;
}

/// The best length for a cyclic convolution that holds a linear one of two rows of `n`.
Folding best_padding(int64_t n) {
  // For each vector: to make three products.
  constexpr double kProducts = 12;
  const int64_t lanes = moves().lanes;
  Folding best{};
  for (const int64_t length : smooth_lengths(2 * n - 1, lanes)) {
    Folding folding = best_folding(length);
    folding.cost = 2 * folding.cost + kProducts * static_cast<double>(ceil_div(length, lanes));
    if (folding.cost < best.cost) best = folding;
  }
  return best;
}

/// Bailey's four steps: transforms down the columns, twiddles, a transpose, and the columns again.
class Folded final : public RowTransform {
 public:
  Folded(Folding folding, bool inverse, float scale)
      : moves_(moves()),
        height_(folding.height),
        width_(folding.width),
        scale_(scale),
        down_(height_, inverse),
        across_(width_, inverse),
        // The odd point keeps the strips out of each other's cache sets.
        strip_floats_((width_ | 1) * 2 * moves_.lanes),
        by_lane_(hwy::AllocateAligned<float>(height_ * 2 * moves_.lanes)) {
    const int64_t lanes = moves_.lanes;
    const Roots roots(height_ * width_, inverse);
    for (int64_t column = 0; column < width_; column += lanes) {
      for (int64_t k = 0; k < height_; ++k) common_.push_back(roots(column * k));
    }
    float* point = by_lane_.get();
    for (int64_t k = 0; k < height_; ++k, point += 2 * lanes) {
      for (int64_t lane = 0; lane < lanes; ++lane)
        point[lane] = roots(lane * k).real(), point[lanes + lane] = roots(lane * k).imag();
    }
    name = fmt::format("{} by {}", height_, width_);
    point_bytes = std::max(height_ + down_.spare_points, across_.spare_points) * lanes * kItem;
    memory_bytes = ceil_div(height_, lanes) * strip_floats_ * int64_t{sizeof(float)};
    table_bytes = point_bytes + std::ssize(common_) * kItem;
    streams = height_ * kItem % kCacheLine == 0;
  }

  void run(Complex* to, const Complex* from, const Bench& bench) const override {
    const int64_t lanes = moves_.lanes;
    auto* turned = reinterpret_cast<float*>(bench.memory);
    each_strip(bench, width_, height_, [&](int64_t strip, int64_t count, Ahead& ahead) {
      auto* points = reinterpret_cast<float*>(scratch(bench.scratch_bytes));
      moves_.load_columns(points, {from + strip * lanes, width_, count, height_});
      down_.run(points, points + height_ * 2 * lanes, ahead);
      moves_.turn({turned + strip * lanes * 2 * lanes, strip_floats_, count, height_}, points,
                  down_.order.data(), &common_[strip * height_], by_lane_.get());
    });
    each_strip(bench, height_, width_, [&](int64_t strip, int64_t count, Ahead& ahead) {
      float* points = turned + strip * strip_floats_;
      across_.run(points, reinterpret_cast<float*>(scratch(bench.scratch_bytes)), ahead);
      moves_.store_columns({to + strip * lanes, height_, count, width_}, points, across_.order.data(), scale_,
                           streams && bench.past_cache);
      if (bench.parallel) hwy::FlushStream();
    });
  }

 private:
  template <class Step>
  void each_strip(const Bench& bench, int64_t columns, int64_t length, const Step& step) const {
    const int64_t lanes = moves_.lanes;
    each_run(bench, ceil_div(columns, lanes), ceil_div(kSmallestTask, length * lanes),
             [&](int64_t first, int64_t end) {
               Ahead nothing;
               for (int64_t strip = first; strip < end; ++strip)
                 step(strip, std::min(lanes, columns - strip * lanes),
                      bench.parallel ? nothing : bench.ahead);
             });
  }

  Moves moves_;
  int64_t height_, width_;
  float scale_;
  LaneTransform down_, across_;
  int64_t strip_floats_;
  /// A twiddle is the product of one that is common to a strip and one for its lane.
  std::vector<Complex> common_;
  hwy::AlignedFreeUniquePtr<float[]> by_lane_;
};

/// A transform that keeps one row of its own, in front of the memory of those that it calls.
class Outer : public RowTransform {
 protected:
  void wrap(const RowTransform& inner, std::string_view method, int64_t row_length, int64_t table_length) {
    row_bytes_ = round_up(row_length * kItem, kCacheLine);
    name = fmt::format("{} on {}", method, inner.name);
    memory_bytes = row_bytes_ + inner.memory_bytes;
    point_bytes = inner.point_bytes;
    table_bytes = inner.table_bytes + table_length * kItem;
  }
  static Complex* own_row(const Bench& bench) { return reinterpret_cast<Complex*>(bench.memory); }
  Bench inner_bench(const Bench& bench) const {
    return {bench.memory + row_bytes_, bench.scratch_bytes, bench.parallel, false, bench.ahead};
  }

  Moves moves_ = moves();
  int64_t row_bytes_ = 0;
};

/// Bluestein's algorithm: any length as a convolution with a chirp.
class Chirped final : public Outer {
 public:
  Chirped(int64_t n, Folding padded, bool inverse, float scale)
      : forward_(padded, false, 1),
        backward_(padded, true, scale),
        chirp_(n),
        response_(padded.height * padded.width) {
    const int64_t length = std::ssize(response_);
    wrap(forward_, "Bluestein", length, n + length);
    const Roots roots(2 * n, inverse);
    for (int64_t j = 0, square = 0; j < n; square = (square + 2 * j + 1) % (2 * n), ++j) {
      chirp_[j] = roots(square);
      response_[j] = response_[(length - j) % length] =
          Complex(std::conj(roots.wide(square)) / static_cast<double>(length));
    }
    const int64_t bytes = point_bytes + forward_.memory_bytes;
    Ahead nothing;
    forward_.run(response_.data(), response_.data(),
                 {scratch(bytes) + point_bytes, bytes, false, false, nothing});
  }

  void run(Complex* to, const Complex* from, const Bench& bench) const override {
    Complex* row = own_row(bench);
    const auto multiply = [&](Complex* result, const Complex* values, const std::vector<Complex>& factors) {
      each_run(bench, std::ssize(factors), kSmallestTask, [&](int64_t first, int64_t end) {
        moves_.multiply_row(result + first, values + first, &factors[first], end - first);
      });
    };
    multiply(row, from, chirp_);
    each_run(bench, std::ssize(response_) - std::ssize(chirp_), kSmallestTask,
             [&](int64_t first, int64_t end) {
               std::memset(static_cast<void*>(row + chirp_.size() + first), 0, (end - first) * kItem);
             });
    forward_.run(row, row, inner_bench(bench));
    multiply(row, row, response_);
    backward_.run(row, row, inner_bench(bench));
    multiply(to, row, chirp_);
  }

 private:
  Folded forward_, backward_;
  std::vector<Complex> chirp_, response_;
};

/// A real row of even length, as a complex one of half of it.
class Paired final : public Outer {
 public:
  Paired(int64_t n, bool inverse, float scale)
      : half_(n / 2),
        inverse_(inverse),
        inner_(row_transform(half_, inverse, false, inverse ? scale : scale / 2)),
        twiddles_(untangling_twiddles(n, inverse, half_)) {
    wrap(*inner_, "pairs", half_, half_);
  }

  void run(Complex* to, const Complex* from, const Bench& bench) const override {
    Complex* row = own_row(bench);
    const auto untangle = [&](Complex* result, const Complex* values) {
      each_run(bench, half_ - 1, kSmallestTask, [&](int64_t first, int64_t end) {
        moves_.untangle_row(result, values, twiddles_.data(), half_, first + 1, end + 1);
      });
    };
    if (inverse_) {
      row[0] = {from[0].real() + from[half_].real(), from[0].real() - from[half_].real()};
      untangle(row, from);
      inner_->run(to, row, inner_bench(bench));
    } else {
      inner_->run(row, from, inner_bench(bench));
      to[0] = 2 * (row[0].real() + row[0].imag());
      to[half_] = 2 * (row[0].real() - row[0].imag());
      untangle(to, row);
    }
  }

 private:
  int64_t half_;
  bool inverse_;
  std::unique_ptr<RowTransform> inner_;
  std::vector<Complex> twiddles_;
};

/// A real row of odd length, as a complex one. Twice the positive frequencies stand for all of them.
class Widened final : public Outer {
 public:
  Widened(int64_t n, bool inverse, float scale)
      : n_(n), inverse_(inverse), inner_(row_transform(n, inverse, false, inverse ? 2 * scale : scale)) {
    wrap(*inner_, "complex", n, 0);
  }

  void run(Complex* to, const Complex* from, const Bench& bench) const override {
    Complex* row = own_row(bench);
    const int64_t kept = n_ / 2 + 1;
    if (inverse_) {
      std::memcpy(row, from, kept * kItem);
      std::memset(static_cast<void*>(row + kept), 0, (n_ - kept) * kItem);
      row[0] = from[0].real() / 2;
      inner_->run(row, row, inner_bench(bench));
      copy_(to, {0, 1}, row, {0, 2}, 1, n_);
    } else {
      std::copy_n(reinterpret_cast<const float*>(from), n_, row);
      inner_->run(row, row, inner_bench(bench));
      row[0].imag(0);
      std::memcpy(to, row, kept * kItem);
    }
  }

 private:
  int64_t n_;
  bool inverse_;
  std::unique_ptr<RowTransform> inner_;
  TileCopy copy_ = tile_copy(sizeof(float));
};

}  // namespace

double row_cost(int64_t n) { return std::min(best_folding(n).cost, best_padding(n).cost); }

std::unique_ptr<RowTransform> row_transform(int64_t n, bool inverse, bool real, float scale) {
  if (real && n % 2 == 0) return std::make_unique<Paired>(n, inverse, scale);
  if (real) return std::make_unique<Widened>(n, inverse, scale);
  const Folding folding = best_folding(n), padded = best_padding(n);
  if (padded.cost < folding.cost) return std::make_unique<Chirped>(n, padded, inverse, scale);
  return std::make_unique<Folded>(folding, inverse, scale);
}

}  // namespace wootz::cpu::fft
