#include <numbers>

#include "cpu/pages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/fft/butterflies.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/fft/point-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::fft::HWY_NAMESPACE {
namespace {

/// a - ib and a + ib.
HWY_INLINE void quarter_turns(Point a, Point b, Point& behind, Point& before) {
  behind = {a.re + b.im, a.im - b.re};
  before = {a.re - b.im, a.im + b.re};
}

HWY_INLINE Point add_multiple(Point sum, Point value, Vector factor) {
  return {hn::MulAdd(value.re, factor, sum.re), hn::MulAdd(value.im, factor, sum.im)};
}

HWY_INLINE void butterfly(Point (&x)[2], const Complex* /*roots*/) {
  const Point sum = plus(x[0], x[1]);
  x[1] = minus(x[0], x[1]);
  x[0] = sum;
}

HWY_INLINE void butterfly(Point (&x)[4], const Complex* /*roots*/) {
  const Point even = plus(x[0], x[2]), odd = plus(x[1], x[3]);
  quarter_turns(minus(x[0], x[2]), minus(x[1], x[3]), x[1], x[3]);
  x[0] = plus(even, odd);
  x[2] = minus(even, odd);
}

HWY_INLINE void butterfly(Point (&x)[8], const Complex* roots) {
  Point even[] = {x[0], x[2], x[4], x[6]}, odd[] = {x[1], x[3], x[5], x[7]};
  butterfly(even, roots);
  butterfly(odd, roots);
  const Vector root = hn::Set(kFloats, std::numbers::sqrt2_v<float> / 2), negated = hn::Neg(root);
  const Point first{odd[1].re + odd[1].im, odd[1].im - odd[1].re};
  const Point third{odd[3].re - odd[3].im, odd[3].im + odd[3].re};
  x[0] = plus(even[0], odd[0]), x[4] = minus(even[0], odd[0]);
  x[1] = add_multiple(even[1], first, root), x[5] = add_multiple(even[1], first, negated);
  quarter_turns(even[2], odd[2], x[2], x[6]);
  x[3] = add_multiple(even[3], third, negated), x[7] = add_multiple(even[3], third, root);
}

// For an odd radix, the sums of opposite points meet only cosines, and their differences only sines.

template <int kRadix>
  requires(kRadix % 2 == 1)
HWY_INLINE void butterfly(Point (&x)[kRadix], const Complex* roots) {
  constexpr int kHalf = kRadix / 2;
  const Point first = x[0];
  Point sums[kHalf], differences[kHalf];
  HWY_UNROLL(6)
  for (int j = 1; j <= kHalf; ++j) {
    sums[j - 1] = plus(x[j], x[kRadix - j]);
    differences[j - 1] = minus(x[j], x[kRadix - j]);
    x[0] = plus(x[0], sums[j - 1]);
  }
  HWY_UNROLL(6)
  for (int k = 1; k <= kHalf; ++k) {
    Point cosines = first, sines{};
    HWY_UNROLL(6)
    for (int j = 1; j <= kHalf; ++j) {
      const Point root = in_every_lane(roots[j * k % kRadix]);
      cosines = add_multiple(cosines, sums[j - 1], root.re);
      sines = j == 1 ? Point{differences[0].re * root.im, differences[0].im * root.im}
                     : add_multiple(sines, differences[j - 1], root.im);
    }
    quarter_turns(cosines, sines, x[kRadix - k], x[k]);
  }
}

/// A line for each point is enough to fetch all the next points in two passes.
HWY_INLINE void fetch(Ahead& ahead, int64_t lines) {
  if (ahead.next >= ahead.end) return;
  HWY_UNROLL(8)
  for (int64_t line = 0; line < lines; ++line) prefetch_to_l2(ahead.next + line * kCacheLine);
  ahead.next += lines * kCacheLine;
}

template <int kRadix, bool kTwiddled>
void fixed_radix(float* points, int64_t blocks, const Pass& pass, Ahead& wanted) {
  const int64_t span = kTwiddled ? pass.span : 1, step = span * kPointFloats;
  const Complex* const roots = pass.roots;
  Ahead ahead = wanted;
  for (int64_t block = 0; block < blocks; ++block, points += (kRadix - 1) * step) {
    const Complex* twiddles = pass.twiddles;
    for (int64_t place = 0; place < span; ++place, points += kPointFloats) {
      fetch(ahead, kRadix);
      Point x[kRadix];
      HWY_UNROLL(8)
      for (int i = 0; i < kRadix; ++i) x[i] = load_point(points + i * step);
      butterfly(x, roots);
      HWY_UNROLL(8)
      for (int i = 0; i < kRadix; ++i)
        store_point(kTwiddled && i > 0 ? times(x[i], in_every_lane(*twiddles++)) : x[i], points + i * step);
    }
  }
  wanted = ahead;
}

void any_odd_radix(float* points, int64_t blocks, const Pass& pass, Ahead& ahead) {
  // Frequencies that are made together, so that each load feeds several products.
  constexpr int kTogether = HWY_REGISTERS >= 32 ? 3 : 2;
  const auto [radix, span, twiddles, roots] = pass;
  const int64_t half = radix / 2, step = span * kPointFloats;
  Point sums[kLargestRadix / 2 + 1], differences[kLargestRadix / 2 + 1];
  for (int64_t index = 0; index < blocks * span; ++index) {
    const int64_t place = index % span;
    float* x = points + ((index - place) * radix + place) * kPointFloats;
    const Point first = load_point(x);
    Point total = first;
    for (int64_t j = 1; j <= half; ++j) {
      const Point a = load_point(x + j * step), b = load_point(x + (radix - j) * step);
      sums[j] = plus(a, b);
      differences[j] = minus(a, b);
      total = plus(total, sums[j]);
    }
    store_point(total, x);
    const Complex* factors = pass.twiddles + place * (radix - 1);
    const auto store = [&](Point value, int64_t k) HWY_ATTR {
      store_point(place == 0 ? value : times(value, in_every_lane(factors[k - 1])), x + k * step);
    };
    for (int64_t k = 1; k <= half; k += kTogether) {
      fetch(ahead, int64_t{2} * kTogether);
      Point cosines[kTogether], sines[kTogether];
      int64_t angles[kTogether] = {};
      HWY_UNROLL(3)
      for (int i = 0; i < kTogether; ++i)
        cosines[i] = first, sines[i] = {hn::Zero(kFloats), hn::Zero(kFloats)};
      for (int64_t j = 1; j <= half; ++j) {
        HWY_UNROLL(3)
        for (int i = 0; i < kTogether; ++i) {
          angles[i] += k + i;
          angles[i] -= angles[i] >= radix ? radix : 0;
          const Point root = in_every_lane(roots[angles[i]]);
          cosines[i] = add_multiple(cosines[i], sums[j], root.re);
          sines[i] = add_multiple(sines[i], differences[j], root.im);
        }
      }
      HWY_UNROLL(3)
      for (int i = 0; i < kTogether; ++i) {
        if (k + i > half) break;
        Point low, high;
        quarter_turns(cosines[i], sines[i], high, low);
        store(low, k + i);
        store(high, radix - k - i);
      }
    }
  }
}

template <int kRadix>
Butterflies fixed(bool twiddled) {
  return twiddled ? fixed_radix<kRadix, true> : fixed_radix<kRadix, false>;
}

}  // namespace

Butterflies choose_butterflies(int64_t radix, bool twiddled) {
  switch (radix) {
    case 2: return fixed<2>(twiddled);
    case 3: return fixed<3>(twiddled);
    case 4: return fixed<4>(twiddled);
    case 5: return fixed<5>(twiddled);
    case 7: return fixed<7>(twiddled);
    case 8: return fixed<8>(twiddled);
    default: return any_odd_radix;
  }
}

}  // namespace wootz::cpu::fft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu::fft {

HWY_EXPORT(choose_butterflies);
Butterflies butterflies_for(int64_t radix, bool twiddled) {
  return HWY_DYNAMIC_DISPATCH(choose_butterflies)(radix, twiddled);
}

}  // namespace wootz::cpu::fft
#endif
