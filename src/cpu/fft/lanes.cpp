#include "cpu/fft/lanes.h"

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "cpu/fft/rader.h"

namespace wootz::cpu::fft {
namespace {

constexpr int64_t kFineRoots = 1024;
// Typical sizes, less what else a transform keeps there.
constexpr int64_t kL1Bytes = 32 << 10, kL2Bytes = 512 << 10;

/// Exact at the quarter turns.
std::complex<double> root_of_unity(int64_t power, int64_t n, bool conjugate) {
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * power % n) / static_cast<double>(n);
  std::complex<double> root(std::cos(angle), -std::sin(angle));
  for (int64_t quarter = 4 * power / n; quarter > 0; --quarter) root = {root.imag(), -root.real()};
  return conjugate ? std::conj(root) : root;
}

/// In the order of their passes.
Shape radices_of(int64_t n) {
  Shape radices;
  int twos = std::countr_zero(static_cast<uint64_t>(n));
  n >>= twos;
  while (twos > 0) {
    // Two passes of 4 are faster than one of 8 and one of 2.
    const int taken = twos == 4 ? 2 : std::min(twos, 3);
    radices.push_back(int64_t{1} << taken);
    twos -= taken;
  }
  for (int64_t prime = 3; prime * prime <= n; prime += 2) {
    for (; n % prime == 0; n /= prime) radices.push_back(prime);
  }
  if (n > 1) radices.push_back(n);
  return radices;
}

}  // namespace

Roots::Roots(int64_t n, bool conjugate) : n_(n) {
  for (int64_t power = 0; power < std::min(n, kFineRoots); ++power)
    fine_.push_back(root_of_unity(power, n, conjugate));
  for (int64_t power = 0; power < n; power += kFineRoots)
    coarse_.push_back(root_of_unity(power, n, conjugate));
}

std::complex<double> Roots::wide(int64_t power) const {
  power %= n_;
  return fine_[power % kFineRoots] * coarse_[power / kFineRoots];
}

std::vector<Complex> untangling_twiddles(int64_t n, bool inverse, int64_t count) {
  const Roots roots(n, inverse);
  std::vector<Complex> twiddles(count);
  for (int64_t k = 0; k < count; ++k) twiddles[k] = roots(k) * Complex(0, inverse ? 1 : -1);
  return twiddles;
}

Shape smooth_lengths(int64_t least, int64_t unit) {
  Shape lengths{1, 3, 5, 7, 9, 15, 21, 25, 27, 35, 45};
  for (int64_t& length : lengths) {
    length *= unit;
    while (length < least) length *= 2;
  }
  return lengths;
}

double LaneTransform::cost(int64_t n, bool any_prime) {
  // Beyond this, a prime's convolution would be far out of any cache.
  constexpr int64_t kLargestPrime = 1 << 13;
  // Points that do not fit a cache make a few trips to the next.
  const int64_t bytes = n * moves().lanes * int64_t{sizeof(Complex)};
  double cycles = (bytes > kL1Bytes ? 10 : 0) + (bytes > kL2Bytes ? 20 : 0);
  for (const int64_t radix : radices_of(n)) {
    if (radix > (any_prime ? kLargestPrime : kLargestRadix)) return std::numeric_limits<double>::infinity();
    const int64_t own = radix > 8 ? radix + 8 : 4 + radix / 3 + radix % 2;
    cycles +=
        radix > kLargestRadix ? Rader::cost(radix) / static_cast<double>(radix) : static_cast<double>(own);
  }
  return static_cast<double>(n) * cycles;
}

LaneTransform::~LaneTransform() = default;

LaneTransform::LaneTransform(int64_t n, bool inverse) : order(n), point_floats_(2 * moves().lanes) {
  const Shape radices = radices_of(n);
  const Roots roots(n, false);
  // The passes point into the tables, which must not move.
  tables_.reserve(2 * n);
  int64_t span = n;
  for (const int64_t radix : radices) {
    const int64_t step = n / span;
    span /= radix;
    const Complex* start = tables_.data() + tables_.size();
    steps_.push_back({{radix, span, start + radix, start}, butterflies_for(radix, span > 1)});
    if (radix > kLargestRadix) {
      steps_.back().rader = std::make_unique<Rader>(radix);
      spare_points = std::max(spare_points, steps_.back().rader->spare_points());
    }
    for (int64_t i = 0; i < radix; ++i) tables_.push_back(roots(n / radix * i));
    for (int64_t place = 0; place < span; ++place) {
      for (int64_t i = 1; i < radix; ++i) tables_.push_back(roots(step * place * i));
    }
  }
  // An inverse transform is the forward one at the negated frequency.
  for (int64_t k = 0; k < n; ++k) {
    int64_t digits = inverse ? (n - k) % n : k;
    for (const auto& [pass, butterflies, rader] : steps_) {
      order[k] += static_cast<int32_t>(digits % pass.radix * pass.span);
      digits /= pass.radix;
    }
  }
}

void LaneTransform::run_from(size_t first, float* points, float* spare, Ahead& ahead) const {
  int64_t blocks = 1;
  for (size_t i = first; i < steps_.size(); ++i) {
    const auto& [pass, butterflies, rader] = steps_[i];
    rader ? rader->run(points, blocks, pass, spare, ahead) : butterflies(points, blocks, pass, ahead);
    blocks *= pass.radix;
    // Blocks that do not fit in L1 together are finished one by one.
    const int64_t floats = pass.span * point_floats_;
    if (pass.span > 1 && blocks * floats * int64_t{sizeof(float)} > kL1Bytes) {
      for (int64_t block = 0; block < blocks; ++block) run_from(i + 1, points + block * floats, spare, ahead);
      return;
    }
  }
}

}  // namespace wootz::cpu::fft
