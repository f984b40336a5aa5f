#include "cpu/fft/rader.h"

#include <hwy/aligned_allocator.h>

#include <algorithm>

namespace wootz::cpu::fft {
namespace {

/// Roughly the cycles of a convolution.
double cost_of_length(int64_t length) {
  // For each point: to gather, multiply and scatter it.
  constexpr double kMoves = 16;
  return 2 * LaneTransform::cost(length, false) + kMoves * static_cast<double>(length);
}

int64_t best_length(int64_t prime) {
  Shape lengths = smooth_lengths(2 * prime - 3, 1);
  lengths.push_back(prime - 1);
  return std::ranges::min(lengths, {}, cost_of_length);
}

std::vector<int32_t> powers_of_a_generator(int64_t prime) {
  for (int64_t base = 2;; ++base) {
    std::vector<int32_t> powers{1};
    for (int64_t power = base; power != 1; power = power * base % prime)
      powers.push_back(static_cast<int32_t>(power));
    if (std::ssize(powers) == prime - 1) return powers;
  }
}

}  // namespace

double Rader::cost(int64_t prime) { return cost_of_length(best_length(prime)); }

Rader::Rader(int64_t prime)
    : moves_(moves()),
      length_(best_length(prime)),
      transform_(length_, false),
      sources_(powers_of_a_generator(prime)),
      results_(prime - 1),
      response_(length_) {
  // Frequency g^m is the sum over q of point g^q times root g^(q + m). Two forward transforms
  // reverse an order, so the convolution's place -m is found at their frequency m.
  const int64_t count = prime - 1, lanes = moves_.lanes;
  for (int64_t m = 0; m < count; ++m) results_[sources_[m] - 1] = transform_.order[m];

  const auto points = hwy::AllocateAligned<float>(length_ * 2 * lanes);
  std::fill_n(points.get(), length_ * 2 * lanes, 0);
  const Roots roots(prime, false);
  for (int64_t power = 0; power < std::min(length_, 2 * count - 1); ++power) {
    const Complex root = roots(sources_[power % count]);
    float* point = &points[(length_ - power) % length_ * 2 * lanes];
    point[0] = root.real(), point[lanes] = root.imag();
  }
  Ahead nothing;
  transform_.run(points.get(), nullptr, nothing);
  for (int64_t k = 0; k < length_; ++k) {
    const float* point = &points[int64_t{transform_.order[k]} * 2 * lanes];
    response_[k] = Complex(point[0], point[lanes]) / static_cast<float>(length_);
  }
}

void Rader::run(float* points, int64_t blocks, const Pass& pass, float* spare, Ahead& ahead) const {
  const int64_t floats = 2 * moves_.lanes, count = pass.radix - 1;
  float* product = spare + length_ * floats;
  for (int64_t index = 0; index < blocks * pass.span; ++index) {
    const int64_t place = index % pass.span;
    float* first = points + ((index - place) * pass.radix + place) * floats;
    moves_.pick(spare, 1, first, pass.span, sources_, nullptr);
    std::fill(spare + count * floats, product, 0);
    transform_.run(spare, nullptr, ahead);
    moves_.pick(product, 1, spare, 1, transform_.order, response_.data());
    // The first point is part of every frequency, and frequency zero is the sum of all.
    for (int64_t i = 0; i < floats; ++i) product[i] += first[i], first[i] += spare[i];
    transform_.run(product, nullptr, ahead);
    moves_.pick(first + pass.span * floats, pass.span, product, 1, results_, pass.twiddles + place * count);
  }
}

}  // namespace wootz::cpu::fft
