// The GEMM for sm_90a, in float16 and bfloat16: persistent blocks in which one warpgroup finds work
// and loads it with TMA, and two others multiply 64 rows each by 256 columns with wgmma.
//
// Only the loaders read masks. They tell the others what to do through a ring of stages.
//
// Sparse masks leave it bound by the bandwidth of L2. So the blocks of a cluster take tiles side by
// side, and share each load of p.

#pragma once

#include "tiles.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

namespace hopper {

constexpr int kTileColumns = 256;
constexpr int kWarpgroups = 2;
constexpr int kRingBytes = 192 << 10;

__forceinline__ u32 address_in(int block, const void* own) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(own)), "r"(block));
  return address;
}

/// True in one lane of the warp, in a way that lets the compiler keep that lane's work uniform.
__forceinline__ bool elected() {
  u32 chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

struct Barrier {
  __forceinline__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
  }
  __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  /// At this barrier's twin in another block of the cluster.
  __forceinline__ void arrive_in(int block) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in(block, this)) : "memory");
  }
  __forceinline__ void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }
  __forceinline__ void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra "
        "AGAIN; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
  u64 state;
};

/// How the boxes of one operand lie in a stage: one after the other, each as it lies in memory,
/// swizzled over the length of its lines.
template <int kUnit, int kDepth, bool kAlongK>
struct Boxes {
  static constexpr u32 kBytes = kUnit * kDepth * 2;
  static constexpr u32 kLineBytes = (kAlongK ? kDepth : kUnit) * 2;

  /// Into `kCopies` blocks of the cluster. What lies outside the tensor is filled with zeros.
  /// With `kWhole`, the map's box is all of the operand's boxes, as its third axis if rows are adjacent.
  template <int kCopies, bool kWhole>
  static __forceinline__ void load(u32 to, const TensorMap* map, int row, int k, int matrix, Barrier& done) {
    const int x = kAlongK  ? k
                  : kWhole ? 0
                           : row,
              y = kAlongK ? row : k, z = kWhole && !kAlongK ? row / kUnit : 0;
    if constexpr (kCopies == 1) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, "
          "%4, %5}], [%6];" ::"r"(to),
          "l"(map), "r"(x), "r"(y), "r"(z), "r"(matrix), "r"(shared_address(&done))
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
          "[%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
          "l"(map), "r"(x), "r"(y), "r"(z), "r"(matrix), "r"(shared_address(&done)),
          "h"(u16((1 << kCopies) - 1))
          : "memory");
    }
  }

  /// For 16 values of k from `16 * slice` on.
  static __forceinline__ u64 descriptor(u32 address, int slice) {
    constexpr u64 kSwizzle = kLineBytes == 128 ? 1 : 2;
    address += slice * (kAlongK ? 32 : 16 * kLineBytes);
    // An address has its block's rank in the cluster in its high bits.
    return (address & 0x3FFFF) >> 4 | u64(kAlongK ? 1 : kBytes >> 4) << 16 | u64(8 * kLineBytes >> 4) << 32 |
           kSwizzle << 62;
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

/// Each TMA instruction holds up its warp, so with `kWholeQ` one loads all of q's boxes.
template <class Kernel, int kPUnit, int kQUnit, int kDepth, int kCluster, bool kWholeQ>
struct Gemm {
  using Work = ::Work<Kernel, kPUnit, kQUnit, kTileColumns, kDepth, kCluster>;
  using P = Boxes<kPUnit, kDepth, Kernel::kPAlongK>;
  using Q = Boxes<kQUnit, kDepth, Kernel::kQAlongK>;
  static constexpr int kPBoxes = Work::kPBoxes, kBoxes = kPBoxes + Work::kQBoxes;
  static constexpr int kGroupBoxes = kPBoxes / kWarpgroups;
  static constexpr u32 kStageBytes = (kTileRows + kTileColumns) * kDepth * 2;
  static constexpr int kStages = kRingBytes / kStageBytes;
  static constexpr bool kPadded =
      (decltype(Work::Site::of_p)::kPresent && kGroupBoxes > 1) || decltype(Work::Site::of_q)::kPresent;

  // A message has a bit for each warpgroup that has boxes in the stage, or is one of these.
  static constexpr u32 kEndOfTile = 1 << kWarpgroups, kEndOfWork = 2 << kWarpgroups;

  static constexpr int kMailboxes = 16;

  struct Stage {
    Barrier full, empty;
    u32 message;
    /// At the end of a tile: where its sums go.
    Index batch, column_end, starts[kBoxes];
  };

  struct Shared {
    char ring[kRingBytes];
    f32 squares[kWarpgroups][64 * 64];
    Stage stages[kStages];
    /// The first block's claims reach the others here. It cannot run further ahead than the ring.
    Barrier posted[kMailboxes];
    u32 claims[kMailboxes];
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
    if (threadIdx.x < kMailboxes) shared.posted[threadIdx.x].init(1);
    if (threadIdx.x < kStages) {
      shared.stages[threadIdx.x].full.init(1);
      shared.stages[threadIdx.x].empty.init(4 * kWarpgroups * kCluster);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    meet_cluster();
    const int group = __shfl_sync(kWholeWarp, threadIdx.x / 128, 0);
    group == kWarpgroups ? produce(kernel, shared) : consume(kernel, shared, group);
    // No block may leave while another can still write to it.
    if (kCluster > 1) meet_cluster();
  }

  static __forceinline__ void meet_cluster() {
    if (kCluster == 1) return __syncthreads();
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  }

  /// Gives every loading warp of the cluster the `turn`-th claim, which its first thread holds.
  static __forceinline__ Index share_claim(Shared& shared, u32 claim, u32 turn) {
    Barrier& posted = shared.posted[turn % kMailboxes];
    u32& mailbox = shared.claims[turn % kMailboxes];
    if (threadIdx.x == 128 * kWarpgroups && blockIdx.x % kCluster != 0) {
      posted.arrive_expecting(sizeof claim);
    } else if (threadIdx.x == 128 * kWarpgroups) {
      for (int block = 1; block < kCluster; ++block) {
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                         address_in(block, &mailbox)),
                     "r"(claim), "r"(address_in(block, &posted))
                     : "memory");
      }
      mailbox = claim;
      posted.arrive();
    }
    __syncwarp();
    posted.wait(turn / kMailboxes % 2);
    return __shfl_sync(kWholeWarp, mailbox, 0);
  }

  /// wgmma takes dead boxes along with live ones, so those must hold zeros.
  static __forceinline__ void clear_dead_boxes(char* stage, u32 boxes, u32 groups) {
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const bool of_p = box < kPBoxes;
      if ((boxes >> box & 1) ||
          (of_p ? (groups >> box / kGroupBoxes & 1) == 0 : !decltype(Work::Site::of_q)::kPresent))
        continue;
      auto* words = reinterpret_cast<Word<16>*>(
          stage + (of_p ? box * P::kBytes : kPBoxes * P::kBytes + (box - kPBoxes) * Q::kBytes));
#pragma unroll
      for (int i = 0; i < (of_p ? P::kBytes : Q::kBytes) / 16; i += 32) words[i + threadIdx.x % 32] = {};
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
  }

  static __forceinline__ void produce(const Kernel& kernel, Shared& shared) {
    const TensorMap* q_map = &kernel.q_map;
    if constexpr (Kernel::kGrouped)
      q_map = __shfl_sync(kWholeWarp, kernel.groups->in_place, 0) ? q_map : &kernel.sorted_map;
    Cursor at;
    // Filling a stage takes a warp longer than multiplying it takes, so the four take turns.
    const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32 % 4, 0);
    const auto my_turn = [&] { return at.stage % 4 == warp; };
    const auto free_stage = [&]() -> Stage& {
      __syncwarp();
      shared.stages[at.stage].empty.wait(at.parity ^ 1);
      return shared.stages[at.stage];
    };

    // Tiles differ in their steps, so each cluster claims its next item. Each stops at its first
    // claim beyond the end, and the last of those leaves the counter at zero again.
    const Index count = Work::count(kernel);
    const auto claim = [&] {
      return threadIdx.x == 128 * kWarpgroups && blockIdx.x % kCluster == 0
                 ? atomicInc(kernel.claims, u32(count + gridDim.x / kCluster - 1))
                 : 0;
    };
    u32 upcoming = claim();
    for (u32 turn = 0;; ++turn, at.advance()) {
      const Index item = share_claim(shared, upcoming, turn);
      if (item >= count) break;
      // An early claim hides its latency, but near the end would keep an item from an idle cluster.
      const bool early = item + 3 * gridDim.x / kCluster < count;
      if (early) upcoming = claim();
      Work work(kernel, item);
      int starts[kBoxes];
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) starts[box] = __shfl_sync(kWholeWarp, int(work.start), box);
      const auto matrix = [](Index offset, const Divisor<Index>& step) {
        step.take_from(offset);
        return __shfl_sync(kWholeWarp, int(offset), 0);
      };
      const int p_matrix = matrix(work.site.p, kernel.p_matrix),
                q_matrix = matrix(work.site.q, kernel.q_matrix);

      Index k;
      for (u32 boxes; work.next(k, boxes); at.advance()) {
        if (!my_turn()) continue;
        constexpr u32 kGroupBits = (1U << kGroupBoxes) - 1;
        const u32 groups = u32((boxes & kGroupBits) != 0) | u32((boxes >> kGroupBoxes & kGroupBits) != 0)
                                                                << 1;
        Stage& stage = free_stage();
        if constexpr (kPadded) clear_dead_boxes(shared.ring + at.stage * kStageBytes, boxes, groups);
        if (!elected()) continue;
        stage.message = groups;
        stage.full.arrive_expecting(__popc(boxes & Work::kPBits) * P::kBytes +
                                    (kWholeQ ? Work::kQBoxes : __popc(boxes >> kPBoxes)) * Q::kBytes);
        const u32 to = shared_address(shared.ring) + at.stage * kStageBytes;
#pragma unroll
        for (int box = 0; box < (kWholeQ ? kPBoxes + 1 : kBoxes); ++box) {
          if ((boxes >> box & 1) == 0) continue;
          if (box >= kPBoxes) {
            Q::template load<1, kWholeQ>(to + kPBoxes * P::kBytes + (box - kPBoxes) * Q::kBytes, q_map,
                                         starts[box], int(k), q_matrix, stage.full);
          } else if ((box + at.stage) % kCluster == blockIdx.x % kCluster) {
            P::template load<kCluster, false>(to + box * P::kBytes, &kernel.p_map, starts[box], int(k),
                                              p_matrix, stage.full);
          }
        }
      }
      if (!early) upcoming = claim();
      if (!my_turn()) continue;
      Stage& stage = free_stage();
      if (!elected()) continue;
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) stage.starts[box] = starts[box];
      stage.message = kEndOfTile;
      stage.batch = work.batch;
      stage.column_end = work.column_end;
      stage.full.arrive();
    }
    if (!my_turn()) return;
    Stage& stage = free_stage();
    if (elected()) {
      stage.message = kEndOfWork;
      stage.full.arrive();
    }
  }

  static __forceinline__ void consume(const Kernel& kernel, Shared& shared, int group) {
    const int thread = threadIdx.x % 128, lane = threadIdx.x % 32;
    const auto release = [&](Stage& stage) {
      __syncwarp();
      if (lane < kCluster) kCluster == 1 ? stage.empty.arrive() : stage.empty.arrive_in(lane);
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
            multiply<Kernel>(sums, P::descriptor(boxes + group * kGroupBoxes * P::kBytes, slice),
                             Q::descriptor(boxes + kPBoxes * P::kBytes, slice));
          }
          // The other warpgroup keeps the tensor cores busy meanwhile, and the stage is free sooner.
          asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
        }
        release(stage);
      }
      if (message == kEndOfWork) return;

      Stage& stage = shared.stages[at.stage];
      const Index batch = stage.batch, column_end = stage.column_end,
                  first_row = stage.starts[group * kGroupBoxes];
      // Lane i holds the start of the i-th 32 columns.
      const Index column = stage.starts[kPBoxes + lane % 8 * 32 / kQUnit] + lane * 32 % kQUnit;
      release(stage);
      const Square<Kernel, 64> square{shared.squares[group]};
      const auto meet = [&] { asm volatile("bar.sync %0, 128;" ::"r"(group + 1) : "memory"); };
#pragma unroll 1
      for (int quarter = 0; quarter < 4 && first_row < kernel.rows; ++quarter) {
        meet();
#pragma unroll
        for (int each = 0; each < 4; ++each) {
          if (each != quarter) continue;
#pragma unroll
          for (int i = 0; i < 32; i += 2) {
            square.put_pair(thread / 32 * 16 + lane / 4 + (i & 2) * 4, i / 4 * 8 + lane % 4 * 2,
                            sums[32 * each + i], sums[32 * each + i + 1]);
          }
        }
        meet();
        square.template finish<128, kPadded>(kernel, thread, batch, first_row, column_end,
                                             __shfl_sync(kWholeWarp, column, 2 * quarter),
                                             __shfl_sync(kWholeWarp, column, 2 * quarter + 1));
      }
    }
  }
};

}  // namespace hopper
