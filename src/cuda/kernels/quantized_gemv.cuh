// A quantized matrix p times the few vectors of q. The matrix goes from memory to registers, and is
// decoded there once for all of a block's vectors.

#pragma once

#include "product.cuh"
#include "tensor_cores.cuh"

namespace quantized {

constexpr int kMostThreads = 256;

/// A block's rows of p and its vectors. Blocks that share rows are neighbours, and so share L2 too.
template <class Kernel, int kVectors>
struct Part {
  __forceinline__ Part(const Kernel& kernel, int rows) {
    Index item = blockIdx.x;
    if constexpr (Kernel::kGrouped) {
      first_row = kernel.row_tiles.take_from(item) * rows;
      if (item >= kernel.groups->tile_count) return;
      const Groups::Tile tile = kernel.groups->tiles[item];
      site = {tile.matrix * kernel.p_step, 0, 0, kernel.depth};
      first_vector = tile.first;
      vectors = int(::min(tile.last - tile.first, Index(kVectors)));
      q = kernel.groups->in_place ? kernel.q : kernel.sorted;
    } else {
      first_vector = kernel.vector_tiles.take_from(item) * kVectors;
      first_row = kernel.row_tiles.take_from(item) * rows;
      batch = item;
      site = kernel.locate(batch);
      vectors = int(::min(kernel.columns - first_vector, Index(kVectors)));
      q = kernel.q + site.q;
    }
    q += first_vector * kernel.q_row;
  }

  /// The last one stands in for those beyond it.
  __forceinline__ const auto* vector(const Kernel& kernel, int v) const {
    return q + ::min(v, vectors - 1) * kernel.q_row;
  }

  __forceinline__ void finish(const Kernel& kernel, int row, int v, f32 sum) const {
    if (first_row + row >= kernel.rows || v >= vectors) return;
    Index column = first_vector + v;
    if constexpr (Kernel::kGrouped) {
      const Index own_row = kernel.member_rows.take_from(column);
      kernel.finish(kernel.order[column], own_row, first_row + row, {sum});
    } else {
      kernel.finish(batch, column, first_row + row, {sum});
    }
  }

  decltype(Kernel().locate(0)) site;
  Index batch, first_row, first_vector;
  /// 0 if the block has nothing to do.
  int vectors = 0;
  const typename Kernel::Element* q;
};

/// Adds each of `kCount` values over the warp. Lane i gets the sum of value number i * kCount / 32.
template <int kCount>
__forceinline__ f32 warp_sums(f32 (&values)[kCount]) {
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    const int half = kCount * step / 32;
    const bool upper = threadIdx.x & step;
    if (half == 0) values[0] += __shfl_xor_sync(kWholeWarp, values[0], step);
#pragma unroll
    for (int i = 0; i < half; ++i) {
      values[i] = (upper ? values[i + half] : values[i]) +
                  __shfl_xor_sync(kWholeWarp, upper ? values[i] : values[i + half], step);
    }
  }
  return values[0];
}

/// For lines along k, in float32. A thread keeps `kCount` values of each vector, and takes them through
/// the block's rows, `kAtOnce` at a time. Scales and biases are applied to its sums.
template <class Kernel, int kVectors, int kCount, int kAtOnce, bool kQAligned>
__forceinline__ void by_dots(const Kernel& kernel) {
  using Run = codes::Run<Kernel, kCount>;
  constexpr int kSums = kAtOnce * kVectors, kMostRows = 32;
  const int rows = int(kernel.block_rows), lane = threadIdx.x % 32;
  const Part<Kernel, kVectors> part(kernel, rows);
  __shared__ f32 of_warps[kMostThreads / 32][kMostRows * kVectors];
#pragma unroll 1
  for (Index first = part.site.k_begin; first < part.site.k_end; first += blockDim.x * kCount) {
    const Index k = first + threadIdx.x * kCount;
    Run runs[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) codes::load_run(runs[i], kernel, part.site.p, part.first_row + i, k);
    f32 x[kVectors][kCount], totals[kVectors][Run::kParts] = {};
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      Pack<typename Kernel::Element, kCount> values{};
      kQAligned ? values.template load<false>(part.vector(kernel, v) + k, part.site.k_end - k)
                : values.pick(part.vector(kernel, v), k, 1, part.site.k_end - k);
#pragma unroll
      for (int i = 0; i < kCount; ++i) totals[v][i / Run::kShared] += x[v][i] = widen(values.of[i]);
    }
#pragma unroll 1
    for (int row = 0; row < rows; row += kAtOnce) {
      f32 sums[kSums];
#pragma unroll
      for (int i = 0; i < kSums; ++i) {
        const Run& run = runs[i / kVectors];
        const int v = i % kVectors;
        sums[i] = Run::kAffine ? totals[v][0] * run.bias() : 0;
#pragma unroll
        for (int start = 0; start < kCount; start += Run::kShared) {
          f32 dot = Run::kRaise != 0 ? -Run::kRaise * totals[v][start / Run::kShared] : 0;
#pragma unroll
          for (int j = start; j < start + Run::kShared; ++j) dot = multiply_add(run.raised(j), x[v][j], dot);
          sums[i] = multiply_add(dot, run.scale(start), sums[i]);
        }
        if (v == kVectors - 1 && row + kAtOnce < rows)
          codes::load_run(runs[i / kVectors], kernel, part.site.p,
                          part.first_row + row + kAtOnce + i / kVectors, k);
      }
      const f32 sum = warp_sums(sums);
      f32& total = of_warps[threadIdx.x / 32][row * kVectors + lane * kSums / 32];
      if (lane % (32 / kSums) == 0) total = first == part.site.k_begin ? sum : total + sum;
    }
  }

  __syncthreads();
  for (int i = threadIdx.x; i < rows * kVectors; i += blockDim.x) {
    f32 sum = 0;
#pragma unroll 1
    for (int warp = 0; warp < blockDim.x / 32; ++warp) sum += of_warps[warp][i];
    part.finish(kernel, i / kVectors, i % kVectors, sum);
  }
}

/// For lines along the rows, in float32. A thread keeps `kCount` sums of each vector, and the threads
/// of a block that have the same rows share out k.
template <class Kernel, int kVectors, int kRows, int kCount>
__forceinline__ void by_combining(const Kernel& kernel) {
  using Run = codes::Run<Kernel, kCount>;
  constexpr int kAcross = kRows / kCount, kDown = kMostThreads / kAcross, kAtOnce = 4;
  const Part<Kernel, kVectors> part(kernel, kRows);
  const int across = threadIdx.x % kAcross, down = threadIdx.x / kAcross;
  f32 sums[kVectors][kCount] = {}, offsets[kVectors][Run::kParts] = {};
#pragma unroll 1
  for (Index first = part.site.k_begin + down; first < part.site.k_end; first += kAtOnce * kDown) {
    Run runs[kAtOnce];
    f32 x[kAtOnce][kVectors];
#pragma unroll
    for (int u = 0; u < kAtOnce; ++u) {
      const Index k = first + u * kDown;
      codes::load_run(runs[u], kernel, part.site.p, part.first_row + across * kCount, k);
#pragma unroll
      for (int v = 0; v < kVectors; ++v) x[u][v] = k < part.site.k_end ? widen(part.vector(kernel, v)[k]) : 0;
    }
#pragma unroll
    for (int i = 0; i < kAtOnce * kVectors; ++i) {
      const Run& run = runs[i / kVectors];
      const f32 weight = x[i / kVectors][i % kVectors];
#pragma unroll
      for (int j = 0; j < kCount; ++j)
        sums[i % kVectors][j] = multiply_add(run.raised(j), run.scale(j) * weight, sums[i % kVectors][j]);
#pragma unroll
      for (int j = 0; j < Run::kParts && Run::kRaise != 0; ++j) {
        f32& offset = offsets[i % kVectors][j];
        offset =
            multiply_add(multiply_add(run.scale(j * Run::kShared), -Run::kRaise, run.bias()), weight, offset);
      }
    }
  }

  __shared__ f32 parts[kDown][kAcross][kCount + 1];
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    __syncthreads();
#pragma unroll
    for (int j = 0; j < kCount; ++j) parts[down][across][j] = sums[v][j] + offsets[v][j / Run::kShared];
    __syncthreads();
    for (int row = threadIdx.x; row < kRows; row += kMostThreads) {
      f32 sum = 0;
#pragma unroll
      for (int i = 0; i < kDown; ++i) sum += parts[i][row / kCount][row % kCount];
      part.finish(kernel, row, v, sum);
    }
  }
}

/// For lines along k, in half types, on tensor cores. A warp has `kTiles` tiles of 16 rows; `kDown` warps
/// take different rows, and `kAlong` different k. At each of `kSteps` steps between barriers, the four
/// lanes that share a row have 32 adjacent values each. That is not the order in which `mma` numbers
/// k, but any order will do in which the vectors are read too.
template <class Kernel, int kVectors, int kTiles, int kDown, int kAlong, int kSteps>
__forceinline__ void by_tensor_cores(const Kernel& kernel) {
  using T = typename Kernel::Element;
  constexpr int kRun = 32, kStep = 4 * kRun, kStage = kAlong * kSteps * kStep, kChunks = kStage / 8;
  constexpr int kRows = 16 * kTiles * kDown, kThreads = 32 * kDown * kAlong, kGroups = kVectors / 8;
  const Part<Kernel, kVectors> part(kernel, kRows);
  if (part.vectors == 0) return;
  const int lane = threadIdx.x % 32, along = threadIdx.x / 32 % kAlong;
  const int row = threadIdx.x / 32 / kAlong * 16 * kTiles + lane / 4,
            own_k = along * kSteps * kStep + lane % 4 * kRun;

  // Two stages of the vectors. The exclusive or gives different banks to the eight lanes that read together.
  extern __shared__ __align__(16) char memory[];
  const auto chunk_at = [&](int stage, int v, int chunk) {
    return reinterpret_cast<Word<16>*>(memory) + (2 * v + stage) * kChunks +
           (chunk ^ (chunk >> 2 & 2) ^ (v & 1));
  };
  const auto copy_vectors = [&](int stage, Index first) {
#pragma unroll 1
    for (u32 i = threadIdx.x; i < part.vectors * kChunks; i += kThreads) {
      const int v = i / kChunks, chunk = i % kChunks;
      const Index k = first + 8 * chunk;
      const bool inside = k < part.site.k_end;
      copy_async(chunk_at(stage, v, chunk), part.q + (v * kernel.q_row + (inside ? k : 0)), inside);
    }
    commit_copies();
  };
  codes::Run<Kernel, kRun> runs[kSteps][2 * kTiles];
  const auto load_step = [&](int step, Index first) {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i)
      codes::load_run(runs[step][i], kernel, part.site.p, part.first_row + row + 8 * i,
                      first + own_k + step * kStep);
  };

#pragma unroll
  for (int step = 0; step < kSteps; ++step) load_step(step, part.site.k_begin);
  copy_vectors(0, part.site.k_begin);
  f32 sums[kTiles][kGroups][4] = {};
  int stage = 0;
#pragma unroll 1
  for (Index first = part.site.k_begin; first < part.site.k_end; first += kStage, stage ^= 1) {
    const bool more = first + kStage < part.site.k_end;
    await_copies<0>();
    __syncthreads();
    if (more) copy_vectors(stage ^ 1, first + kStage);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int j = 0; j < kRun; j += 8) {
        u32 p[kTiles][2][4];
#pragma unroll
        for (int i = 0; i < 8 * kTiles; ++i)
          p[i / 8][i / 4 % 2][i % 4] = runs[step][i / 8 * 2 + i % 2].template pair<T>(j + (i & 6));
#pragma unroll
        for (int v = 0; v < kGroups; ++v) {
          const Word<16> x =
              *(chunk_at(stage, ::min(8 * v + lane / 4, part.vectors - 1), lane % 4 * 4 + j / 8) +
                (along * kSteps + step) * kStep / 8);
#pragma unroll
          for (int i = 0; i < 2 * kTiles; ++i)
            mma<T>(sums[i % kTiles][v], p[i % kTiles][i / kTiles], x.bits[i / kTiles * 2],
                   x.bits[i / kTiles * 2 + 1]);
        }
      }
      if (more) load_step(step, first + kStage);
    }
  }

  // The padding spreads a warp's stores over the banks.
  auto* parts = reinterpret_cast<f32(*)[kAlong][kRows + 4]>(memory);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kTiles * kGroups * 4; ++i) {
    const int tile = i / (4 * kGroups), group = i / 4 % kGroups, v = 8 * group + lane % 4 * 2 + i % 2;
    if (v < part.vectors) parts[v][along][row + 16 * tile + (i & 2) * 4] = sums[tile][group][i % 4];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < part.vectors * kRows; i += kThreads) {
    f32 sum = 0;
#pragma unroll
    for (int each = 0; each < kAlong; ++each) sum += parts[i / kRows][each][i % kRows];
    part.finish(kernel, i % kRows, i / kRows, sum);
  }
}

}  // namespace quantized
