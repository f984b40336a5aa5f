// The parts of a tiled GEMM that do not depend on how tiles are loaded or multiplied: which tile a
// block takes, which steps of k it visits, and how its sums reach the epilogue.

#pragma once

#include "product.cuh"
#include "tensor_cores.cuh"

constexpr int kTileRows = 128;

/// A tile's rows of p and of q are cut into boxes, none of which straddles a block of a mask. The
/// boxes of p come first. A whole warp holds a `Work`, and lane i looks after box i.
///
/// An item is `kCluster` tiles, one for each block of a cluster: side by side, or with a quantized p,
/// which is the smaller load, one above the other.
template <class Kernel, int kPUnit, int kQUnit, int kTileColumns, int kDepth, int kCluster = 1>
struct Work {
  static constexpr int kPBoxes = kTileRows / kPUnit;
  static constexpr int kQBoxes = kTileColumns / kQUnit;
  static constexpr u32 kPBits = (1U << kPBoxes) - 1;
  static constexpr int kDown = Kernel::kQuantized ? kCluster : 1, kAcross = kCluster / kDown;
  using Site = decltype(Kernel().locate(0));

  static __forceinline__ Index count(const Kernel& kernel) {
    if constexpr (Kernel::kGrouped) return kernel.groups->tile_count * kernel.row_tiles.value;
    return kernel.tile_count;
  }

  __forceinline__ Work(const Kernel& kernel, Index item) {
    const int lane = threadIdx.x % 32;
    Index column_tile = 0, first_column;
    if constexpr (Kernel::kGrouped) {
      first_row = kernel.row_tiles.take_from(item) * kTileRows;
      const Groups::Tile tile = kernel.groups->tiles[item];
      batch = 0;
      site = {tile.matrix * kernel.p_step, 0, 0, kernel.depth};
      first_column = tile.first;
      column_end = tile.last;
    } else {
      // Tiles go down a band of columns, so that the band of q stays in L2.
      Index at = kernel.tiles_per_batch.take_from(item);
      batch = item;
      site = kernel.locate(batch);
      const Index in_band = kernel.tiles_per_band.take_from(at);
      const Index width = op::minimum(kernel.band, kernel.column_tiles - at * kernel.band);
      first_row = (in_band / width * kDown + blockIdx.x % kDown) * kTileRows;
      column_tile = (at * kernel.band + in_band % width) * kAcross + blockIdx.x % kAcross;
      first_column = column_tile * kTileColumns;
      column_end = kernel.columns;
    }
    start = lane < kPBoxes ? first_row + lane * kPUnit : first_column + (lane - kPBoxes) * kQUnit;
    // The blocks of a cluster all take the same steps, even one that is beyond the edge.
    bool inside = lane < kPBoxes ? kDown > 1 || start < kernel.rows : kAcross > 1 || start < column_end;
    if constexpr (decltype(site.of_out)::kPresent) pick_wanted_columns(kernel, column_tile, inside);
    wanted_ = __ballot_sync(kWholeWarp, inside && lane < kPBoxes + kQBoxes);
    window_ = site.k_begin / kDepth * kDepth - 32 * kDepth;
    if (!both_live(wanted_) || site.k_begin >= site.k_end) window_ = site.k_end;
    upcoming_ = live_boxes(window_ + (32 + lane) * kDepth);
  }

  /// The next step of k at which some box of p and some box of q are live, with a bit for each
  /// live box. False when there are no more.
  __forceinline__ bool next(Index& k, u32& boxes) {
    while (steps_ == 0) {
      if (window_ + 32 * kDepth >= site.k_end) return false;
      window_ += 32 * kDepth;
      boxes_ = upcoming_;
      steps_ = __ballot_sync(kWholeWarp, both_live(boxes_));
      // The masks are read a window ahead, which hides their latency.
      upcoming_ = live_boxes(window_ + (32 + threadIdx.x % 32) * kDepth);
    }
    const int step = __ffs(steps_) - 1;
    steps_ &= steps_ - 1;
    k = window_ + step * kDepth;
    boxes = __shfl_sync(kWholeWarp, boxes_, step);
    return true;
  }

  Index batch;
  Site site;
  Index first_row, column_end;
  /// The first row of p or q in this lane's box.
  Index start;

 private:
  static __forceinline__ bool both_live(u32 boxes) { return (boxes & kPBits) != 0 && boxes >> kPBoxes != 0; }

  __forceinline__ u32 live_boxes(Index k) const {
    u32 live = k < site.k_end ? wanted_ : 0;
#pragma unroll
    for (int box = 0; box < kPBoxes + kQBoxes; ++box) {
      if (box < kPBoxes ? !decltype(site.of_p)::kPresent : !decltype(site.of_q)::kPresent) continue;
      const Index at = __shfl_sync(kWholeWarp, start, box);
      const bool read = k < site.k_end && (wanted_ >> box & 1);
      live &= ~(u32(read && (box < kPBoxes ? site.of_p.at(at, k) == 0 : site.of_q.at(at, k) == 0)) << box);
    }
    return live;
  }

  /// Deals out a window's boxes of columns so that those which `mask_out` wants in any of these
  /// rows come first. They fill a few whole tiles, and the other tiles have no steps.
  __forceinline__ void pick_wanted_columns(const Kernel& kernel, Index column_tile, bool& wanted) {
    constexpr int kWords = 4, kTilesPerWindow = 32 * kWords / kQBoxes;
    const int lane = threadIdx.x % 32;
    const Index window = column_tile / kTilesPerWindow * kTilesPerWindow * kTileColumns;
    u32 live[kWords];
    int live_count = 0;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      const Index column = window + (32 * word + lane) * kQUnit;
      bool any = false;
#pragma unroll
      for (Index row = 0; row < kTileRows; row += kPUnit) {
        any |= column < kernel.columns && first_row + row < kernel.rows &&
               site.of_out.at(first_row + row, column) != 0;
      }
      live[word] = __ballot_sync(kWholeWarp, any);
      live_count += __popc(live[word]);
    }
    if (lane < kPBoxes) return;
    int rank = int(column_tile % kTilesPerWindow) * kQBoxes + lane - kPBoxes;
    wanted = rank < live_count;
    rank -= wanted ? 0 : live_count;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      const u32 candidates = wanted ? live[word] : ~live[word];
      if (rank >= 0 && rank < __popc(candidates))
        start = window + (32 * word + __fns(candidates, 0, rank + 1)) * kQUnit;
      rank -= __popc(candidates);
    }
  }

  /// The boxes that lie inside the matrices and that some wanted sum needs.
  u32 wanted_;
  /// Each lane holds the live boxes of one of a window's 32 steps.
  Index window_;
  u32 steps_ = 0, boxes_ = 0, upcoming_;
};

/// One sum, skipping exactly the blocks that the masks say.
template <class Kernel>
__noinline__ typename Kernel::Sum exact_sum(const Kernel& kernel, Index batch, Index row, Index column) {
  const auto site = kernel.locate(batch);
  typename Kernel::Sum sum = 0;
  for (Index k = site.k_begin; k < site.k_end && sum == sum; ++k) {
    if (site.of_p.at(row, k) == 0 || site.of_q.at(column, k) == 0) continue;
    sum = multiply_add(widen(kernel.p[site.p + row * kernel.p_row + k * kernel.p_k]),
                       widen(kernel.q[site.q + column * kernel.q_row + k * kernel.q_k]), sum);
  }
  return sum;
}

/// A square of sums in shared memory, on its way from the threads that made it to threads that
/// each take adjacent elements of the result.
template <class Kernel, int kSide>
struct Square {
  using Sum = typename Kernel::Sum;
  static constexpr bool kSwapped = Kernel::kSwapped;

  /// The exclusive or spreads over the banks the rows that a warp writes together.
  __forceinline__ Sum* place(int line, int lane) const {
    return sums + line * kSide + (lane ^ ((kSwapped ? line >> 1 : line) & 3) * 8);
  }
  __forceinline__ void put(int row, int column, Sum sum) const {
    *(kSwapped ? place(column, row) : place(row, column)) = sum;
  }
  __forceinline__ void put_pair(int row, int column, Sum first, Sum second) const {
    if constexpr (kSwapped) {
      put(row, column, first);
      put(row, column + 1, second);
    } else {
      *reinterpret_cast<Pack<Sum, 2>*>(place(row, column)) = {first, second};
    }
  }

  /// Its first 32 columns start at `left`, and any others at `right`. With `kPadded`, zeros stood
  /// in for some dead boxes; a NaN may then be zero times something that should have been skipped.
  template <int kThreads, bool kPadded>
  __forceinline__ void finish(const Kernel& kernel, int thread, Index batch, Index first_row,
                              Index column_end, Index left, Index right) const {
    constexpr int kRun = Kernel::kRun, kAcross = kSide / kRun;
    const int lane = thread % kAcross * kRun;
    // No block of a mask is smaller than half a side.
#pragma unroll 1
    for (int half = 0; half < kSide; half += 32) {
      const Index top = first_row + (kSwapped ? lane : half);
      const Index side = ((kSwapped ? half : lane) < 32 ? left : right) + (kSwapped ? 0 : lane % 32);
      if (top >= kernel.rows || side >= column_end) continue;
      Sum scale = 1;
      if constexpr (!Kernel::kGrouped) scale = kernel.locate(batch).of_out.at(top, side);
#pragma unroll 4
      for (int round = 0; round < 32 * kAcross / kThreads; ++round) {
        const int line = round * (kThreads / kAcross) + thread / kAcross;
        const Index row = top + (kSwapped ? 0 : line), column = side + (kSwapped ? line : 0);
        auto run = *reinterpret_cast<const Pack<Sum, kRun>*>(place(half + line, lane));
        if (row >= kernel.rows || column >= column_end) continue;
#pragma unroll
        for (int j = 0; j < kRun; ++j) {
          if (kPadded && run.of[j] != run.of[j] && scale != 0 &&
              (kSwapped ? row + j < kernel.rows : column + j < column_end)) {
            run.of[j] = exact_sum(kernel, batch, row + (kSwapped ? j : 0), column + (kSwapped ? 0 : j));
          }
          run.of[j] = masked(run.of[j], scale);
        }
        if constexpr (Kernel::kGrouped) {
          Index member = column;
          const Index own_row = kernel.member_rows.take_from(member);
          kernel.finish(kernel.order[member], own_row, row, run);
        } else {
          kernel.finish(batch, kSwapped ? column : row, kSwapped ? row : column, run);
        }
      }
    }
  }

  Sum* sums;
};
