// The GEMM for sm_90a, in float16 and bfloat16: persistent blocks in which one warpgroup finds work
// and loads it with TMA, and two others multiply 64 rows each by up to 256 columns with wgmma.
//
// Only the loaders read masks. They tell the others what to do through a ring of stages.
//
// Sparse masks leave it bound by the bandwidth of L2. So the blocks of a cluster take tiles side by
// side, and share each load of p.
//
// A quantized p is decoded on its way (decoding_hopper.cuh), and then a cluster shares the loads of q.

#pragma once

#include "decoding_hopper.cuh"
#include "tiles.cuh"

namespace hopper {

constexpr int kWarpgroups = 2;
constexpr int kRingBytes = 192 << 10;

/// What a stage has of p.
enum Staged { Values, DecodedValues, Codes };

/// Each TMA instruction holds up its warp, so with `kWholeQ` one loads all of q's boxes.
template <class Kernel, int kPUnit, int kQUnit, int kDepth, int kCluster, bool kWholeQ, int kTileColumns,
          Staged kStaged>
struct Gemm {
  using Work = ::Work<Kernel, kPUnit, kQUnit, kTileColumns, kDepth, kCluster>;
  using P = Boxes<kPUnit, kDepth, Kernel::kPAlongK>;
  using Q = Boxes<kQUnit, kDepth, Kernel::kQAlongK>;
  static constexpr int kPBoxes = Work::kPBoxes, kBoxes = kPBoxes + Work::kQBoxes;
  static constexpr int kGroupBoxes = kPBoxes / kWarpgroups;
  static constexpr u32 kPBytes = [] {
    if constexpr (kStaged == Codes) return u32(kTileRows * RegisterDecoder<Kernel>::kLineBytes);
    return kPBoxes * P::kBytes;
  }();
  static constexpr u32 kStageBytes = kPBytes + kTileColumns * kDepth * 2;
  static constexpr int kMostStages = 12, kStages = kRingBytes / kStageBytes < kMostStages
                                                       ? kRingBytes / kStageBytes
                                                       : kMostStages;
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
    /// With codes: where they came from.
    Index matrix, row, k;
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
      shared.stages[threadIdx.x].empty.init(4 * kWarpgroups * kCluster * kReleasingLanes);
    }
    publish_barriers();
    meet_cluster();
    const int group = __shfl_sync(kWholeWarp, threadIdx.x / 128, 0);
    // Decoding in registers takes more of them than an even share.
    constexpr bool kUneven = kStaged == Codes && kTileColumns > 128;
    if (group == kWarpgroups) {
      if constexpr (kUneven) asm volatile("setmaxnreg.dec.sync.aligned.u32 72;");
      produce(kernel, shared);
    } else {
      if constexpr (kUneven) asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");
      consume(kernel, shared, group);
    }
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
      int p_matrix = 0;
      if constexpr (kStaged != DecodedValues) p_matrix = matrix(work.site.p, kernel.p_matrix);
      const int q_matrix = matrix(work.site.q, kernel.q_matrix);

      Index k;
      for (u32 boxes; work.next(k, boxes); at.advance()) {
        if (!my_turn()) continue;
        constexpr u32 kGroupBits = (1U << kGroupBoxes) - 1;
        const u32 groups = u32((boxes & kGroupBits) != 0) | u32((boxes >> kGroupBoxes & kGroupBits) != 0)
                                                                << 1;
        char* const memory = shared.ring + at.stage * kStageBytes;
        const u32 to = shared_address(shared.ring) + at.stage * kStageBytes;
        const u32 q_bytes = (kWholeQ ? Work::kQBoxes : __popc(boxes >> kPBoxes)) * Q::kBytes;
        const auto load_q = [&](Stage& stage) {
          const int own = blockIdx.x % Work::kDown * (Work::kQBoxes / Work::kDown);
#pragma unroll
          for (int box = 0; box < (kWholeQ ? 1 : Work::kQBoxes); ++box) {
            if ((boxes >> (kPBoxes + box) & 1) == 0) continue;
            Q::template load<Work::kDown, kWholeQ>(to + kPBytes + (box + own) * Q::kBytes, q_map,
                                                   starts[kPBoxes + box] + own * kQUnit, int(k), q_matrix,
                                                   stage.full);
          }
        };
        if constexpr (kStaged == Codes) {
          Stage& stage = free_stage();
          if (!elected()) continue;
          stage.message = groups;
          stage.matrix = work.site.p, stage.row = work.first_row, stage.k = k;
          stage.full.arrive_expecting(kPBytes + q_bytes);
          P::template load<1, true>(to, &kernel.p_map, starts[0], RegisterDecoder<Kernel>::start_of(k),
                                    p_matrix, stage.full);
          load_q(stage);
        } else if constexpr (kStaged == DecodedValues) {
          StageDecoder<Kernel> p;
          p.load(kernel, work.site.p, work.first_row, k);
          Stage& stage = free_stage();
          // Bytes may come before they are expected, so q travels while p is decoded.
          if (elected()) load_q(stage);
          p.store(memory);
          if (!elected()) continue;
          stage.message = groups;
          stage.full.arrive_expecting(q_bytes);
        } else {
          Stage& stage = free_stage();
          if constexpr (kPadded) clear_dead_boxes(memory, boxes, groups);
          if (!elected()) continue;
          stage.message = groups;
          stage.full.arrive_expecting(__popc(boxes & Work::kPBits) * P::kBytes + q_bytes);
#pragma unroll
          for (int box = 0; box < kPBoxes; ++box) {
            if ((boxes >> box & 1) == 0 || (box + at.stage) % kCluster != blockIdx.x % kCluster) continue;
            P::template load<kCluster, false>(to + box * P::kBytes, &kernel.p_map, starts[box], int(k),
                                              p_matrix, stage.full);
          }
          load_q(stage);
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

  static __forceinline__ u32 await_message(Shared& shared, const Cursor& at) {
    shared.stages[at.stage].full.wait(at.parity);
    return __shfl_sync(kWholeWarp, shared.stages[at.stage].message, 0);
  }

  static __forceinline__ void release(Stage& stage) {
    const int lane = threadIdx.x % 32;
    __syncwarp();
    if constexpr (kReleasingLanes == 1) {
      if (lane < kCluster) kCluster == 1 ? stage.empty.arrive() : stage.empty.arrive_in(lane);
    } else {
      for (int block = 0; block < kCluster; ++block)
        kCluster == 1 ? stage.empty.arrive() : stage.empty.arrive_in(block);
    }
  }

  using Sums = f32[kTileColumns / 2];

  /// Adds up the steps of one tile, and returns the message that ends it.
  static __forceinline__ u32 multiply_values(Shared& shared, Cursor& at, int group, Sums& sums) {
    for (;; at.advance()) {
      const u32 message = await_message(shared, at);
      if (message >= kEndOfTile) return message;
      if (message >> group & 1) {
        const u32 boxes = shared_address(shared.ring) + at.stage * kStageBytes;
        begin_products();
#pragma unroll
        for (int slice = 0; slice < kDepth / 16; ++slice) {
          multiply<typename Kernel::Element, Kernel::kPAlongK, Kernel::kQAlongK>(
              sums, P::descriptor(boxes + group * kGroupBoxes * P::kBytes, slice),
              Q::descriptor(boxes + kPBytes, slice));
        }
        // The other warpgroup keeps the tensor cores busy meanwhile, and the stage is free sooner.
        commit_products();
        await_products<0>();
      }
      release(shared.stages[at.stage]);
    }
  }

  /// The same for codes. Each step is decoded while the one before is multiplied.
  static __forceinline__ u32 multiply_codes(const Kernel& kernel, Shared& shared, Cursor& at, Sums& sums) {
    u32 message = await_message(shared, at);
    if (message >= kEndOfTile) return message;
    RegisterDecoder<Kernel> decoder;
    const Stage& first = shared.stages[at.stage];
    decoder.begin(kernel, first.matrix, first.row, first.k);
    u32 p[2][4][4];
    int previous = 0;
    for (int steps = 0;; steps += 2) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const u32 q = shared_address(shared.ring) + at.stage * kStageBytes + kPBytes;
        decoder.decode(kernel, steps + i, shared.ring + at.stage * kStageBytes, p[i]);
        begin_products();
#pragma unroll
        for (int slice = 0; slice < 4; ++slice)
          multiply<typename Kernel::Element, true, true>(sums, p[i][slice], Q::descriptor(q, slice));
        commit_products();
        await_products<1>();
        if (steps + i > 0) release(shared.stages[previous]);
        previous = at.stage;
        at.advance();
        message = await_message(shared, at);
        if (message < kEndOfTile) continue;
        await_products<0>();
        release(shared.stages[previous]);
        return message;
      }
    }
  }

  static __forceinline__ void consume(const Kernel& kernel, Shared& shared, int group) {
    const int thread = threadIdx.x % 128, lane = threadIdx.x % 32;
    for (Cursor at;; at.advance()) {
      Sums sums;
#pragma unroll
      for (f32& sum : sums) sum = 0;
      u32 message;
      if constexpr (kStaged == Codes) {
        message = multiply_codes(kernel, shared, at, sums);
      } else {
        message = multiply_values(shared, at, group, sums);
      }
      if (message == kEndOfWork) return;

      Stage& stage = shared.stages[at.stage];
      const Index batch = stage.batch, column_end = stage.column_end,
                  first_row = stage.starts[group * kGroupBoxes];
      // Lane i holds the start of the i-th 32 columns.
      const Index column = lane * 32 < kTileColumns
                               ? stage.starts[kPBoxes + lane * 32 / kQUnit] + lane * 32 % kQUnit
                               : column_end;
      release(stage);
      const Square<Kernel, 64> square{shared.squares[group]};
      const auto meet = [&] { meet_threads<128>(group + 1); };
#pragma unroll 1
      for (int quarter = 0; quarter * 64 < kTileColumns && first_row < kernel.rows; ++quarter) {
        meet();
#pragma unroll
        for (int each = 0; each * 64 < kTileColumns; ++each) {
          if (each != quarter) continue;
#pragma unroll
          for (int i = 0; i < 32 && 32 * each + i < kTileColumns / 2; i += 2) {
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
