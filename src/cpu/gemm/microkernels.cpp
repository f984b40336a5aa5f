#include "cpu/gemm/microkernels.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "cpu/gemm/amx.h"
#include "cpu/pages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/microkernels.cpp"
#include <hwy/foreach_target.h>
//
#include <hwy/cache_control.h>

#include "cpu/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

// Two vectors of sums for each row. With 32 registers, 8 rows keep every FMA unit busy and divide
// a mask's block; with 16, 6 rows are as many as fit.
constexpr int kRows = HWY_REGISTERS >= 32 ? 8 : 6;
// The smallest block of a mask.
constexpr int64_t kDepth = 32;

template <class Sum>
constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<Sum>());
template <class Sum>
constexpr int64_t kColumns = 2 * kLanes<Sum>;

/// Gives the first `count` lanes to a tile's sums at `c`.
template <class Sum>
HWY_INLINE void write_sums(const Microkernel::Tile& tile, Sum* c, hn::Vec<hn::ScalableTag<Sum>> sum,
                           int64_t count) {
  constexpr hn::ScalableTag<Sum> d;
  if (count >= kLanes<Sum>) {
    hn::StoreU(tile.accumulate ? hn::Add(sum, hn::LoadU(d, c)) : sum, d, c);
  } else if (count > 0) {
    hn::StoreN(tile.accumulate ? hn::Add(sum, hn::LoadN(d, c, count)) : sum, d, c, count);
  }
}

/// With `kPairs`, each packed word holds two bfloat16 that are neighbours in k. With `kNarrow`, the
/// tile has only its left vector of columns.
template <class Sum, bool kPairs, int kRowCount, bool kNarrow = false>
void multiply_rows(const Microkernel::Tile& tile, int64_t total_steps) {
  constexpr hn::ScalableTag<Sum> d;
  constexpr int64_t kSteps = kPairs ? kDepth / 2 : kDepth;
  using V = hn::Vec<decltype(d)>;

  V left[kRowCount], right[kRowCount];
  HWY_UNROLL(8)
  for (int row = 0; row < kRowCount; ++row) {
    left[row] = right[row] = hn::Zero(d);
    hwy::Prefetch(tile.c + row * tile.c_stride);
    hwy::Prefetch(tile.c + row * tile.c_stride + sizeof(V));
  }
  for (uint64_t live = tile.live; live != 0; live &= live - 1) {
    const int64_t block = std::countr_zero(live);
    const Sum* a = reinterpret_cast<const Sum*>(tile.a) + block * kRows * kSteps;
    const Sum* b = reinterpret_cast<const Sum*>(tile.b) + block * kColumns<Sum> * kSteps;
    const Sum* next_a = reinterpret_cast<const Sum*>(tile.next_a) + block * kRows * kSteps;
    const int64_t steps = std::min(kSteps, total_steps - block * kSteps);
    HWY_UNROLL(2)
    for (int64_t step = 0; step < steps; ++step) {
      hwy::Prefetch(next_a + step * kRows);
      const V b_left = hn::Load(d, b + step * kColumns<Sum>);
      const V b_right = hn::Load(d, b + step * kColumns<Sum> + kLanes<Sum>);
      HWY_UNROLL(8)
      for (int row = 0; row < kRowCount; ++row) {
        const V value = hn::Set(d, a[row * kSteps + step]);
        left[row] = add_products<kPairs>(value, b_left, left[row]);
        if constexpr (!kNarrow) right[row] = add_products<kPairs>(value, b_right, right[row]);
      }
    }
  }

  HWY_UNROLL(8)
  for (int row = 0; row < kRowCount; ++row) {
    Sum* c = reinterpret_cast<Sum*>(tile.c + row * tile.c_stride);
    write_sums(tile, c, left[row], tile.column_count);
    write_sums(tile, c + kLanes<Sum>, right[row], tile.column_count - kLanes<Sum>);
  }
}

template <class Sum, bool kPairs>
void multiply(const Microkernel::Tile& tile) {
  static constexpr auto kByRows = []<int... kCount>(std::integer_sequence<int, kCount...>) {
    return std::array{multiply_rows<Sum, kPairs, kCount + 1>...};
  }(std::make_integer_sequence<int, kRows>());
  const int64_t steps = kPairs ? (tile.total_depth + 1) / 2 : tile.total_depth;
  if (tile.row_count == kRows && tile.column_count <= kLanes<Sum>)
    return multiply_rows<Sum, kPairs, kRows, true>(tile, steps);
  kByRows[tile.row_count - 1](tile, steps);
}

constexpr int64_t kAmxRows = 2 * amx::kRows;

#if HWY_ARCH_X86_64 && HWY_NATIVE_DOT_BF16
void multiply_with_amx(const Microkernel::Tile& tile) {
  const bool lower = tile.row_count > amx::kRows, right = tile.column_count > kLanes<float>;
  const char *const a = tile.a, *const b = tile.b, *const c_end = tile.c + tile.row_count * tile.c_stride;
  const char* c_ahead = tile.c;
  amx::Square::clear();
  for (uint64_t live = tile.live; live != 0; live &= live - 1) {
    const int64_t block = std::countr_zero(live) * kAmxRows * amx::kRowBytes;
    amx::Square::add(a + block, b + block, 2 * amx::kRowBytes, lower, right);
    for (int i = 0; i < 2 && c_ahead < c_end; ++i, c_ahead += tile.c_stride)
      prefetch_to_l2(c_ahead), prefetch_to_l2(c_ahead + amx::kRowBytes);
  }
  HWY_ALIGN float sums[kAmxRows][kColumns<float>];
  amx::Square::store(sums[0], lower, right);
  for (int64_t row = 0; row < tile.row_count; ++row) {
    auto* c = reinterpret_cast<float*>(tile.c + row * tile.c_stride);
    for (const int64_t column : {int64_t{0}, kLanes<float>})
      write_sums(tile, c + column, hn::Load(hn::ScalableTag<float>(), sums[row] + column),
                 tile.column_count - column);
  }
}
#endif

/// Converts and scales `count` elements, and pads them with zeros to `kPadded`.
template <int64_t kPadded, class T>
HWY_INLINE void convert_run(LaneOf<T>* to, const T* from, int64_t count, double scale) {
  const LaneTag<T> d;
  constexpr int64_t kStep = kLanes<LaneOf<T>>;
  const auto factor = hn::Set(d, static_cast<LaneOf<T>>(scale));
  if (count == kPadded) {
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kPadded; i += kStep) hn::Store(hn::Mul(load_lanes(from + i), factor), d, to + i);
  } else {
    for (int64_t i = 0; i < kPadded; i += kStep)
      hn::Store(hn::Mul(load_lanes(from + i, std::max<int64_t>(count - i, 0)), factor), d, to + i);
  }
}

/// The block with adjacent columns: where it is if they are, else transposed into `spare`.
template <class T>
HWY_INLINE std::pair<const T*, int64_t> with_adjacent_columns(Matrix from, int64_t rows, int64_t columns,
                                                              T* spare, int64_t pitch, TileCopy copy) {
  if (from.strides.lane == 1) return {reinterpret_cast<const T*>(from.data), from.strides.line};
  copy(spare, {pitch, 1}, from.data, from.strides, rows, columns);
  return {spare, pitch};
}

/// Calls `pack(row, values)` for each row of a block of `a`, with its values adjacent.
template <class T, class Pack>
HWY_INLINE void each_row_of_a(const char* const* starts, int64_t k_stride, int64_t rows, int64_t depth,
                              TileCopy copy, Pack pack) {
  HWY_ALIGN T spare[kAmxRows * kDepth];
  if (k_stride != 1) copy(spare, {kDepth, 1}, starts[0], {1, k_stride}, rows, depth);
  for (int64_t row = 0; row < rows; ++row)
    pack(row, k_stride == 1 ? reinterpret_cast<const T*>(starts[row]) : spare + row * kDepth);
}

template <class T>
void pack_a(char* to, const char* const* starts, int64_t k_stride, int64_t rows, int64_t depth, double scale,
            TileCopy copy) {
  each_row_of_a<T>(starts, k_stride, rows, depth, copy, [&](int64_t row, const T* values) HWY_ATTR {
    convert_run<kDepth>(reinterpret_cast<LaneOf<T>*>(to) + row * kDepth, values, depth, scale);
  });
}

template <class T>
void pack_b(char* to, Matrix from, int64_t depth, int64_t columns, double scale, TileCopy copy) {
  constexpr int64_t kWidth = kColumns<LaneOf<T>>;
  HWY_ALIGN T spare[kDepth * kWidth];
  const auto [values, pitch] = with_adjacent_columns<T>(from, depth, columns, spare, kWidth, copy);
  for (int64_t k = 0; k < depth; ++k)
    convert_run<kWidth>(reinterpret_cast<LaneOf<T>*>(to) + k * kWidth, values + k * pitch, columns, scale);
}

void pack_a_pairs(char* to, const char* const* starts, int64_t k_stride, int64_t rows, int64_t depth,
                  double /*scale*/, TileCopy copy) {
  const hn::ScalableTag<uint16_t> d;
  each_row_of_a<uint16_t>(
      starts, k_stride, rows, depth, copy, [&](int64_t row, const uint16_t* values) HWY_ATTR {
        for (int64_t i = 0; i < kDepth; i += kLanes<uint16_t>) {
          hn::Store(depth == kDepth ? hn::LoadU(d, values + i)
                                    : hn::LoadN(d, values + i, std::max<int64_t>(depth - i, 0)),
                    d, reinterpret_cast<uint16_t*>(to) + row * kDepth + i);
        }
      });
}

void pack_b_pairs(char* to, Matrix from, int64_t depth, int64_t columns, double /*scale*/, TileCopy copy) {
  const hn::ScalableTag<uint16_t> d;
  constexpr int64_t kWidth = kColumns<float>;
  HWY_ALIGN uint16_t spare[kDepth * kWidth];
  const auto [values, pitch] = with_adjacent_columns<uint16_t>(from, depth, columns, spare, kWidth, copy);
  for (int64_t k = 0; k < depth; k += 2) {
    const auto even = hn::LoadN(d, values + k * pitch, columns);
    const auto odd = k + 1 < depth ? hn::LoadN(d, values + (k + 1) * pitch, columns) : hn::Zero(d);
    hn::StoreInterleaved2(even, odd, d, reinterpret_cast<uint16_t*>(to) + k * kWidth);
  }
}

// A complex product is a real one with twice the k and twice the columns: `a` is read as it lies,
// and each element of `b` becomes the block ((re, im), (-im, re)).

void pack_a_complex(char* to, const char* const* starts, int64_t k_stride, int64_t rows, int64_t depth,
                    double /*scale*/, TileCopy copy) {
  each_row_of_a<uint64_t>(starts, k_stride, rows, depth, copy,
                          [&](int64_t row, const uint64_t* values) HWY_ATTR {
                            convert_run<kDepth>(reinterpret_cast<float*>(to) + row * kDepth,
                                                reinterpret_cast<const float*>(values), 2 * depth, 1);
                          });
}

void pack_b_complex(char* to, Matrix from, int64_t depth, int64_t columns, double /*scale*/, TileCopy copy) {
  const hn::ScalableTag<float> d;
  constexpr int64_t kWidth = kColumns<float>;
  HWY_ALIGN uint64_t spare[kDepth * kWidth / 4];
  const auto [values, pitch] = with_adjacent_columns<uint64_t>(from, depth, columns, spare, kWidth / 2, copy);
  for (int64_t k = 0; k < depth; ++k) {
    float* row = reinterpret_cast<float*>(to) + 2 * k * kWidth;
    convert_run<kWidth>(row, reinterpret_cast<const float*>(values + k * pitch), 2 * columns, 1);
    for (int64_t i = 0; i < kWidth; i += kLanes<float>) {
      const auto swapped = hn::Reverse2(d, hn::Load(d, row + i));
      hn::Store(hn::OddEven(swapped, hn::Neg(swapped)), d, row + kWidth + i);
    }
  }
}

void multiply_complex(const Microkernel::Tile& tile) {
  Microkernel::Tile real = tile;
  real.total_depth *= 2;
  real.column_count *= 2;
  multiply<float, false>(real);
}

template <class T>
Microkernel real_microkernel() {
  using Sum = LaneOf<T>;
  return {kRows,
          kColumns<Sum>,
          kDepth,
          kRows * kDepth * sizeof(Sum),
          kColumns<Sum> * kDepth * sizeof(Sum),
          pack_a<T>,
          pack_b<T>,
          multiply<Sum, false>,
          sizeof(T)};
}

}  // namespace

Microkernel choose_microkernel(Dtype dtype, bool scaled) {
  const Microkernel single = real_microkernel<float>();
  if (dtype == complex64) {
    return {kRows,
            single.columns / 2,
            kDepth / 2,
            single.a_block_bytes,
            single.b_block_bytes,
            pack_a_complex,
            pack_b_complex,
            multiply_complex,
            8};
  }
#if HWY_ARCH_X86_64 && HWY_NATIVE_DOT_BF16
  if (dtype == bfloat16 && !scaled && amx::usable()) {
    return {kAmxRows,
            single.columns,
            kDepth,
            kAmxRows * amx::kRowBytes,
            single.b_block_bytes / 2,
            pack_a_pairs,
            pack_b_pairs,
            multiply_with_amx,
            2,
            true};
  }
#endif
  if constexpr (HWY_NATIVE_DOT_BF16) {
    if (dtype == bfloat16 && !scaled) {
      return {kRows,
              single.columns,
              kDepth,
              single.a_block_bytes / 2,
              single.b_block_bytes / 2,
              pack_a_pairs,
              pack_b_pairs,
              multiply<float, true>,
              2};
    }
  }
  if (is_half(dtype))
    return dtype == float16 ? real_microkernel<float16_t>() : real_microkernel<bfloat16_t>();
  return dtype == float64 ? real_microkernel<double>() : single;
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_microkernel);
Microkernel microkernel(Dtype dtype, bool scaled) {
  return HWY_DYNAMIC_DISPATCH(choose_microkernel)(dtype, scaled);
}

}  // namespace wootz::cpu
#endif
