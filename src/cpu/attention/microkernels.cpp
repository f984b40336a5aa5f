#include "cpu/attention/microkernels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/util.h"
#include "cpu/pages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention/microkernels.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/attention/softmax-inl.h"
#include "cpu/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

using attention::kTileRows;
using attention::Microkernels;
using Halves = hn::ScalableTag<uint16_t>;

template <class Sum, bool kPairs>
struct Products {
  using V = Vec<Sum>;
  using Product = Microkernels<Sum>::Product;
  static constexpr Tag<Sum> d{};
  static constexpr int64_t kStep = kLanes<Sum>;
  // Six rows of this many sums leave just the registers that the operands need.
  static constexpr int kWidest = HWY_REGISTERS >= 32 ? 4 : 2;

  template <int kRows, int kVectors>
  static HWY_NOINLINE void multiply_corner(const Product& product, int64_t first_row, int64_t column) {
    V sums[kRows][kVectors];
    WOOTZ_EACH(row, kRows)
      WOOTZ_EACH(i, kVectors) sums[row][i] = hn::Zero(d);
    const Sum* a = product.a + first_row * product.a_row;
    const Sum* b = product.b + column;
    for (int64_t step = product.steps; step > 0; --step, a += product.a_step, b += product.b_pitch) {
      V right[kVectors];
      WOOTZ_EACH(i, kVectors) right[i] = hn::LoadU(d, b + i * kStep);
      WOOTZ_EACH(row, kRows) {
        const V left = hn::Set(d, a[row * product.a_row]);
        WOOTZ_EACH(i, kVectors) sums[row][i] = add_products<kPairs>(left, right[i], sums[row][i]);
      }
    }
    const int64_t pitch = product.c_pitch;
    Sum* c = product.c + first_row * pitch + column;
    if (product.keep != nullptr) {
      WOOTZ_EACH(i, kVectors) {
        const V keep = hn::LoadU(d, product.keep + column + i * kStep);
        WOOTZ_EACH(row, kRows)
          sums[row][i] = hn::MulAdd(hn::Load(d, c + row * pitch + i * kStep), keep, sums[row][i]);
      }
    }
    WOOTZ_EACH(row, kRows)
      WOOTZ_EACH(i, kVectors) hn::Store(sums[row][i], d, c + row * pitch + i * kStep);
  }

  template <int kVectors>
  static void multiply_columns(const Product& product, int64_t column) {
    for (int64_t row = 0; row < product.rows;) {
      const int64_t left = product.rows - row;
      // Two rows alone would wait for their sums, so eight are four and four.
      if (left >= 6 && left != 8) {
        multiply_corner<6, kVectors>(product, std::exchange(row, row + 6), column);
      } else if (left >= 4) {
        multiply_corner<4, kVectors>(product, std::exchange(row, row + 4), column);
      } else if (left >= 2) {
        multiply_corner<2, kVectors>(product, std::exchange(row, row + 2), column);
      } else {
        multiply_corner<1, kVectors>(product, row++, column);
      }
    }
  }

  static void multiply(const Product& product) {
    static constexpr auto kByVectors = []<int... kCount>(std::integer_sequence<int, kCount...>) {
      return std::array{multiply_columns<kCount + 1>...};
    }(std::make_integer_sequence<int, kWidest>());
    for (int64_t column = 0; column < product.columns; column += kWidest * kStep)
      kByVectors[std::min<int64_t>((product.columns - column) / kStep, kWidest) - 1](product, column);
  }

  /// Lane i is the sum of the lanes of the i-th of `sums`.
  template <int64_t kCount>
  static HWY_INLINE V totals(const V* sums) {
    if constexpr (kCount == 1) {
      return sums[0];
    } else {
      const V low = totals<kCount / 2>(sums), high = totals<kCount / 2>(sums + kCount / 2);
      return hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    }
  }

  /// Reads k in the order of its addresses, without which the hardware's prefetcher loses the stream.
  template <int kRows>
  static void dots_of_rows(Sum* tile, const Sum* q, const Sum* k, int64_t keys, int64_t words,
                           int64_t ahead) {
    constexpr int kKeys = kStep / kRows;
    for (int64_t first = 0; first < keys; first += kKeys) {
      V sums[kStep];
      HWY_UNROLL(16)
      for (int key = 0; key < kKeys; ++key, k += words) {
        WOOTZ_EACH(row, kRows) sums[row * kKeys + key] = hn::Zero(d);
        int64_t at = 0;
        do {
          prefetch_to_l2(reinterpret_cast<const char*>(k + at) + ahead);
          const V part = hn::LoadU(d, k + at);
          WOOTZ_EACH(row, kRows) {
            V& sum = sums[row * kKeys + key];
            sum = add_products<kPairs>(hn::Load(d, q + row * words + at), part, sum);
          }
        } while ((at += kStep) < words);
      }
      HWY_ALIGN Sum scores[kStep];
      hn::Store(totals<kStep>(sums), d, scores);
      WOOTZ_EACH(row, kRows)
        std::memcpy(tile + row * kTileRows + first, scores + row * kKeys, kKeys * sizeof(Sum));
    }
  }

  static void dots(Sum* tile, const Sum* q, int64_t rows, const Sum* k, int64_t keys, int64_t words,
                   int64_t ahead) {
    constexpr int kMost = std::min<int>(4, kStep);
    for (int64_t row = 0, count = 0; row < rows; row += count) {
      count = rows - row >= kMost ? kMost : std::min<int64_t>(rows - row, 2);
      const auto some = count == kMost ? dots_of_rows<kMost>
                        : count == 2   ? dots_of_rows<std::min(2, kMost)>
                                       : dots_of_rows<1>;
      some(tile + row * kTileRows, q + row * words, k, keys, words, ahead);
    }
  }
};

template <class T>
void widen_rows(LaneOf<T>* to, const typename Microkernels<LaneOf<T>>::Rows& rows) {
  constexpr int64_t kStep = kLanes<LaneOf<T>>;
  const auto [data, stride, count, width, ahead] = rows;
  for (int64_t row = 0; row < count; ++row) {
    const T* from = reinterpret_cast<const T*>(data + row * stride);
    for (int64_t left = width; left > 0; left -= kStep, from += kStep, to += kStep) {
      prefetch_to_l2(reinterpret_cast<const char*>(from) + ahead);
      hn::Store(left >= kStep ? load_lanes(from) : load_lanes(from, left), LaneTag<T>(), to);
    }
  }
}

template <class T>
void store(char* to, const LaneOf<T>* from, int64_t count, LaneOf<T> factor) {
  const LaneTag<T> d;
  for (int64_t i = 0; i < count; i += kLanes<LaneOf<T>>) {
    auto value = hn::Mul(hn::LoadN(d, from + i, count - i), hn::Set(d, factor));
    if constexpr (std::same_as<T, bfloat16_t>) value = round_to_bfloat16(value);
    hn::StoreN(shorten<T>(value), BitsTag<T>(), reinterpret_cast<BitsOf<T>*>(to) + i, count - i);
  }
}

template <class T>
Microkernels<LaneOf<T>> widening_microkernels() {
  using Sum = LaneOf<T>;
  using Softmax = TileSoftmax<Sum>;
  return {.lanes = kLanes<Sum>,
          .per_word = 1,
          .native = !kIsHalf<T>,
          .multiply = Products<Sum, false>::multiply,
          .dots = Products<Sum, false>::dots,
          .pack_along = widen_rows<T>,
          .pack_across = widen_rows<T>,
          .widen = widen_rows<T>,
          .store = store<T>,
          .read_flags = Softmax::read_flags,
          .read_biases = Softmax::template read_biases<T>,
          .add_biases = Softmax::add_biases,
          .hide_outside = Softmax::hide_outside,
          .weigh_columns = Softmax::weigh_columns,
          .weigh_rows = Softmax::weigh_rows,
          .differentiate = Softmax::differentiate};
}

#if HWY_NATIVE_DOT_BF16

HWY_INLINE hn::Vec<Halves> load_halves(const char* from, int64_t left, int64_t ahead) {
  prefetch_to_l2(from + ahead);
  const auto* halves = reinterpret_cast<const uint16_t*>(from);
  return left >= kLanes<uint16_t> ? hn::LoadU(Halves(), halves) : hn::LoadN(Halves(), halves, left);
}

HWY_INLINE void store_pairs(hn::Vec<Halves> pairs, float* to) {
  hn::Store(hn::BitCast(Tag<float>(), pairs), Tag<float>(), to);
}

void pack_pairs_along(float* to, const Microkernels<float>::Rows& rows) {
  const auto [data, stride, count, width, ahead] = rows;
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t i = 0; i < width; i += kLanes<uint16_t>, to += kLanes<float>)
      store_pairs(load_halves(data + row * stride + 2 * i, width - i, ahead), to);
  }
}

void pack_pairs_across(float* to, const Microkernels<float>::Rows& rows) {
  const Halves d;
  const auto [data, stride, count, width, ahead] = rows;
  const int64_t pitch = round_up(width, kLanes<float>);
  for (int64_t row = 0; row < count; row += 2, to += pitch) {
    // One row after the other, for the hardware's prefetcher.
    const char* from = data + row * stride;
    for (int64_t i = 0; i < width; i += kLanes<uint16_t>)
      store_pairs(load_halves(from + 2 * i, width - i, ahead), to + i);
    for (int64_t i = 0; i < width; i += kLanes<uint16_t>) {
      const auto even = hn::BitCast(d, hn::Load(Tag<float>(), to + i));
      const auto odd = row + 1 < count ? load_halves(from + stride + 2 * i, width - i, ahead) : hn::Zero(d);
      store_pairs(hn::InterleaveWholeLower(d, even, odd), to + i);
      if (i + kLanes<float> < width)
        store_pairs(hn::InterleaveWholeUpper(d, even, odd), to + i + kLanes<float>);
    }
  }
}

/// The vector at `from` in bfloat16, and then the one `distance` further on, or else zeros.
HWY_INLINE hn::Vec<Halves> round_two(const float* from, int64_t distance, bool both) {
  const Tag<float> d;
  return hn::BitCast(Halves(), hn::OrderedDemote2To(hn::ScalableTag<hwy::bfloat16_t>(), hn::Load(d, from),
                                                    both ? hn::Load(d, from + distance) : hn::Zero(d)));
}

void pair_along(float* to, const float* from, int64_t rows, int64_t columns) {
  constexpr int64_t kStep = kLanes<float>;
  for (int64_t row = 0; row < rows; ++row, to += kTileRows, from += kTileRows) {
    for (int64_t i = 0; i < columns; i += 2 * kStep)
      store_pairs(round_two(from + i, kStep, i + kStep < columns), to + i / 2);
  }
}

void pair_across(float* to, const float* from, int64_t rows, int64_t columns) {
  const Halves d;
  const auto lane = hn::Iota(d, 0);
  const auto zip = hn::IndicesFromVec(
      d, hn::Add(hn::ShiftRight<1>(lane), hn::OddEven(hn::Set(d, kLanes<float>), hn::Zero(d))));
  for (int64_t row = 0; row < rows; row += 2, to += kTileRows, from += 2 * kTileRows) {
    for (int64_t i = 0; i < columns; i += kLanes<float>)
      store_pairs(hn::TableLookupLanes(round_two(from + i, kTileRows, row + 1 < rows), zip), to + i);
  }
}

#endif

}  // namespace

Microkernels<float> single_attention(Dtype dtype) {
  if (dtype == float32) return widening_microkernels<float>();
  if (dtype == float16) return widening_microkernels<float16_t>();
  Microkernels<float> kernels = widening_microkernels<bfloat16_t>();
#if HWY_NATIVE_DOT_BF16
  kernels.per_word = 2;
  kernels.native = true;
  kernels.multiply = Products<float, true>::multiply;
  kernels.dots = Products<float, true>::dots;
  kernels.pack_along = pack_pairs_along;
  kernels.pack_across = pack_pairs_across;
  kernels.pair_along = pair_along;
  kernels.pair_across = pair_across;
#endif
  return kernels;
}

Microkernels<double> double_attention() { return widening_microkernels<double>(); }

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(single_attention);
HWY_EXPORT(double_attention);

template <>
attention::Microkernels<float> attention::microkernels(Dtype dtype) {
  return HWY_DYNAMIC_DISPATCH(single_attention)(dtype);
}

template <>
attention::Microkernels<double> attention::microkernels(Dtype /*dtype*/) {
  return HWY_DYNAMIC_DISPATCH(double_attention)();
}

}  // namespace wootz::cpu
#endif
