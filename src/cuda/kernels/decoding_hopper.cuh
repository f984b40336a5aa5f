// The two ways in which the sm_90a GEMM decodes a quantized p, 128 rows by 64 values of k at a time.

#pragma once

#include "hopper.cuh"
#include "product.cuh"

namespace hopper {

/// TMA loads the codes, and the warps that multiply decode them into the registers that wgmma takes.
/// It is for lines that run along k and are aligned.
template <class Kernel>
class RegisterDecoder {
 public:
  using Run = codes::Run<Kernel, 32>;
  /// TMA starts on a multiple of 16 bytes, so an odd width loads 8 bytes more than it needs.
  static constexpr int kStepBytes = 2 * Run::kBytes, kLineBytes = (kStepBytes + 15) / 16 * 16;
  /// Where a step's load starts, in the 16-bit units of the tensor map.
  static __forceinline__ int start_of(Index k) { return int(k / 64) * kStepBytes / 16 * 8; }

  /// Starts a tile.
  __forceinline__ void begin(const Kernel& kernel, Index matrix, Index first_row, Index k) {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      lines_[i] = matrix + ::min(first_row + row(i), kernel.rows - 1) * kernel.p_row;
    k_ = k;
    load_scales(kernel, k);
  }

  /// The tile's next step, as four slices of k.
  __forceinline__ void decode(const Kernel& kernel, int step, const char* stage, u32 (&p)[4][4]) {
    if (step % 4 == 0) {
#pragma unroll
      for (int i = 0; i < 2 * kScaled; ++i) held_[i] = upcoming_[i].scale_word();
      load_scales(kernel, k_ + (step + 4) * 64);
    }
    stage += kStepBytes % 16 * (step % 2);
    u32 scales[2 * kScaled];
#pragma unroll
    for (int i = 0; i < 2 * kScaled; ++i) scales[i] = __shfl_sync(kWholeWarp, held_[i], step % 4, 4);
    Run runs[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Run& run = runs[i / 2][i % 2];
      run.template load_codes<16>(stage + row(i % 2) * kLineBytes + i / 2 * Run::kBytes);
      run.set_scale_word(scales[i % (2 * kScaled)]);
      run.skip(threadIdx.x % 4 * 2);
    }
#pragma unroll
    for (int slice = 0; slice < 4; ++slice) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        p[slice][i] =
            runs[slice / 2][i % 2].template pair<typename Kernel::Element>(slice % 2 * 16 + i / 2 * 8);
        // Keeps the decoding ahead of the fence.
        asm volatile("" : "+r"(p[slice][i]));
      }
    }
  }

 private:
  /// How many of a step's two runs have scales of their own.
  static constexpr int kScaled = Kernel::kGroupSize < 64 ? 2 : 1;

  static __forceinline__ int row(int i) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * i; }

  /// Each of the four lanes that share rows loads the scales of one of four steps, well before they are used.
  __forceinline__ void load_scales(const Kernel& kernel, Index k) {
#pragma unroll
    for (int i = 0; i < 2 * kScaled; ++i)
      upcoming_[i].load_scales(
          kernel, lines_[i % 2] + ::min(k + Index(threadIdx.x % 4 * 64 + i / 2 * 32), kernel.depth - 32));
  }

  Index lines_[2], k_;
  Run upcoming_[2 * kScaled];
  u32 held_[2 * kScaled];
};

/// A loading warp decodes a whole stage into shared memory, as TMA would have laid it out: 128 lines of
/// 64 values, two lanes to a line. It takes either transpose and any alignment, but is slower.
template <class Kernel>
class StageDecoder {
 public:
  __forceinline__ void load(const Kernel& kernel, Index matrix, Index first_row, Index k) {
    const int along = threadIdx.x % 2 * 32;
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      codes::load_run(runs_[i], kernel, matrix, first_row + (Kernel::kPAlongK ? line(i) : i / 4 * 64 + along),
                      k + (Kernel::kPAlongK ? along : line(i % 4)));
    }
  }

  __forceinline__ void store(char* stage) const {
#pragma unroll
    for (int i = 0; i < 4 * kRuns; ++i) {
      reinterpret_cast<Word<16>*>(stage)[8 * line(i / 4) + ((threadIdx.x % 2 * 4 + i % 4) ^ line(0) % 8)] =
          runs_[i / 4].template chunk<typename Kernel::Element>(i % 4 * 8);
    }
    publish_shared_writes();
    __syncwarp();
  }

 private:
  static constexpr int kRuns = 8;
  static __forceinline__ int line(int run) { return 16 * run + threadIdx.x % 32 / 2; }

  codes::Run<Kernel, 32> runs_[kRuns];
};

}  // namespace hopper
