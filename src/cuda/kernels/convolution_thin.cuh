// Convolutions of half types with few input channels, on tensor cores. A block takes one panel of
// output channels, and stages tile after tile of the input in shared memory. A term is a pair of
// channels at a tap, and is read from the stage at its own offset plus its pixel's.

#pragma once

#include "tensor_cores.cuh"

namespace thin {

// As many as a tile has pixels, at most.
constexpr int kThreads = 256;

template <class T>
__forceinline__ u32 pair_of(const T* first, Index step, bool has_first, bool has_second) {
  return (has_first ? u32(first->bits) : 0) | (has_second ? u32(first[step].bits) << 16 : 0);
}

/// The input that a tile reads, at the start of shared memory.
template <class Kernel, int kChannels, int kPixelWords, bool kInChunks>
struct Stage {
  static constexpr int kPairs = (kChannels + 1) / 2;

  static __forceinline__ u32* words() {
    extern __shared__ __align__(16) u32 memory[];
    return memory;
  }

  struct Term {
    __forceinline__ Term(const Kernel& k, int number) {
      const int channel = number % kPairs * 2;
      Index y = number / kPairs;
      const Index x = k.x_taps.take_from(y);
      staged = y < k.y_taps.value
                   ? (y * k.y_dilation * k.staged_width.value + x * k.x_dilation) * kPixelWords + channel / 2
                   : -1;
      in_weight = y * k.y_tap_stride + x * k.x_tap_stride + channel * k.in_stride;
      is_whole = channel + 1 < kChannels;
    }
    /// -1 for a term past the end.
    int staged;
    Index in_weight;
    bool is_whole;
  };

  struct Pixel {
    /// -1 for a pixel outside the tile or the output.
    int staged;
    Index in_output;
  };

  /// Starts to copy the tile's input.
  __forceinline__ Stage(const Kernel& k, Index tile) : k(k), image(tile) {
    left = k.tiles_across.take_from(image) * k.tile_width.value;
    top = k.tiles_down.take_from(image) * k.tile_height;
    constexpr int kParts = kInChunks ? kChannels / 8 : kPairs, kPartChannels = kInChunks ? 8 : 2;
    const auto* input = k.input + image * k.y_inputs * k.x_inputs * kChannels;
    const int count = k.staged_height * k.staged_width.value * kParts;
    // Loads go first and stores after, so that several are under way.
    constexpr int kAtOnce = kInChunks ? 1 : 6;
    for (int first = threadIdx.x; first < count; first += kAtOnce * kThreads) {
      u32 pairs[kAtOnce];
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        const u32 i = first + j * kThreads;
        const int channel = i % kParts * kPartChannels;
        Index y = i / kParts;
        const Index x = k.staged_width.take_from(y) + left * k.x_stride - k.x_padding;
        y += top * k.y_stride - k.y_padding;
        const bool inside = i < count && y >= 0 && y < k.y_inputs && x >= 0 && x < k.x_inputs;
        const auto* from = input + (inside ? (y * k.x_inputs + x) * kChannels + channel : 0);
        if constexpr (kInChunks) {
          copy_async(words() + i / kParts * kPixelWords + channel / 2, from, inside);
        } else {
          pairs[j] = pair_of(from, 1, inside, inside && channel + 1 < kChannels);
        }
      }
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        if (!kInChunks && first + j * kThreads < count) words()[first + j * kThreads] = pairs[j];
      }
    }
  }

  static __forceinline__ void await() {
    commit_copies();
    await_copies<0>();
    __syncthreads();
  }

  __forceinline__ Pixel pixel(Index y) const {
    const Index x = k.tile_width.take_from(y);
    if (y >= k.tile_height || top + y >= k.y_outputs.value || left + x >= k.x_outputs.value) return {-1, 0};
    return {int((y * k.y_stride * k.staged_width.value + x * k.x_stride) * kPixelWords),
            ((image * k.y_outputs.value + top + y) * k.x_outputs.value + left + x) * k.out_channels};
  }

  const Kernel& k;
  Index image, top, left;
};

/// Lays a panel out as the lanes read it, with its columns in the order that leaves each thread with
/// eight adjacent sums.
template <class Stage, int kColumns, class Kernel>
__forceinline__ void load_weights(const Kernel& k, Index first_column, u32* weights, int* terms) {
#pragma unroll 4
  for (int i = threadIdx.x; i < k.steps * 8 * kColumns; i += kThreads) {
    const int lane = i / 4 % 32, cell = i / 128 % (kColumns / 16) * 2 + i / 2 % 2, step = i / (8 * kColumns);
    const typename Stage::Term term(k, step * 8 + i % 2 * 4 + lane % 4);
    const Index column = first_column + cell / 4 * 32 + lane / 8 * 8 + cell % 4 * 2 + lane / 4 % 2;
    const bool inside = term.staged >= 0 && column < k.out_channels;
    weights[i] = pair_of(k.weight + column * k.out_stride + term.in_weight, k.in_stride, inside,
                         inside && term.is_whole);
    if (cell == 0 && lane < 4) terms[step * 8 + lane * 2 + i % 2] = term.staged;
  }
}

/// A warp has 32 pixels. Each thread reads four of them, at two of the eight terms of a step.
template <class Stage, int kColumns, class Kernel>
__forceinline__ void make_output(const Kernel& k) {
  using T = typename Kernel::Element;
  constexpr int kCells = kColumns / 8, kPixels = 4;
  const int lane = threadIdx.x % 32, first_pixel = threadIdx.x - lane + lane / 4;
  Index sharer = blockIdx.x;
  const Index first_column = k.panels.take_from(sharer) * kColumns, column = first_column + lane % 4 * 8;
  u32* weights = Stage::words() + k.stage_words;
  int* terms = reinterpret_cast<int*>(weights + k.steps * 8 * kColumns);
  load_weights<Stage, kColumns>(k, first_column, weights, terms);

  for (Index tile = sharer; tile < k.tiles; tile += k.sharers) {
    __syncthreads();
    const Stage stage(k, tile);
    stage.await();
    if (threadIdx.x - lane >= k.tile_height * k.tile_width.value) continue;
    const u32* pixels[kPixels];
#pragma unroll
    for (int i = 0; i < kPixels; ++i)
      pixels[i] = Stage::words() + max(stage.pixel(first_pixel + i * 8).staged, 0);
    f32 sums[2][kCells][4] = {};
    const auto add_step = [&](int step, bool is_last) {
      const auto offsets = reinterpret_cast<const Pack<int, 2>*>(terms)[step * 4 + lane % 4];
      u32 values[2][4];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int offset = offsets.of[i / 2 % 2];
        values[i / 4][i % 4] = is_last && offset < 0 ? 0 : pixels[i / 4 * 2 + i % 2][offset];
      }
#pragma unroll
      for (int cell = 0; cell < kCells; cell += 2) {
        const auto factors = reinterpret_cast<const Word<16>*>(weights)[(step * kCells + cell) * 16 + lane];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          mma<T>(sums[i % 2][cell + i / 2], values[i % 2], factors.bits[i / 2 * 2],
                 factors.bits[i / 2 * 2 + 1]);
      }
    };
#pragma unroll 2
    for (int step = 0; step < k.steps - 1; ++step) add_step(step, false);
    add_step(k.steps - 1, true);

#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      const auto pixel = stage.pixel(first_pixel + i * 8);
#pragma unroll
      for (int run = 0; run < kColumns; run += 32) {
        Pack<T, 8> rounded;
#pragma unroll
        for (int j = 0; j < 8; ++j) rounded.of[j] = to<T>(sums[i / 2][run / 8 + j / 2][i % 2 * 2 + j % 2]);
        if (pixel.staged >= 0 && column + run < k.out_channels)
          rounded.template store<false>(k.output + pixel.in_output + column + run, 8);
      }
    }
  }
}

/// The sum is over pixels. Each warp has every column, and `kCells` cells of four terms.
template <class Stage, int kColumns, int kCells, class Kernel>
__forceinline__ void make_weight(const Kernel& k) {
  using T = typename Kernel::Element;
  // A chunk of padding puts neighbouring pixels in different banks.
  constexpr int kChunks = kColumns / 8, kPitch = kColumns + 8;
  const int lane = threadIdx.x % 32;
  Index sharer = blockIdx.x;
  const Index first_column = k.panels.take_from(sharer) * kColumns;
  T* outputs = reinterpret_cast<T*>(Stage::words() + k.stage_words);
  int* pixels = reinterpret_cast<int*>(outputs + kThreads * kPitch);
  const auto term_of = [&](int cell) {
    return typename Stage::Term(k, cell * 32 + threadIdx.x / 32 * 4 + lane % 4);
  };
  const u32* terms[kCells];
#pragma unroll
  for (int cell = 0; cell < kCells; ++cell) terms[cell] = Stage::words() + max(term_of(cell).staged, 0);

  f32 sums[kCells][kColumns / 16][4] = {};
  for (Index tile = sharer; tile < k.tiles; tile += k.sharers) {
    __syncthreads();
    const Stage stage(k, tile);
    pixels[threadIdx.x] = stage.pixel(threadIdx.x).staged;
#pragma unroll
    for (int round = 0; round < kChunks; ++round) {
      const int i = round * kThreads + threadIdx.x, column = i % kChunks * 8;
      const auto pixel = stage.pixel(i / kChunks);
      const bool inside = pixel.staged >= 0 && first_column + column < k.out_channels;
      copy_async(outputs + i / kChunks * kPitch + column,
                 k.output + (inside ? pixel.in_output + first_column + column : 0), inside);
    }
    stage.await();
    for (int first = 0; first < k.tile_height * k.tile_width.value; first += 16) {
      u32 factors[kCells][2];
#pragma unroll
      for (int i = 0; i < 2 * kCells; ++i) {
        const int offset = pixels[first + i % 2 * 8 + lane / 4];
        // A word holds two channels of a pixel, and the product wants two pixels of a channel.
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
                     : "=r"(factors[i / 2][i % 2])
                     : "r"(offset < 0 ? 0 : terms[i / 2][offset]));
      }
#pragma unroll
      for (int row = 0; row < kColumns / 16; ++row) {
        u32 values[4];
        load_matrices<true>(values,
                            outputs + (first + lane / 16 * 8 + lane % 8) * kPitch + row * 16 + (lane & 8));
#pragma unroll
        for (int cell = 0; cell < kCells; ++cell)
          mma<T>(sums[cell][row], values, factors[cell][0], factors[cell][1]);
      }
    }
  }

#pragma unroll
  for (int cell = 0; cell < kCells; ++cell) {
    const auto term = term_of(cell);
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) {
      const Index column = first_column + i / 2 * 8 + lane / 4;
      if (term.staged >= 0 && column < k.out_channels && (i % 2 == 0 || term.is_whole))
        k.sums[sharer * k.part_size + column * k.out_stride + term.in_weight + i % 2 * k.in_stride] =
            sums[cell][i / 4][i % 4];
    }
  }
}

}  // namespace thin
