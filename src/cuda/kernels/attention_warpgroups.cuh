// What attention's kernels for sm_90a share. Blocks are persistent. One warpgroup claims work and
// loads it with TMA, and the others multiply 64 rows each with wgmma.

#pragma once

#include "attention.cuh"
#include "hopper.cuh"

namespace attention {

/// The features in a line of a box.
constexpr int kLine = 64;

/// Rows of half floats in shared memory, as boxes of `kLine` features, each swizzled.
template <int kRows, int kFeatures>
struct alignas(1024) Boxed {
  static constexpr int kBoxes = (kFeatures + kLine - 1) / kLine;
  static constexpr u32 kRowBytes = kBoxes * kLine * 2;

  /// The other three coordinates are in the order of the map. What lies outside it becomes zero.
  __forceinline__ void load(const TensorMap& map, int y, int z, int w, hopper::Barrier& done) {
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, "
          "%4, %5}], [%6];" ::"r"(shared_address(lines[box])),
          "l"(&map), "r"(box * kLine), "r"(y), "r"(z), "r"(w), "r"(shared_address(&done))
          : "memory");
    }
  }

  // Descriptors for sums over 16 features of the rows from `row` on, and over 16 rows from `box` on.
  // Adding to the first one's address keeps the arithmetic for each product to one instruction.
  __forceinline__ u64 along_features(int row, int slice) const {
    return advanced(hopper::Boxes<kRows, kLine, true>::descriptor(shared_address(lines[0][row]), 0),
                    slice / 4 * sizeof lines[0] + slice % 4 * 32);
  }
  __forceinline__ u64 along_rows(int box, int slice) const {
    return advanced(hopper::Boxes<kLine, kRows, false>::descriptor(shared_address(lines[box]), 0),
                    slice * 16 * sizeof lines[0][0]);
  }
  static __forceinline__ u64 advanced(u64 descriptor, u32 bytes) {
    asm("{ .reg .b32 low, high; mov.b64 {low, high}, %0; add.u32 low, low, %1; mov.b64 %0, {low, high}; }"
        : "+l"(descriptor)
        : "r"(bytes / 16));
    return descriptor;
  }

  u16 lines[kBoxes][kRows][kLine];
};

/// Starts `sums` = 64 rows of `a` from `row` on, times each row of `b`.
template <class T, int kCount, int kRows, int kFeatures>
__forceinline__ void start_dots(f32 (&sums)[kCount], const Boxed<kRows, kFeatures>& a, int row,
                                const Boxed<2 * kCount, kFeatures>& b) {
#pragma unroll
  for (int slice = 0; slice < kFeatures / 16; ++slice)
    hopper::multiply<T, true, true>(sums, a.along_features(row, slice), b.along_features(0, slice),
                                    slice > 0);
}

/// Starts to add the rows of `b`, from `box` on, under `weights`, in pieces whose widths are powers of two.
template <int kDone = 0, class T, int kCount, int kWeights, int kFeatures>
__forceinline__ void start_weighted(f32 (&sums)[kCount], const Rounded<T, kWeights>& weights,
                                    const Boxed<2 * kWeights, kFeatures>& b, int box = 0) {
  constexpr int kLeft = kCount - kDone, kPiece = kLeft >= 128  ? 128
                                                 : kLeft >= 64 ? 64
                                                 : kLeft >= 32 ? 32
                                                               : kLeft;
#pragma unroll
  for (int slice = 0; slice < kWeights / 8; ++slice) {
    hopper::multiply<T, true, false>(*reinterpret_cast<f32(*)[kPiece]>(sums + kDone), weights.slices[slice],
                                     b.along_rows(box + 2 * kDone / kLine, slice));
  }
  if constexpr (kPiece < kLeft) start_weighted<kDone + kPiece>(sums, weights, b, box);
}

/// Keeps the compiler from moving a use of these registers across the point, as it cannot see when
/// wgmma reads and writes them.
template <int kCount>
__forceinline__ void pin(f32 (&sums)[kCount]) {
#pragma unroll
  for (f32& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}
template <class T, int kCount>
__forceinline__ void pin(Rounded<T, kCount>& weights) {
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) asm volatile("" : "+r"(weights.slices[i / 4][i % 4])::"memory");
}

/// The barriers of `kStages` buffers that are filled and used in turn. Turns count from 0.
template <int kStages>
struct Ring {
  /// Each count is of warps.
  __forceinline__ void init(int users, int fillers = 1) {
    if (threadIdx.x < kStages)
      full[threadIdx.x].init(fillers), empty[threadIdx.x].init(users * hopper::kReleasingLanes);
  }
  /// Waits until the turn's buffer is free, and returns the barrier that says it is full.
  __forceinline__ hopper::Barrier& acquire(u32 turn) {
    empty[turn % kStages].wait((turn / kStages + 1) % 2);
    return full[turn % kStages];
  }
  __forceinline__ void await(u32 turn) { full[turn % kStages].wait(turn / kStages % 2); }
  /// Each warp that uses it calls it as a whole.
  __forceinline__ void release(u32 turn, bool was_filled = true) {
    __syncwarp();
    if (threadIdx.x % 32 < hopper::kReleasingLanes && was_filled) empty[turn % kStages].arrive();
  }

  hopper::Barrier full[kStages], empty[kStages];
};

/// A block's first item is its own number. It claims another after each, so the last claim of all
/// leaves the counter at zero again. The whole warp must call it.
template <class Kernel>
__forceinline__ Index claim_item(const Kernel& kernel, u32 turn) {
  if (turn == 0) return blockIdx.x;
  const u32 claim = threadIdx.x % 32 == 0 ? atomicInc(kernel.claims, u32(kernel.items - 1)) : 0;
  return gridDim.x + __shfl_sync(kAllLanes, claim, 0);
}

/// Runs a block, whose loaders give most of their registers to the others.
template <class Pass, class Kernel>
__forceinline__ void run_warpgroups(const Kernel& kernel) {
  extern __shared__ __align__(1024) char boxes[];
  static_assert(sizeof(Pass) <= 227 << 10);
  Pass& pass = *reinterpret_cast<Pass*>(boxes);
  pass.init(kernel);
  hopper::publish_barriers();
  __syncthreads();
  constexpr int kGroups = Pass::kWarpgroups;
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);
  if (warp / 4 == kGroups) {
    if constexpr (kGroups > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    pass.produce(kernel, warp % 4);
  } else {
    if constexpr (kGroups > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(480 / kGroups));
    pass.consume(kernel, warp / 4);
  }
}

}  // namespace attention
