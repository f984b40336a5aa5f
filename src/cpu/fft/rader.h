#pragma once

#include "cpu/fft/lanes.h"

namespace wootz::cpu::fft {

/// Butterflies for a prime that is too large for its own. Rader's algorithm: in the order of the
/// powers of a generator, all points but the first are cyclically convolved with the roots.
class Rader {
 public:
  explicit Rader(int64_t prime);

  /// Roughly the cycles for one butterfly.
  static double cost(int64_t prime);
  int64_t spare_points() const { return 2 * length_; }
  void run(float* points, int64_t blocks, const Pass& pass, float* spare, Ahead& ahead) const;

 private:
  Moves moves_;
  /// Of the convolution: one less than the prime, or long enough to be padded with zeros.
  int64_t length_;
  LaneTransform transform_;
  /// The point that goes to each place of the convolution, and the place that has each later frequency.
  std::vector<int32_t> sources_, results_;
  std::vector<Complex> response_;
};

}  // namespace wootz::cpu::fft
