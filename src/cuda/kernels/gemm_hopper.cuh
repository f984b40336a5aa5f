// The GEMM for sm_90a, in float16 and bfloat16: persistent blocks in which one warpgroup finds work
// and loads it with TMA, and two others multiply 64 rows each by 256 columns with wgmma.
//
// Only the loaders read masks. They tell the others what to do through a ring of stages.
//
// Sparse masks leave it bound by the bandwidth of L2. So the blocks of a cluster take tiles side by
// side, and share each load of p.

#pragma once

#include "hopper.cuh"
#include "tiles.cuh"

namespace hopper {

constexpr int kTileColumns = 256;
constexpr int kWarpgroups = 2;
constexpr int kRingBytes = 192 << 10;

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
    publish_barriers();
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
    publish_shared_writes();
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
          begin_products();
#pragma unroll
          for (int slice = 0; slice < kDepth / 16; ++slice) {
            multiply<typename Kernel::Element, Kernel::kPAlongK, Kernel::kQAlongK>(
                sums, P::descriptor(boxes + group * kGroupBoxes * P::kBytes, slice),
                Q::descriptor(boxes + kPBoxes * P::kBytes, slice));
          }
          // The other warpgroup keeps the tensor cores busy meanwhile, and the stage is free sooner.
          commit_products();
          await_products<0>();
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
      const auto meet = [&] { meet_threads<128>(group + 1); };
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
