#include <algorithm>

#include "cpu/pages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/fft/moves.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/fft/point-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::fft::HWY_NAMESPACE {
namespace {

using Square = Vector[kLanes];

template <int kApart>
HWY_INLINE void exchange_blocks(Square& v) {
  HWY_UNROLL(8)
  for (int pair = 0; pair < kLanes / 2; ++pair) {
    const int i = pair + pair / kApart * kApart;
    const Vector a = v[i], b = v[i + kApart];
    v[i] = kApart == 4 ? hn::InterleaveEvenBlocks(kFloats, a, b) : hn::ConcatLowerLower(kFloats, b, a);
    v[i + kApart] =
        kApart == 4 ? hn::InterleaveOddBlocks(kFloats, a, b) : hn::ConcatUpperUpper(kFloats, b, a);
  }
}

/// Transposes 4 by 4 floats within each 16 bytes, by the shuffles that every CPU does fastest, and
/// then those blocks.
HWY_INLINE void transpose(Square& v) {
  const hn::Repartition<double, decltype(kFloats)> pairs;
  const auto low_pairs = [&](Vector a, Vector b) HWY_ATTR {
    return hn::BitCast(kFloats, hn::InterleaveLower(pairs, hn::BitCast(pairs, a), hn::BitCast(pairs, b)));
  };
  const auto high_pairs = [&](Vector a, Vector b) HWY_ATTR {
    return hn::BitCast(kFloats, hn::InterleaveUpper(pairs, hn::BitCast(pairs, a), hn::BitCast(pairs, b)));
  };
  HWY_UNROLL(4)
  for (int i = 0; i < kLanes; i += 4) {
    const Vector a = hn::InterleaveLower(kFloats, v[i], v[i + 1]),
                 b = hn::InterleaveUpper(kFloats, v[i], v[i + 1]);
    const Vector c = hn::InterleaveLower(kFloats, v[i + 2], v[i + 3]),
                 d = hn::InterleaveUpper(kFloats, v[i + 2], v[i + 3]);
    v[i] = low_pairs(a, c), v[i + 1] = high_pairs(a, c), v[i + 2] = low_pairs(b, d),
    v[i + 3] = high_pairs(b, d);
  }
  if constexpr (kLanes > 4) exchange_blocks<4>(v);
  if constexpr (kLanes > 8) exchange_blocks<8>(v);
}

/// Calls `block(whole, at, count)` for each run of a vector's length, with `whole` as a constant that
/// says that neither the run nor `lanes` is short.
template <class Block>
HWY_INLINE void each_square(int64_t length, int64_t lanes, Block block) {
  int64_t at = 0;
  for (; lanes == kLanes && at + kLanes <= length; at += kLanes) block(std::true_type(), at, kLanes);
  for (; at < length; at += kLanes) block(std::false_type(), at, std::min(kLanes, length - at));
}

void load_rows(float* points, int64_t spacing, const Strip<const float>& strip) {
  const Strip<const float> from = strip;
  each_square(from.length, from.lanes, [&](auto whole, int64_t at, int64_t count) HWY_ATTR {
    Square v;
    const float* row = from.data + at;
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kLanes; ++i, row += from.pitch)
      v[i] = whole            ? hn::LoadU(kFloats, row)
             : i < from.lanes ? hn::LoadN(kFloats, row, count)
                              : hn::Zero(kFloats);
    transpose(v);
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kLanes; ++i) {
      if (whole || i < count) hn::Store(v[i], kFloats, points + (at + i) * spacing * kLanes);
    }
  });
}

void store_rows(const Strip<float>& strip, const float* points, const int32_t* order, float scale) {
  const Strip<float> to = strip;
  each_square(to.length, to.lanes, [&](auto whole, int64_t at, int64_t count) HWY_ATTR {
    Square v;
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kLanes; ++i)
      v[i] = hn::Load(kFloats, points + order[whole || i < count ? at + i : 0] * kLanes) *
             hn::Set(kFloats, scale);
    transpose(v);
    float* row = to.data + at;
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kLanes; ++i, row += to.pitch) {
      if (whole) {
        hn::StoreU(v[i], kFloats, row);
      } else if (i < to.lanes) {
        hn::StoreN(v[i], kFloats, row, count);
      }
    }
  });
}

/// Reads `count` adjacent numbers; the other lanes are zero.
HWY_INLINE Point load_numbers(const Complex* from, int64_t count = kLanes) {
  const auto* floats = reinterpret_cast<const float*>(from);
  const bool whole = count >= kLanes;
  const Vector low = whole ? hn::LoadU(kFloats, floats) : hn::LoadN(kFloats, floats, 2 * count);
  const Vector high = whole ? hn::LoadU(kFloats, floats + kLanes)
                            : hn::LoadN(kFloats, floats + kLanes, std::max<int64_t>(2 * count - kLanes, 0));
  return {hn::ConcatEven(kFloats, high, low), hn::ConcatOdd(kFloats, high, low)};
}

HWY_INLINE void store_numbers(Point value, Complex* to, int64_t count = kLanes, bool past_cache = false) {
  auto* floats = reinterpret_cast<float*>(to);
  const auto store = [&](Vector v, int64_t at) HWY_ATTR {
    if (2 * count >= at + kLanes) {
      past_cache ? hn::Stream(v, kFloats, floats + at) : hn::StoreU(v, kFloats, floats + at);
    } else if (2 * count > at) {
      hn::StoreN(v, kFloats, floats + at, 2 * count - at);
    }
  };
  store(hn::InterleaveWholeLower(kFloats, value.re, value.im), 0);
  store(hn::InterleaveWholeUpper(kFloats, value.re, value.im), kLanes);
}

void load_columns(float* points, const Strip<const Complex>& strip) {
  // The hardware does not follow long steps. Lines that are far apart would evict each other before
  // the next strip's turn, so for those it is this strip that is fetched.
  constexpr int64_t kFarApart = 512, kLinesAhead = 16, kPerLine = kCacheLine / sizeof(Complex);
  const auto [data, pitch, lanes, length] = strip;
  const int64_t ahead = pitch >= kFarApart ? kLinesAhead * pitch + kPerLine - 1 : kLanes;
  for (int64_t i = 0; i < length; ++i) {
    for (int64_t at = 0; at < kLanes; at += kPerLine) prefetch_to_l2(data + i * pitch + ahead + at);
    store_point(load_numbers(data + i * pitch, lanes), points + i * kPointFloats);
  }
}

void store_columns(const Strip<Complex>& strip, const float* points, const int32_t* order, float scale,
                   bool past_cache) {
  const auto [data, pitch, lanes, length] = strip;
  const Vector factor = hn::Set(kFloats, scale);
  for (int64_t i = 0; i < length; ++i) {
    const Point value = load_point(points + order[i] * kPointFloats);
    store_numbers({value.re * factor, value.im * factor}, data + i * pitch, lanes, past_cache);
  }
}

void turn(const Strip<float>& strip, const float* points, const int32_t* order, const Complex* common,
          const float* by_lane) {
  const Strip<float> to = strip;
  each_square(to.length, to.lanes, [&](auto whole, int64_t at, int64_t count) HWY_ATTR {
    Square parts[2];
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kLanes; ++i) {
      const int64_t k = whole || i < count ? at + i : 0;
      const Point twiddle = times(load_point(by_lane + k * kPointFloats), in_every_lane(common[k]));
      const Point value = times(load_point(points + order[k] * kPointFloats), twiddle);
      parts[0][i] = value.re, parts[1][i] = value.im;
    }
    HWY_UNROLL(2)
    for (int64_t part = 0; part < 2; ++part) {
      transpose(parts[part]);
      float* target = to.data + at / kLanes * to.pitch + part * kLanes;
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kLanes; ++i) {
        if (whole || i < to.lanes) hn::Store(parts[part][i], kFloats, target + i * kPointFloats);
      }
    }
  });
}

void pick(float* to, int64_t to_step, const float* from, int64_t from_step, std::span<const int32_t> order,
          const Complex* factors) {
  for (const int64_t source : order) {
    const Point value = load_point(from + source * from_step * kPointFloats);
    store_point(factors != nullptr ? times(value, in_every_lane(*factors++)) : value, to);
    to += to_step * kPointFloats;
  }
}

/// Changes a frequency and its mirror image.
HWY_INLINE void untangle(Point& value, Point& mirror, Point twiddle) {
  const Point even{value.re + mirror.re, value.im - mirror.im};
  const Point odd = times({value.re - mirror.re, value.im + mirror.im}, twiddle);
  value = plus(even, odd);
  mirror = {even.re - odd.re, odd.im - even.im};
}

void untangle_points(float* points, const int32_t* order, const Complex* twiddles, int64_t half) {
  for (int64_t k = 0; 2 * k <= half; ++k) {
    float *low = points + order[k] * kPointFloats, *high = points + order[half - k] * kPointFloats;
    Point value = load_point(low), mirror = load_point(high);
    untangle(value, mirror, in_every_lane(twiddles[k]));
    store_point(mirror, high);
    store_point(value, low);
  }
}

void untangle_row(Complex* to, const Complex* from, const Complex* twiddles, int64_t half, int64_t first,
                  int64_t end) {
  for (int64_t next = first; next < end; next += kLanes) {
    const int64_t k = std::min(next, end - kLanes);
    Point value = load_numbers(from + k), mirror = load_numbers(from + half - k - (kLanes - 1));
    mirror = {hn::Reverse(kFloats, mirror.re), hn::Reverse(kFloats, mirror.im)};
    untangle(value, mirror, load_numbers(twiddles + k));
    store_numbers(value, to + k);
  }
}

void multiply_row(Complex* to, const Complex* from, const Complex* factors, int64_t count) {
  const auto product = [](Vector a, Vector b) HWY_ATTR {
    return hn::MulAddSub(a, hn::DupEven(b), hn::Reverse2(kFloats, a) * hn::DupOdd(b));
  };
  const auto *a = reinterpret_cast<const float*>(from), *b = reinterpret_cast<const float*>(factors);
  auto* out = reinterpret_cast<float*>(to);
  int64_t i = 0;
  for (; i + kLanes <= 2 * count; i += kLanes)
    hn::StoreU(product(hn::LoadU(kFloats, a + i), hn::LoadU(kFloats, b + i)), kFloats, out + i);
  const int64_t rest = 2 * count - i;
  if (rest > 0)
    hn::StoreN(product(hn::LoadN(kFloats, a + i, rest), hn::LoadN(kFloats, b + i, rest)), kFloats, out + i,
               rest);
}

}  // namespace

Moves choose_moves() {
  return {kLanes, load_rows, store_rows,      load_columns, store_columns,
          turn,   pick,      untangle_points, untangle_row, multiply_row};
}

}  // namespace wootz::cpu::fft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu::fft {

HWY_EXPORT(choose_moves);
Moves moves() { return HWY_DYNAMIC_DISPATCH(choose_moves)(); }

}  // namespace wootz::cpu::fft
#endif
