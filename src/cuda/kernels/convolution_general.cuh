// Any convolution, or its weight's gradient, as a tiled product whose loads find their own pixels
// and taps. It is for what cuDNN lacks: a stride on a dilated input, huge arrays, and
// accurate sums over very long filters.

#pragma once

#include "types.cuh"

namespace general {

constexpr int kSide = 64, kDepth = 16, kCell = 4;
// Sums are made in blocks of this many steps.
constexpr int kStepsPerBlock = 32;

/// A pixel, or a tap and a channel: its place along each axis of the dilated input, and its offsets.
struct Place {
  Index z, y, x, in_input, in_other;
};

template <class Kernel>
__forceinline__ Place pixel_at(const Kernel& k, Index pixel) {
  Place place{0, 0, 0, 0, pixel * k.groups.value * k.out_channels};
  place.x = k.x_outputs.take_from(pixel) * k.x_stride - k.x_padding;
  place.y = k.y_outputs.take_from(pixel) * k.y_stride - k.y_padding;
  place.z = k.z_outputs.take_from(pixel) * k.z_stride - k.z_padding;
  place.in_input = pixel * k.z_inputs * k.y_inputs * k.x_inputs * k.groups.value * k.in_channels.value;
  return place;
}

template <class Kernel>
__forceinline__ Place term_at(const Kernel& k, Index term) {
  const Index channel = k.in_channels.take_from(term), x = k.x_taps.take_from(term),
              y = k.y_taps.take_from(term);
  return {term * k.z_dilation, y * k.y_dilation, x * k.x_dilation, channel,
          channel * k.in_stride + term * k.z_tap_stride + y * k.y_tap_stride + x * k.x_tap_stride};
}

/// Turns a place in the dilated input into an index, and returns whether there is one.
__forceinline__ bool undilate(Index& at, const Divisor<Index>& gap, Index length) {
  return at >= 0 && gap.take_from(at) == 0 && at < length;
}

/// Rows are pixels and the sum is over terms, or with `kMakesWeight` the other way around.
template <bool kMakesWeight, class Kernel>
__forceinline__ void convolve(const Kernel& k) {
  using T = typename Kernel::Element;
  using Sum = decltype(widen(T{}));
  __shared__ Sum left[kDepth][kSide + 1], right[kDepth][kSide + 1];

  Index part = blockIdx.x;
  const Index first_column = k.column_tiles.take_from(part) * kSide,
              first_row = k.row_tiles.take_from(part) * kSide;
  const Index group = k.groups.take_from(part);
  const Index begin = part * k.part_depth,
              end = begin + k.part_depth < k.depth ? begin + k.part_depth : k.depth;
  const T* input = k.input + group * k.in_channels.value;
  const T* factors = kMakesWeight ? k.output + group * k.out_channels : k.weight + group * k.group_stride;
  const auto row_at = [&](Index row) { return kMakesWeight ? term_at(k, row) : pixel_at(k, row); };

  // A thread loads one step of the sum for a few rows and columns, and makes a cell of the result.
  const int low = threadIdx.x % kDepth, high = threadIdx.x / kDepth;
  Place rows[kCell];
#pragma unroll
  for (int i = 0; i < kCell; ++i) rows[i] = row_at(first_row + high + i * kDepth);
  f64 totals[kCell][kCell] = {};
  Sum sums[kCell][kCell] = {};
  for (Index first = begin, step = 1; first < end; first += kDepth, ++step) {
    const bool live = first + low < end;
    const Place inner = kMakesWeight ? pixel_at(k, first + low) : term_at(k, first + low);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCell; ++i) {
      const int line = high + i * kDepth;
      Index z = rows[i].z + inner.z, y = rows[i].y + inner.y, x = rows[i].x + inner.x;
      const bool inside = live && first_row + line < k.rows && undilate(z, k.z_gap, k.z_inputs) &&
                          undilate(y, k.y_gap, k.y_inputs) && undilate(x, k.x_gap, k.x_inputs);
      left[low][line] =
          !inside
              ? Sum(0)
              : widen(input[((z * k.y_inputs + y) * k.x_inputs + x) * k.groups.value * k.in_channels.value +
                            rows[i].in_input + inner.in_input]);
      const Index column = first_column + line;
      right[low][line] = live && column < k.out_channels
                             ? widen(factors[inner.in_other + column * (kMakesWeight ? 1 : k.out_stride)])
                             : Sum(0);
    }
    __syncthreads();
#pragma unroll 4
    for (int j = 0; j < kDepth; ++j) {
#pragma unroll
      for (int n = 0; n < kCell * kCell; ++n) {
        Sum& sum = sums[n / kCell][n % kCell];
        sum = fma(left[j][high + n / kCell * kDepth], right[j][low + n % kCell * kDepth], sum);
      }
    }
    if (step % kStepsPerBlock != 0 && first + kDepth < end) continue;
#pragma unroll
    for (int n = 0; n < kCell * kCell; ++n) {
      totals[n / kCell][n % kCell] += sums[n / kCell][n % kCell];
      sums[n / kCell][n % kCell] = 0;
    }
  }

#pragma unroll
  for (int n = 0; n < kCell * kCell; ++n) {
    const int i = n / kCell;
    const Index column = first_column + low + n % kCell * kDepth;
    if (first_row + high + i * kDepth >= k.rows || column >= k.out_channels) continue;
    if constexpr (kMakesWeight) {
      k.sums[part * k.part_size + group * k.group_stride + column * k.out_stride + rows[i].in_other] =
          totals[i][n % kCell];
    } else {
      k.output[rows[i].in_other + group * k.out_channels + column] = to<T>(Sum(totals[i][n % kCell]));
    }
  }
}

}  // namespace general
