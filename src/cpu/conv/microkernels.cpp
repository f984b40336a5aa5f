#include "cpu/conv/microkernels.h"

#include <algorithm>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/conv/microkernels.cpp"
#include <hwy/foreach_target.h>
//

#include "cpu/pages.h"
#include "cpu/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

using conv::Lanes;
using conv::Microkernels;
using conv::Sums;

template <class Sum>
constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<Sum>());
// Three quarters of the registers hold sums.
constexpr int kSumVectors = HWY_REGISTERS >= 32 ? 24 : 12;

/// Each row keeps an address in a register. Nine are the taps of a depthwise 3 by 3 gradient.
constexpr int rows_for(Lanes lanes, int width) {
  return std::min(kSumVectors / width, lanes == Lanes::Groups ? 9 : 8);
}

/// Stores a tile that has fewer rows or columns than the registers.
template <class Sum>
HWY_NOINLINE void store_edge(const Sums& sums, const Sum* tile, int64_t first, int64_t rows, int width,
                             int64_t c_stride) {
  const hn::ScalableTag<Sum> d;
  for (int64_t row = 0; row < rows; ++row) {
    for (int v = 0; v < width; ++v) {
      Sum* c = reinterpret_cast<Sum*>(sums.c + sums.c_rows[first + row] + v * c_stride);
      const int64_t count = sums.c_count - v * kLanes<Sum>;
      const auto sum = hn::Load(d, tile + (row * width + v) * kLanes<Sum>);
      hn::StoreN(sums.accumulate ? hn::Add(sum, hn::LoadN(d, c, count)) : sum, d, c, count);
    }
  }
}

template <class Sum, Lanes kAcross, bool kPairs, int kWidth, class D = hn::ScalableTag<Sum>>
void multiply(const Sums& sums) {
  constexpr D d;
  constexpr int kRows = rows_for(kAcross, kWidth);
  using V = hn::Vec<decltype(d)>;
  const auto row_count = static_cast<int64_t>(sums.rows.size());
  for (int64_t first = 0; first < row_count; first += kRows) {
    const char* a[kRows];
    V tile[kRows][kWidth];
    HWY_UNROLL(9)
    for (int row = 0; row < kRows; ++row) {
      const int64_t at = std::min(first + row, row_count - 1);
      a[row] = sums.a + sums.rows[at];
      // Sums across groups are too short to wait for their own lines.
      const char* c =
          sums.c + sums.c_rows[kAcross == Lanes::Groups ? std::min(at + 2 * kRows, row_count - 1) : at];
      HWY_UNROLL(4)
      for (int v = 0; v < kWidth; ++v) {
        tile[row][v] = hn::Zero(d);
        prefetch_to_l2(c + v * sizeof(V));
      }
    }

    const char* b = sums.b;
    const int64_t b_stride = sums.b_stride;
    for (const int64_t term : sums.terms) {
      V factors[kWidth];
      HWY_UNROLL(4)
      for (int v = 0; v < kWidth; ++v) {
        const Sum* from = reinterpret_cast<const Sum*>(b);
        factors[v] = kAcross == Lanes::Pixels ? hn::Set(d, from[v]) : hn::LoadU(d, from + v * kLanes<Sum>);
      }
      b += b_stride;
      HWY_UNROLL(9)
      for (int row = 0; row < kRows; ++row) {
        const Sum* from = reinterpret_cast<const Sum*>(a[row] + term);
        HWY_UNROLL(4)
        for (int v = 0; v < kWidth; ++v) {
          const V value = kAcross == Lanes::Channels
                              ? hn::Set(d, *from)
                              : hn::LoadU(d, from + (kAcross == Lanes::Groups ? v * kLanes<Sum> : 0));
          tile[row][v] = add_products<kPairs>(value, factors[v], tile[row][v]);
        }
      }
    }

    const int64_t c_stride = kAcross == Lanes::Pixels ? sums.c_stride : sizeof(V);
    if (first + kRows > row_count || sums.c_count < kWidth * int64_t{hn::MaxLanes(d)}) {
      HWY_ALIGN Sum spilled[kRows * kWidth * kLanes<Sum>];
      HWY_UNROLL(24)
      for (int i = 0; i < kRows * kWidth; ++i)
        hn::Store(tile[i / kWidth][i % kWidth], d, spilled + i * kLanes<Sum>);
      store_edge(sums, spilled, first, std::min<int64_t>(kRows, row_count - first), kWidth, c_stride);
      continue;
    }
    const bool accumulate = sums.accumulate;
    HWY_UNROLL(9)
    for (int row = 0; row < kRows; ++row) {
      char* start = sums.c + sums.c_rows[first + row];
      HWY_UNROLL(4)
      for (int v = 0; v < kWidth; ++v) {
        Sum* c = reinterpret_cast<Sum*>(start + v * c_stride);
        hn::StoreU(accumulate ? hn::Add(tile[row][v], hn::LoadU(d, c)) : tile[row][v], d, c);
      }
    }
  }
}

template <class Sum, Lanes kAcross, bool kPairs, int kWidest>
Microkernels::Widths widths() {
  return []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return Microkernels::Widths{multiply<Sum, kAcross, kPairs, kLess + 1>...};
  }(std::make_integer_sequence<int, kWidest>());
}

template <class From, class To>
void convert(char* to, int64_t to_pitch, const char* from, int64_t from_pitch, int64_t lines, int64_t count) {
  constexpr int64_t kStep = kLanes<LaneOf<From>>;
  if (to_pitch == count * int64_t{sizeof(To)} && from_pitch == count * int64_t{sizeof(From)})
    count *= std::exchange(lines, 1);
  constexpr int64_t kPrefetchBytes = 4096, kPrefetchLines = 12;
  const int64_t ahead = lines == 1 ? kPrefetchBytes : kPrefetchLines * from_pitch;
  const auto stored = [](auto value) HWY_ATTR {
    if constexpr (std::same_as<To, bfloat16_t>) value = round_to_bfloat16(value);
    return shorten<To>(value);
  };
  for (int64_t line = 0; line < lines; ++line) {
    const From* source = reinterpret_cast<const From*>(from + line * from_pitch);
    auto* target = reinterpret_cast<BitsOf<To>*>(to + line * to_pitch);
    int64_t i = 0;
    for (; i + kStep <= count; i += kStep) {
      prefetch_to_l2(reinterpret_cast<const char*>(source + i) + ahead);
      hn::StoreU(stored(load_lanes(source + i)), BitsTag<To>(), target + i);
    }
    if (i < count)
      hn::StoreN(stored(load_lanes(source + i, count - i)), BitsTag<To>(), target + i, count - i);
  }
}

template <class Sum>
void add_parts(char* sums, int64_t pitch, int64_t parts, int64_t count) {
  const hn::ScalableTag<Sum> d;
  for (int64_t part = 1; part < parts; ++part) {
    Sum* total = reinterpret_cast<Sum*>(sums);
    const Sum* more = reinterpret_cast<const Sum*>(sums + part * pitch);
    for (int64_t i = 0; i < count; i += kLanes<Sum>)
      hn::Store(hn::Add(hn::Load(d, total + i), hn::Load(d, more + i)), d, total + i);
  }
}

[[maybe_unused]] void copy_pairs(char* to, int64_t to_pitch, const char* from, int64_t from_pitch,
                                 int64_t lines, int64_t count) {
  if (count % 2 == 0) return convert<float, float>(to, to_pitch, from, from_pitch, lines, count / 2);
  const hn::CappedTag<uint16_t, 8> d;
  for (int64_t line = 0; line < lines; ++line, to += to_pitch, from += from_pitch) {
    for (int64_t i = 0; i < count; i += hn::MaxLanes(d)) {
      hn::StoreN(hn::LoadN(d, reinterpret_cast<const uint16_t*>(from) + i, count - i), d,
                 reinterpret_cast<uint16_t*>(to) + i, count + 1 - i);
    }
  }
}

[[maybe_unused]] void pair_widened(char* sums, const char* more, int64_t bytes) {
  const hn::ScalableTag<uint32_t> d;
  auto* high = reinterpret_cast<uint32_t*>(sums);
  const auto* low = reinterpret_cast<const uint32_t*>(more);
  for (int64_t i = 0; i < bytes / 4; i += kLanes<uint32_t>)
    hn::Store(hn::Or(hn::Load(d, high + i), hn::ShiftRight<16>(hn::Load(d, low + i))), d, high + i);
}

[[maybe_unused]] void pair_lines(char* to, const char* from, int64_t lines, int64_t count) {
  const hn::Rebind<uint16_t, hn::ScalableTag<float>> d;
  for (int64_t line = 0; line < lines; line += 2) {
    const uint16_t* even = reinterpret_cast<const uint16_t*>(from) + line * count;
    for (int64_t i = 0; i < count; i += kLanes<float>) {
      hn::StoreInterleaved2(hn::LoadU(d, even + i), hn::LoadU(d, even + count + i), d,
                            reinterpret_cast<uint16_t*>(to) + line * count + 2 * i);
    }
  }
}

template <class T>
Microkernels microkernels_for() {
  using Sum = LaneOf<T>;
  constexpr int kWidest = HWY_REGISTERS >= 32 ? 4 : 3;
  Microkernels code{kLanes<Sum>,
                    {widths<Sum, Lanes::Channels, false, kWidest>(), widths<Sum, Lanes::Groups, false, 2>(),
                     widths<Sum, Lanes::Pixels, false, 3>()},
                    multiply<Sum, Lanes::Channels, false, 1, hn::Half<hn::ScalableTag<Sum>>>,
                    convert<T, Sum>,
                    convert<Sum, T>,
                    add_parts<Sum>};
  if constexpr (HWY_NATIVE_DOT_BF16 && std::same_as<T, bfloat16_t>) {
    code.multiply_pairs = widths<Sum, Lanes::Channels, true, kWidest>();
    code.copy_pairs = copy_pairs;
    code.pair_widened = pair_widened;
    code.pair_lines = pair_lines;
  }
  return code;
}

}  // namespace

Microkernels convolution_microkernels(Dtype dtype) {
  if (is_half(dtype))
    return dtype == float16 ? microkernels_for<float16_t>() : microkernels_for<bfloat16_t>();
  return dtype == float64 ? microkernels_for<double>() : microkernels_for<float>();
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(convolution_microkernels);
conv::Microkernels conv::microkernels(Dtype dtype) {
  return HWY_DYNAMIC_DISPATCH(convolution_microkernels)(dtype);
}

}  // namespace wootz::cpu
#endif
