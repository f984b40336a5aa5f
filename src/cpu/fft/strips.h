#pragma once

#include "cpu/fft/lanes.h"

namespace wootz::cpu::fft {

/// Transforms as many lines of an array at once as a vector has lanes.
class StripTransform {
 public:
  StripTransform(int64_t n, bool inverse, bool real, float scale);

  /// Roughly the cycles for a strip of complex lines.
  static double cost(int64_t n, bool columns);

  /// Rows lie one after another. Complex ones may be transformed in place.
  void rows(float* to, const float* from, int64_t count, float* points, Ahead& ahead) const;
  void columns(Complex* to, const Complex* from, int64_t pitch, int64_t count, float* points,
               bool past_cache) const;

  int64_t point_bytes() const {
    return (length_ + 1 + transform_.spare_points) * moves_.lanes * int64_t{sizeof(Complex)};
  }

 private:
  float* spare(float* points) const { return points + (length_ + 1) * 2 * moves_.lanes; }

  Moves moves_;
  bool inverse_, real_;
  /// A real line of even length is transformed as half as many pairs.
  bool paired_;
  int64_t length_, in_floats_;
  float scale_;
  LaneTransform transform_;
  std::vector<Complex> twiddles_;
  /// Where the half spectrum of a real line is, and where each float of a result.
  std::vector<int32_t> spectrum_order_, float_order_;
};

}  // namespace wootz::cpu::fft
