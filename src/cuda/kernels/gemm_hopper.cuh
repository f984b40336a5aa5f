// The GEMM for sm_90a, in float16 and bfloat16: persistent blocks in which one warp finds work and
// loads it with TMA, and two warpgroups multiply 64 rows each by 256 columns with wgmma.
//
// Only the loading warp reads masks. It tells the others what to do through a ring of stages.

#pragma once

#include "tiles.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

namespace hopper {

constexpr int kTileColumns = 256;
constexpr int kWarpgroups = 2;
constexpr int kRingBytes = 192 << 10;

struct Barrier {
  __forceinline__ void init(int arrivals) { asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)); }
  __forceinline__ void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory"); }
  __forceinline__ void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes) : "memory");
  }
  __forceinline__ void wait(u32 parity) {
    asm volatile("{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra AGAIN; }" ::"r"(shared_address(this)), "r"(parity) : "memory");
  }
  u64 state;
};

/// How the boxes of one operand lie in a stage: one after the other, each as it lies in memory,
/// swizzled over the length of its lines.
template <int kUnit, int kDepth, bool kAlongK>
struct Boxes {
  static constexpr u32 kBytes = kUnit * kDepth * 2;
  static constexpr u32 kLineBytes = (kAlongK ? kDepth : kUnit) * 2;

  /// For 16 values of k from `16 * slice` on.
  static __forceinline__ u64 descriptor(u32 address, int slice) {
    constexpr u64 kSwizzle = kLineBytes == 128 ? 1 : 2;
    address += slice * (kAlongK ? 32 : 16 * kLineBytes);
    return address >> 4 | u64(kAlongK ? 1 : kBytes >> 4) << 16 | u64(8 * kLineBytes >> 4) << 32 | kSwizzle << 62;
  }
};

// clang-format off
#define WOOTZ_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define WOOTZ_16(i) WOOTZ_4(i), WOOTZ_4(i + 4), WOOTZ_4(i + 8), WOOTZ_4(i + 12)
#define WOOTZ_64(i) WOOTZ_16(i), WOOTZ_16(i + 16), WOOTZ_16(i + 32), WOOTZ_16(i + 48)
#define WOOTZ_WGMMA(type) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32." type "." type " {" \
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, " \
      "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, " \
      "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, " \
      "%59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, " \
      "%78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, " \
      "%97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, " \
      "%113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127 " \
      "}, %128, %129, 1, 1, 1, %130, %131;" \
      : WOOTZ_64(0), WOOTZ_64(64) : "l"(p), "l"(q), "n"(int(!Kernel::kPAlongK)), "n"(int(!Kernel::kQAlongK)))
// clang-format on

template <class Kernel>
__forceinline__ void multiply(f32 (&d)[128], u64 p, u64 q) {
  if constexpr (same<typename Kernel::Element, f16>) {
    WOOTZ_WGMMA("f16");
  } else {
    WOOTZ_WGMMA("bf16");
  }
}

template <class Kernel, int kPUnit, int kQUnit, int kDepth>
struct Gemm {
  using Work = ::Work<Kernel, kPUnit, kQUnit, kTileColumns, kDepth>;
  using P = Boxes<kPUnit, kDepth, Kernel::kPAlongK>;
  using Q = Boxes<kQUnit, kDepth, Kernel::kQAlongK>;
  static constexpr int kPBoxes = Work::kPBoxes, kBoxes = kPBoxes + Work::kQBoxes;
  static constexpr int kGroupBoxes = kPBoxes / kWarpgroups;
  static constexpr u32 kStageBytes = (kTileRows + kTileColumns) * kDepth * 2;
  static constexpr int kStages = kRingBytes / kStageBytes;
  static constexpr bool kPadded = (decltype(Work::Site::of_p)::kPresent && kGroupBoxes > 1) || decltype(Work::Site::of_q)::kPresent;

  // A message has a bit for each warpgroup that has boxes in the stage, or is one of these.
  static constexpr u32 kEndOfTile = 1 << kWarpgroups, kEndOfWork = 2 << kWarpgroups;

  struct Stage {
    Barrier full, empty;
    u32 message;
    /// At the end of a tile: where its sums go.
    Index batch, row_end, starts[kBoxes];
  };

  struct Shared {
    char ring[kRingBytes];
    f32 squares[kWarpgroups][64 * 64];
    Stage stages[kStages];
  };

  struct Cursor {
    __forceinline__ void advance() {
      if (++stage == kStages) stage = 0, parity ^= 1;
    }
    int stage = 0;
    u32 parity = 0;
  };

  static __forceinline__ void run(const Kernel& kernel) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x < kStages) {
      shared.stages[threadIdx.x].full.init(1);
      shared.stages[threadIdx.x].empty.init(4 * kWarpgroups);
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    const int group = __shfl_sync(kWholeWarp, threadIdx.x / 128, 0);
    group == kWarpgroups ? produce(kernel, shared) : consume(kernel, shared, group);
  }

  static __forceinline__ void produce(const Kernel& kernel, Shared& shared) {
    const int lane = threadIdx.x % 32;
    const bool of_p = lane < kPBoxes;
    const TensorMap* map = of_p ? &kernel.p_map : &kernel.q_map;
    if constexpr (Kernel::kGrouped) map = of_p && !kernel.groups->in_place ? &kernel.sorted_map : map;
    const bool along_k = of_p ? Kernel::kPAlongK : Kernel::kQAlongK;
    const u32 box_offset = of_p ? lane * P::kBytes : kPBoxes * P::kBytes + (lane - kPBoxes) * Q::kBytes;
    Cursor at;
    const auto free_stage = [&]() -> Stage& {
      shared.stages[at.stage].empty.wait(at.parity ^ 1);
      return shared.stages[at.stage];
    };

    const Index count = Work::count(kernel);
    for (Index item = blockIdx.x; item < count;) {
      // Tiles differ in their steps, so each block claims its next one. Every tile makes one claim,
      // which leaves the counter at zero again.
      const u32 claim = lane == 0 ? atomicInc(kernel.claims, u32(count - 1)) : 0;
      Work work(kernel, item);
      Index matrix = of_p ? work.site.p : work.site.q;
      (of_p ? kernel.p_matrix : kernel.q_matrix).take_from(matrix);
      Index k;
      for (u32 boxes; work.next(k, boxes); at.advance()) {
        constexpr u32 kGroupBits = (1U << kGroupBoxes) - 1;
        const u32 groups = u32((boxes & kGroupBits) != 0) | u32((boxes >> kGroupBoxes & kGroupBits) != 0) << 1;
        Stage& stage = free_stage();
        if (lane == 0) {
          stage.message = groups;
          stage.full.arrive_expecting((__popc(groups) * 64 + kTileColumns) * kDepth * 2);
        }
        __syncwarp();
        if (of_p ? groups >> lane / kGroupBoxes & 1 : lane < kBoxes) {
          // A box that lies outside the tensor is filled with zeros, and nothing is read.
          const int row = boxes >> lane & 1 ? int(work.start) : -64;
          asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(
                           shared_address(shared.ring) + at.stage * kStageBytes + box_offset),
                       "l"(map), "r"(along_k ? int(k) : row), "r"(along_k ? row : int(k)), "r"(int(matrix)), "r"(shared_address(&stage.full))
                       : "memory");
        }
      }
      Stage& stage = free_stage();
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        const Index start = __shfl_sync(kWholeWarp, work.start, box);
        if (lane == 0) stage.starts[box] = start;
      }
      if (lane == 0) {
        stage.message = kEndOfTile;
        stage.batch = work.batch;
        stage.row_end = work.row_end;
        stage.full.arrive();
      }
      at.advance();
      item = gridDim.x + __shfl_sync(kWholeWarp, claim, 0);
    }
    Stage& stage = free_stage();
    if (lane == 0) {
      stage.message = kEndOfWork;
      stage.full.arrive();
    }
  }

  static __forceinline__ void consume(const Kernel& kernel, Shared& shared, int group) {
    const int thread = threadIdx.x % 128, lane = threadIdx.x % 32;
    const auto release = [&](Stage& stage) {
      __syncwarp();
      if (lane == 0) stage.empty.arrive();
    };
    for (Cursor at;; at.advance()) {
      f32 sums[128];
#pragma unroll
      for (f32& sum : sums) sum = 0;
      u32 message;
      for (;; at.advance()) {
        Stage& stage = shared.stages[at.stage];
        stage.full.wait(at.parity);
        message = __shfl_sync(kWholeWarp, stage.message, 0);
        if (message >= kEndOfTile) break;
        if (message >> group & 1) {
          const u32 boxes = shared_address(shared.ring) + at.stage * kStageBytes;
          asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
          for (int slice = 0; slice < kDepth / 16; ++slice) {
            multiply<Kernel>(sums, P::descriptor(boxes + group * kGroupBoxes * P::kBytes, slice), Q::descriptor(boxes + kPBoxes * P::kBytes, slice));
          }
          // The other warpgroup keeps the tensor cores busy meanwhile, and the stage is free sooner.
          asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
        }
        release(stage);
      }
      if (message == kEndOfWork) return;

      Stage& stage = shared.stages[at.stage];
      const Index batch = stage.batch, row_end = stage.row_end, first_row = stage.starts[group * kGroupBoxes];
      // Lane i holds the start of the i-th 32 columns.
      const Index column = stage.starts[kPBoxes + lane % 8 * 32 / kQUnit] + lane * 32 % kQUnit;
      release(stage);
      const Square<Kernel, 64> square{shared.squares[group]};
      const auto meet = [&] { asm volatile("bar.sync %0, 128;" ::"r"(group + 1) : "memory"); };
#pragma unroll 1
      for (int quarter = 0; quarter < 4 && first_row < row_end; ++quarter) {
        meet();
#pragma unroll
        for (int each = 0; each < 4; ++each) {
          if (each != quarter) continue;
#pragma unroll
          for (int i = 0; i < 32; i += 2) {
            square.put_pair(thread / 32 * 16 + lane / 4 + (i & 2) * 4, i / 4 * 8 + lane % 4 * 2, sums[32 * each + i], sums[32 * each + i + 1]);
          }
        }
        meet();
        square.template finish<128, kPadded>(kernel, thread, batch, first_row, row_end, __shfl_sync(kWholeWarp, column, 2 * quarter),
                                             __shfl_sync(kWholeWarp, column, 2 * quarter + 1));
      }
    }
  }
};

}  // namespace hopper
