#pragma once

#include <complex>
#include <cstdint>
#include <span>

// Each lane of a vector holds a different transform. A point is a vector of real parts and then
// one of imaginary parts, and no butterfly ever moves anything between lanes.
namespace wootz::cpu::fft {

using Complex = std::complex<float>;

/// Memory that will be read next. Butterflies fetch it line by line, which hides its latency.
struct Ahead {
  const char* next = nullptr;
  const char* end = nullptr;
};

/// A step of decimation in frequency, in place, on blocks of `radix * span` points.
struct Pass {
  int64_t radix, span;
  /// `radix - 1` for each place in a span.
  const Complex* twiddles;
  /// The `radix` roots of unity.
  const Complex* roots;
};

using Butterflies = void (*)(float* points, int64_t blocks, const Pass& pass, Ahead& ahead);

/// The largest prime that has a butterfly of its own, whose work grows with its square.
inline constexpr int64_t kLargestRadix = 61;
/// For 2, 4, 8 or an odd prime.
Butterflies butterflies_for(int64_t radix, bool twiddled);

/// Some lines of an array, one for each lane. `pitch` is in elements.
template <class T>
struct Strip {
  T* data;
  int64_t pitch, lanes, length;
};

/// The ways in and out of points. `order` has the place of each point, or of each vector of a row.
struct Moves {
  int64_t lanes;
  /// Lanes are `pitch` apart. Float `i` of a row becomes vector `i * spacing`.
  void (*load_rows)(float* points, int64_t spacing, const Strip<const float>& from);
  void (*store_rows)(const Strip<float>& to, const float* points, const int32_t* order, float scale);
  /// Lanes are adjacent. With `past_cache`, the lines must be aligned.
  void (*load_columns)(float* points, const Strip<const Complex>& from);
  void (*store_columns)(const Strip<Complex>& to, const float* points, const int32_t* order, float scale,
                        bool past_cache);
  /// Multiplies point `k` by `common[k]` and by point `k` of `by_lane`, and exchanges `k` with the
  /// lanes: `to.lanes` points of each `lanes` values of `k` go to `to.data`, `to.pitch` after the last.
  void (*turn)(const Strip<float>& to, const float* points, const int32_t* order, const Complex* common,
               const float* by_lane);

  /// Point `i * to_step` becomes point `order[i] * from_step`, times `factors[i]` if there are any.
  void (*pick)(float* to, int64_t to_step, const float* from, int64_t from_step,
               std::span<const int32_t> order, const Complex* factors);

  /// Between a real signal's spectrum and that of its pairs of samples as `half` complex numbers,
  /// in either direction, times 2. Points are changed in place, from 0 to `half`.
  void (*untangle_points)(float* points, const int32_t* order, const Complex* twiddles, int64_t half);
  /// The same for frequencies `first` to `end`, which must span a vector and exclude 0 and `half`.
  void (*untangle_row)(Complex* to, const Complex* from, const Complex* twiddles, int64_t half, int64_t first,
                       int64_t end);
  void (*multiply_row)(Complex* to, const Complex* from, const Complex* factors, int64_t count);
};

Moves moves();

}  // namespace wootz::cpu::fft
