#include "cpu/fft/strips.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace wootz::cpu::fft {

StripTransform::StripTransform(int64_t n, bool inverse, bool real, float scale)
    : moves_(moves()),
      inverse_(inverse),
      real_(real),
      paired_(real && n % 2 == 0),
      length_(paired_ ? n / 2 : n),
      in_floats_(!real     ? 2 * n
                 : inverse ? 2 * (n / 2 + 1)
                           : n),
      // Untangling doubles a spectrum, and half of an odd one stands for both halves.
      scale_(paired_ && !inverse           ? scale / 2
             : real && !paired_ && inverse ? 2 * scale
                                           : scale),
      transform_(length_, inverse),
      spectrum_order_(transform_.order) {
  if (paired_) {
    twiddles_ = untangling_twiddles(n, inverse, length_ / 2 + 1);
    spectrum_order_.push_back(static_cast<int32_t>(length_));
  }
  for (int64_t k = 0; k < (real && !inverse ? n / 2 + 1 : length_); ++k) {
    float_order_.push_back(2 * spectrum_order_[k]);
    if (!real || paired_ || !inverse) float_order_.push_back(2 * spectrum_order_[k] + 1);
  }
  if (inverse) std::iota(spectrum_order_.begin(), spectrum_order_.end(), 0);
}

double StripTransform::cost(int64_t n, bool columns) {
  constexpr double kColumnMoves = 10, kRowMoves = 20, kCall = 100;
  return LaneTransform::cost(n) + (columns ? kColumnMoves : kRowMoves) * static_cast<double>(n) + kCall;
}

void StripTransform::rows(float* to, const float* from, int64_t count, float* points, Ahead& ahead) const {
  const int64_t lanes = moves_.lanes;
  const auto vector = [&](int64_t index) { return points + index * lanes; };
  const auto clear = [&](int64_t first, int64_t vectors) {
    std::memset(vector(first), 0, vectors * lanes * sizeof(float));
  };
  const bool widened = real_ && !paired_;
  if (widened) clear(0, 2 * length_);
  moves_.load_rows(points, widened && !inverse_ ? 2 : 1, {from, in_floats_, count, in_floats_});
  if (real_ && inverse_) clear(1, 1);
  if (widened && inverse_) std::for_each(points, vector(1), [](float& mean) { mean /= 2; });
  if (paired_ && inverse_) {
    clear(2 * length_ + 1, 1);
    moves_.untangle_points(points, spectrum_order_.data(), twiddles_.data(), length_);
  }
  transform_.run(points, spare(points), ahead);
  if (paired_ && !inverse_) {
    std::copy(points, vector(2), vector(2 * length_));
    moves_.untangle_points(points, spectrum_order_.data(), twiddles_.data(), length_);
  }
  const int64_t floats = std::ssize(float_order_);
  moves_.store_rows({to, floats, count, floats}, points, float_order_.data(), scale_);
}

void StripTransform::columns(Complex* to, const Complex* from, int64_t pitch, int64_t count, float* points,
                             bool past_cache) const {
  Ahead nothing;
  moves_.load_columns(points, {from, pitch, count, length_});
  transform_.run(points, spare(points), nothing);
  moves_.store_columns({to, pitch, count, length_}, points, transform_.order.data(), scale_, past_cache);
}

}  // namespace wootz::cpu::fft
