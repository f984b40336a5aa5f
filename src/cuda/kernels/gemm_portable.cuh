// The GEMM for sm_80 and later, for any dtype, alignment and mask. Eight warps share a tile of 128
// by 128, and each has two cells of 32 by 32 that it multiplies or skips on their own: with
// mma.sync for half types, and with FMA for the others.

#pragma once

#include "tiles.cuh"

namespace portable {

constexpr int kThreads = 256;
constexpr int kCell = 32;
constexpr int kStages = 3;
constexpr int kChunkBytes = 16;

/// One operand's part of a stage, as it lies in memory: 128 rows by 64 bytes of k.
template <class T, bool kAlongK>
struct Panel {
  static constexpr int kChunk = kChunkBytes / sizeof(T);
  static constexpr int kDepth = 4 * kChunk;
  // A chunk of padding puts neighbouring lines in different banks.
  static constexpr int kPitch = (kAlongK ? kDepth : kTileRows) + kChunk;
  static constexpr bool along_k = kAlongK;

  __forceinline__ T* at(int row, int k) { return elements + (kAlongK ? row * kPitch + k : k * kPitch + row); }

  alignas(kChunkBytes) T elements[kTileRows * (kDepth + kChunk)];
};

/// A thread's two chunks of each panel of one operand.
template <class T, bool kAlongK, bool kAligned>
struct Loader {
  using Panel = portable::Panel<T, kAlongK>;
  static constexpr int kChunk = Panel::kChunk, kPerLine = Panel::kPitch / kChunk - 1;
  static __forceinline__ int line(int chunk) { return (chunk * kThreads + threadIdx.x) / kPerLine; }
  static __forceinline__ int along() { return threadIdx.x % kPerLine * kChunk; }
  static __forceinline__ int row(int chunk) { return kAlongK ? line(chunk) : along(); }
  static __forceinline__ int k(int chunk) { return kAlongK ? along() : line(chunk); }

  /// Lane `first_box + i` holds the start of the operand's box i in `start`.
  __forceinline__ Loader(const T* matrix, Index pitch, Index row_end, Index start, int first_box)
      : pitch(pitch) {
#pragma unroll
    for (int chunk = 0; chunk < 2; ++chunk) {
      const Index first = __shfl_sync(kWholeWarp, start, first_box + row(chunk) / kCell) + row(chunk) % kCell;
      rows[chunk] = int(op::minimum(row_end - first, Index(kChunk)));
      sources[chunk] = matrix + (kAlongK ? first * pitch + k(chunk) : k(chunk) * pitch + first);
    }
  }

  /// Loads the boxes whose bits are set. What lies outside the matrix or the range of k becomes zero.
  __forceinline__ void load(Panel& panel, u32 boxes, Index first_k, Index k_begin, Index k_end) const {
    const bool whole = first_k >= k_begin && first_k + Panel::kDepth <= k_end;
#pragma unroll
    for (int chunk = 0; chunk < 2; ++chunk) {
      if ((boxes >> row(chunk) / kCell & 1) == 0) continue;
      T* to = panel.at(row(chunk), k(chunk));
      const T* from = sources[chunk] + (kAlongK ? first_k : first_k * pitch);
      if (kAligned && whole && rows[chunk] >= (kAlongK ? 1 : kChunk)) {
        copy_async(to, from);
        continue;
      }
      Pack<T, kChunk> values;
#pragma unroll
      for (int j = 0; j < kChunk; ++j) {
        const Index at = first_k + k(chunk) + (kAlongK ? j : 0);
        values.of[j] = (kAlongK ? 0 : j) < rows[chunk] && at >= k_begin && at < k_end ? from[j] : T{};
      }
      *reinterpret_cast<Pack<T, kChunk>*>(to) = values;
    }
  }

  Index pitch;
  const T* sources[2];
  /// How many of the rows from each chunk's first are inside the matrix.
  int rows[2];
};

/// A thread's one run of each panel of a quantized p. It is decoded a step of k after it is loaded.
template <class Kernel, bool kQuantized = Kernel::kQuantized>
struct Decoder {
  using Panel = portable::Panel<typename Kernel::Element, Kernel::kPAlongK>;
  static constexpr int kCount = 2 * Panel::kChunk, kPerLine = (Panel::kPitch - Panel::kChunk) / kCount;
  static __forceinline__ int row() {
    return Panel::along_k ? threadIdx.x / kPerLine : threadIdx.x % kPerLine * kCount;
  }
  static __forceinline__ int k() {
    return Panel::along_k ? threadIdx.x % kPerLine * kCount : threadIdx.x / kPerLine;
  }

  __forceinline__ void load(const Kernel& kernel, Index matrix, Index first_row, Index first_k) {
    codes::load_run(run, kernel, matrix, first_row + row(), first_k + k());
  }
  __forceinline__ void store(Panel& panel) const {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      reinterpret_cast<Word<16>*>(panel.at(row(), k()))[i] =
          run.template chunk<typename Kernel::Element>(i * Panel::kChunk);
  }

  codes::Run<Kernel, kCount> run;
};
template <class Kernel>
struct Decoder<Kernel, false> {};

/// A cell's sums as tensor cores hold them.
template <class T>
struct TensorCell {
  /// Four 8 by 8 matrices: rows 0 and 8 at k 0, then both at k 8.
  template <class Panel>
  static __forceinline__ void fetch(u32 (&r)[4], Panel& panel, int row, int k) {
    const int lane = threadIdx.x % 32;
    row += lane & 8;
    k += lane / 16 * 8;
    load_matrices<!Panel::along_k>(
        r, Panel::along_k ? panel.at(row + lane % 8, k) : panel.at(row, k + lane % 8));
  }

  /// For `kCount` cells, one below the other.
  template <int kCount, class P, class Q>
  static __forceinline__ void add_product(TensorCell* cells, P& p, int row, Q& q, int column) {
#pragma unroll
    for (int k = 0; k < P::kDepth; k += 16) {
      u32 x[4], b[2][4];
      fetch(b[0], q, column, k);
      fetch(b[1], q, column + 16, k);
#pragma unroll
      for (int i = 0; i < 8 * kCount; ++i) {
        if (i % 4 == 0) fetch(x, p, row + 4 * i, k);
        f32* d = cells[i / 8].sums + i % 8 * 4;
        const u32* y = b[i / 2 % 2] + i % 2;
        mma<T>(d, x, y[0], y[2]);
      }
    }
  }

  template <class P, class Q, class Square>
  __forceinline__ void put(const Square& square) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 32; i += 2)
      square.put_pair(i / 16 * 16 + (i & 2) * 4 + lane / 4, i / 4 % 4 * 8 + lane % 4 * 2, sums[i],
                      sums[i + 1]);
  }

  f32 sums[32] = {};
};

/// A cell's sums for FMA: each thread has 8 rows by 4 columns.
template <class T>
struct ScalarCell {
  static constexpr int kChunk = kChunkBytes / sizeof(T);

  /// The i-th row of one of `kSharers` threads, chosen so that their loads hit different banks.
  template <class Panel, int kSharers>
  static __forceinline__ int row_of(int thread, int i) {
    return Panel::along_k ? thread + i * kSharers : (i / kChunk * kSharers + thread) * kChunk + i % kChunk;
  }

  template <int kCount, class Panel>
  static __forceinline__ void fetch(T (&values)[kCount][kChunk], Panel& panel, int first, int thread, int k) {
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      const int i = Panel::along_k ? n : n / kChunk * kChunk, step = Panel::along_k ? 0 : n % kChunk;
      const auto chunk = *reinterpret_cast<const Pack<T, kChunk>*>(
          panel.at(first + row_of<Panel, kCell / kCount>(thread, i), k + step));
#pragma unroll
      for (int j = 0; j < kChunk; ++j) (Panel::along_k ? values[i][j] : values[i + j][step]) = chunk.of[j];
    }
  }

  template <int kCount, class P, class Q>
  static __forceinline__ void add_product(ScalarCell* cells, P& p, int row, Q& q, int column) {
#pragma unroll 2
    for (int k = 0; k < P::kDepth; k += kChunk) {
      T a[8][kChunk], b[4][kChunk];
      fetch(b, q, column, threadIdx.x % 8, k);
#pragma unroll
      for (int cell = 0; cell < kCount; ++cell) {
        fetch(a, p, row + cell * kCell, threadIdx.x / 8 % 4, k);
#pragma unroll
        for (int n = 0; n < 32 * kChunk; ++n) {
          const int i = P::along_k ? n / (4 * kChunk) : n / 4 % 8,
                    step = P::along_k ? n / 4 % kChunk : n / 32;
          T& sum = cells[cell].sums[4 * i + n % 4];
          sum = multiply_add(a[i][step], b[n % 4][step], sum);
        }
      }
    }
  }

  template <class P, class Q, class Square>
  __forceinline__ void put(const Square& square) const {
#pragma unroll
    for (int i = 0; i < 32; ++i)
      square.put(row_of<P, 4>(threadIdx.x / 8 % 4, i / 4), row_of<Q, 8>(threadIdx.x % 8, i % 4), sums[i]);
  }

  T sums[32] = {};
};

/// With `kTogether` 2, no mask tells a warp's two cells apart, and they share their loads of q.
template <class Kernel, template <class> class CellOf, bool kPAligned, bool kQAligned, bool kScaled,
          int kTogether>
__forceinline__ void gemm(const Kernel& kernel) {
  using T = typename Kernel::Element;
  using Sum = typename Kernel::Sum;
  using Cell = CellOf<T>;
  using P = Panel<T, Kernel::kPAlongK>;
  using Q = Panel<T, Kernel::kQAlongK>;
  using Work = ::Work<Kernel, kCell, kCell, kTileRows, P::kDepth>;
  struct Stage {
    P p;
    Q q;
  };
  extern __shared__ __align__(16) char memory[];
  auto* stages = reinterpret_cast<Stage*>(memory);

  if (blockIdx.x >= Work::count(kernel)) return;
  Work work(kernel, blockIdx.x);
  const T* q = kernel.q + work.site.q;
  if constexpr (Kernel::kGrouped) q = kernel.groups->in_place ? q : kernel.sorted;
  const Loader<T, P::along_k, kPAligned> p_loader(
      kernel.p + work.site.p, P::along_k ? kernel.p_row : kernel.p_k, kernel.rows, work.start, 0);
  const Loader<T, Q::along_k, kQAligned> q_loader(q, Q::along_k ? kernel.q_row : kernel.q_k, work.column_end,
                                                  work.start, Work::kPBoxes);
  // The four warps that share rows sit on different schedulers, so dead rows idle none of those.
  const int warp = threadIdx.x / 32, first_cell = warp / 4 * 2, q_box = Work::kPBoxes + warp % 4;
  const Index first_row = work.first_row + first_cell * kCell,
              column = __shfl_sync(kWholeWarp, work.start, q_box);
  Cell cells[2];
  bool wanted[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    wanted[i] = first_row + i * kCell < kernel.rows && column < work.column_end &&
                work.site.of_out.at(first_row + i * kCell, column) != 0;
  }

  // The steps whose loads are under way, oldest first. One with no boxes is past the end.
  struct Step {
    Index k;
    u32 boxes;
  } queue[kStages] = {};
  for (int turn = 0;; ++turn) {
    await_copies<kStages - 2>();
    __syncthreads();
#pragma unroll
    for (int i = 0; i + 1 < kStages; ++i) queue[i] = queue[i + 1];
    const Step now = queue[0];
    if (turn >= kStages - 1 && now.boxes == 0) break;

    Step& later = queue[kStages - 1];
    [[maybe_unused]] Decoder<Kernel> decoder;
    if (work.next(later.k, later.boxes)) {
      Stage& stage = stages[turn % kStages];
      if constexpr (Kernel::kQuantized) {
        decoder.load(kernel, work.site.p, work.first_row, later.k);
      } else {
        p_loader.load(stage.p, later.boxes, later.k, work.site.k_begin, work.site.k_end);
      }
      q_loader.load(stage.q, later.boxes >> Work::kPBoxes, later.k, work.site.k_begin, work.site.k_end);
    } else {
      later.boxes = 0;
    }
    commit_copies();

    Stage& stage = stages[(turn + 1) % kStages];
#pragma unroll
    for (int i = 0; i < 2; i += kTogether) {
      if (!wanted[i] || (now.boxes >> (first_cell + i) & now.boxes >> q_box & 1) == 0) continue;
      Cell part;
      Cell::template add_product<kTogether>(kScaled ? &part : cells + i, stage.p, (first_cell + i) * kCell,
                                            stage.q, warp % 4 * kCell);
      if constexpr (kScaled) {
        const Sum scale =
            Sum(work.site.of_p.at(first_row + i * kCell, now.k)) * Sum(work.site.of_q.at(column, now.k));
#pragma unroll
        for (int j = 0; j < 32; ++j) cells[i].sums[j] = multiply_add(part.sums[j], scale, cells[i].sums[j]);
      }
    }
    if constexpr (Kernel::kQuantized) {
      if (later.boxes != 0) decoder.store(stages[turn % kStages].p);
    }
  }

  const Square<Kernel, kCell> square{reinterpret_cast<Sum*>(memory) + warp * kCell * kCell};
#pragma unroll 1
  for (int i = 0; i < 2; ++i) {
    __syncwarp();
    i == 0 ? cells[0].template put<P, Q>(square) : cells[1].template put<P, Q>(square);
    __syncwarp();
    square.template finish<32, false>(kernel, threadIdx.x % 32, work.batch, first_row + i * kCell,
                                      work.column_end, column, column);
  }
}

}  // namespace portable
