#pragma once

#include <memory>
#include <vector>

#include "cpu/fft/kernels.h"
#include "wootz/shape.h"

namespace wootz::cpu::fft {

/// The powers of exp(-2 pi i / n), or of its conjugate, each rounded once from double precision.
class Roots {
 public:
  Roots(int64_t n, bool conjugate);
  std::complex<double> wide(int64_t power) const;
  Complex operator()(int64_t power) const { return Complex(wide(power)); }

 private:
  int64_t n_;
  /// A power is the product of one of each, so a long transform needs few sines.
  std::vector<std::complex<double>> fine_, coarse_;
};

/// What `Moves::untangle_*` need for the first `count` frequencies of a real signal of length `n`.
std::vector<Complex> untangling_twiddles(int64_t n, bool inverse, int64_t count);

/// A few multiples of `unit`, from `least` on, whose transforms are fast.
Shape smooth_lengths(int64_t least, int64_t unit);

class Rader;

/// A transform of `n` points in each lane. It works in place, which takes half the cache that an
/// ordering one would; since whole vectors are moved anyway, the order of its result costs nothing.
class LaneTransform {
 public:
  LaneTransform(int64_t n, bool inverse);
  ~LaneTransform();
  LaneTransform(const LaneTransform&) = delete;
  LaneTransform& operator=(const LaneTransform&) = delete;

  /// Roughly the cycles that `run` takes. Without `any_prime`, infinite if one has no butterfly.
  static double cost(int64_t n, bool any_prime = true);

  void run(float* points, float* spare, Ahead& ahead) const { run_from(0, points, spare, ahead); }

  /// The point that holds each frequency afterwards.
  std::vector<int32_t> order;
  int64_t spare_points = 0;

 private:
  struct Step {
    Pass pass;
    Butterflies butterflies;
    /// In their place, for a large prime.
    std::unique_ptr<Rader> rader;
  };

  void run_from(size_t first, float* points, float* spare, Ahead& ahead) const;

  int64_t point_floats_;
  std::vector<Complex> tables_;
  std::vector<Step> steps_;
};

}  // namespace wootz::cpu::fft
