// The backward pass for sm_90a, in float16 and bfloat16. Each warpgroup keeps the gradients of 64
// keys and values in registers while queries go by.
//
// The gradient of q needs the scores' gradients of both warpgroups, which meet in shared memory. It
// is made one step late, so that neither waits for the other, and added to float32 sums in memory.

#pragma once

#include "attention_gradients.cuh"
#include "attention_warpgroups.cuh"

namespace attention {

/// Where a thread's part of a square of 64 queries by 64 features lies among the sums for q: in runs
/// of four, `kSquareRun` apart, so that a warp's accesses are adjacent.
constexpr int kSquareRun = 4 * 128;
__forceinline__ i64 square_start(i64 square) { return square * 64 * 64 + threadIdx.x % 128 * 4; }

/// It lies in shared memory.
template <class Kernel, int kFeatures, int kKeyStages, int kStages>
struct HopperBackward {
  using T = typename Kernel::Element;
  // Either way, a step's gradient of q is one square for each warpgroup.
  static constexpr bool kWide = kFeatures > kLine;
  static constexpr int kWarpgroups = 2, kKeys = 64 * kWarpgroups, kQueries = kWide ? 64 : 128;
  /// Registers hold sums for two boxes of features, so a larger head takes a turn for each slice.
  static constexpr int kSlices = kFeatures > 2 * kLine ? 2 : 1;
  using Tile = KeyTile<kKeys, kQueries>;

  __forceinline__ void init(const Kernel&) {
    constexpr int kWarps = 4 * kWarpgroups;
    key_ring.init(kWarps), query_ring.init(kWarps), gradient_ring.init(kWarps, kWarps);
  }

  __forceinline__ void produce(const Kernel& kernel, int warp) {
    u32 step = 0;
    Index number;
    for (u32 turn = 0; warp == 0; ++turn) {
      if (turn % kSlices == 0) number = claim_item(kernel, turn);
      const bool more = number < kernel.items;
      Tile tile = Tile::numbered(kernel, more ? number : 0);
      // That ends the work.
      if (!more) tile.steps_left = -1;
      hopper::Barrier& keys_full = key_ring.acquire(turn);
      if (hopper::elected()) {
        tiles[turn % kKeyStages] = tile;
        keys_full.arrive_expecting(more ? sizeof k[0] + sizeof v[0] : 0);
        if (more) {
          k[turn % kKeyStages].load(kernel.k_map, tile.first_key, tile.kv_head, tile.batch, keys_full);
          v[turn % kKeyStages].load(kernel.v_map, tile.first_key, tile.kv_head, tile.batch, keys_full);
        }
      }
      if (!more) return;
      for (; tile.steps_left > 0; tile.advance(), ++step) {
        hopper::Barrier& full = query_ring.acquire(step);
        if (!hopper::elected()) continue;
        full.arrive_expecting(sizeof q[0] + sizeof cotangent[0] + sizeof notes[0]);
        q[step % kStages].load(kernel.q_map, tile.query, tile.head, tile.batch, full);
        cotangent[step % kStages].load(kernel.cotangent_map, tile.query, tile.head, tile.batch, full);
        asm volatile(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                shared_address(notes[step % kStages])),
            "l"(kernel.notes + notes_number(kernel, tile.batch, tile.head, tile.query)),
            "n"(int(sizeof notes[0])), "r"(shared_address(&full))
            : "memory");
      }
    }
  }

  static __forceinline__ void weigh(const Kernel& kernel, f32 (&scores)[kQueries / 2],
                                    const Notes<f32> (&notes)[kQueries / 64]) {
#pragma unroll
    for (int part = 0; part < kQueries / 64; ++part) {
      const Notes<f32>& own = notes[part];
      f32* weights = scores + 32 * part;
      if (__all_sync(kAllLanes, own.moderate)) {
#pragma unroll
        for (int i = 0; i < 32; ++i)
          weights[i] = power(fma(weights[i], score_unit(kernel), own.offset[Lanes<T>::score(i)]));
      } else {
#pragma unroll
        for (int i = 0; i < 32; ++i)
          weights[i] =
              weight_of(kernel, weights[i], own.largest[Lanes<T>::score(i)], own.factor[Lanes<T>::score(i)]);
      }
    }
  }

  __forceinline__ void share_gradients(u32 step, const Rounded<T, kQueries / 2>& gradients) {
    hopper::Barrier& full = gradient_ring.acquire(step);
    const int lane = threadIdx.x % 32, key = threadIdx.x / 32 * 16 + lane % 16;
#pragma unroll
    for (int slice = 0; slice < kQueries / 16; ++slice) {
      const u32* words = gradients.slices[slice];
      const int chunk = (slice % 4 * 2 + lane / 16) ^ lane % 8;
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       shared_address(&score_gradients[step % 2].lines[slice / 4][key][8 * chunk])),
                   "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                   : "memory");
    }
    hopper::publish_shared_writes();
    __syncwarp();
    if (lane == 0) full.arrive();
  }

  __forceinline__ void start_square(f32 (&square)[32], u32 step, u32 turn, int group) {
#pragma unroll
    for (int slice = 0; slice < kKeys / 16; ++slice) {
      hopper::multiply<T, false, false>(
          square, score_gradients[step % 2].along_rows(kWide ? 0 : group, slice),
          k[turn % kKeyStages].along_rows(kWide ? turn % kSlices * 2 + group : 0, slice), slice > 0);
    }
    hopper::commit_products();
  }

  static __forceinline__ void add_square(f32* to, const f32 (&square)[32]) {
#pragma unroll
    for (int i = 0; i < 32; i += 4) {
      asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to + i / 4 * kSquareRun),
                   "f"(square[i]), "f"(square[i + 1]), "f"(square[i + 2]), "f"(square[i + 3])
                   : "memory");
    }
  }

  __forceinline__ void consume(const Kernel& kernel, int group) {
    const int first = threadIdx.x / 32 * 16;
    u32 step = 0;
    for (u32 turn = 0;; ++turn) {
      key_ring.await(turn);
      Tile tile = tiles[turn % kKeyStages];
      tile.steps_left = __shfl_sync(kAllLanes, tile.steps_left, 0);
      if (tile.steps_left < 0) return;
      f32 k_sums[kFeatures / kSlices / 2] = {}, v_sums[kFeatures / kSlices / 2] = {};
      const int box = turn % kSlices * 2;
      const u32 first_step = step;
      // Where the gradient of q of the step before belongs.
      f32* owed = nullptr;

      for (; tile.steps_left > 0; tile.advance(), ++step) {
        const u32 stage = step % kStages;
        f32 scores[kQueries / 2], gradients[kQueries / 2];
        // There are registers for the mask of 64 queries.
        TransposedMask<Kernel, 64> mask;
        if constexpr (Kernel::kMasked) mask.load(kernel, tile, first);
        query_ring.await(step);
        hopper::begin_products();
        start_dots<T>(scores, k[turn % kKeyStages], 64 * group, q[stage]);
        hopper::commit_products();
        start_dots<T>(gradients, v[turn % kKeyStages], 64 * group, cotangent[stage]);
        hopper::commit_products();

        hopper::await_products<1>();
        pin(scores);
        if constexpr (Kernel::kMasked) mask.apply(kernel, scores);
        if constexpr (Kernel::kMasked && !kWide)
          mask.load(kernel, tile, first, 64), mask.apply(kernel, scores + 32);
        tile.hide(kernel, scores, first);
        weigh(kernel, scores, notes[stage]);
        pin(scores);
        hopper::await_products<0>();
        pin(gradients);
#pragma unroll
        for (int i = 0; i < kQueries / 2; ++i)
          gradients[i] = scores[i] * (gradients[i] - notes[stage][i / 32].mean[Lanes<T>::score(i % 32)]);
        Rounded<T, kQueries / 2> weights, rounded_gradients;
        weights.set(scores);
        rounded_gradients.set(gradients);

        // A tile's first square is of stale memory, and is thrown away.
        f32 square[32];
        if (step != first_step) gradient_ring.await(step - 1);
        pin(weights), pin(rounded_gradients), pin(k_sums), pin(v_sums);
        hopper::begin_products();
        start_square(square, step - 1, turn, group);
        start_weighted(v_sums, weights, cotangent[stage], box);
        start_weighted(k_sums, rounded_gradients, q[stage], box);
        hopper::commit_products();
        share_gradients(step, rounded_gradients);

        hopper::await_products<1>();
        pin(square);
        if (step != first_step) gradient_ring.release(step - 1), add_square(owed, square);
        owed =
            kernel.q_sums +
            square_start(notes_number(kernel, tile.batch, tile.head, tile.query) * q[0].kBoxes + box + group);
        hopper::await_products<0>();
        pin(weights), pin(rounded_gradients), pin(k_sums), pin(v_sums);
        query_ring.release(step);
      }

      f32 square[32];
      if (step != first_step) gradient_ring.await(step - 1);
      hopper::begin_products();
      start_square(square, step - 1, turn, group);
      hopper::await_products<0>();
      pin(square);
      key_ring.release(turn);
      if (step != first_step) gradient_ring.release(step - 1), add_square(owed, square);
      tile.finish(kernel, first, box * kLine, k_sums, v_sums);
    }
  }

  Boxed<kKeys, kFeatures> k[kKeyStages], v[kKeyStages];
  Boxed<kQueries, kFeatures> q[kStages], cotangent[kStages];
  Boxed<kKeys, kQueries> score_gradients[2];
  Notes<f32> notes[kStages][kQueries / 64];
  Tile tiles[kKeyStages];
  Ring<kKeyStages> key_ring;
  Ring<kStages> query_ring;
  Ring<2> gradient_ring;
};

/// Each block rounds the `kSquares` squares of 64 queries into their gradient.
template <class Kernel, int kSquares>
__forceinline__ void round_query_gradients(const Kernel& kernel) {
  Index batch = blockIdx.x;
  const Index first = kernel.notes_per_head.take_from(batch) * 64 + threadIdx.x / 32 % 4 * 16;
  const Index head = kernel.heads.take_from(batch), square = threadIdx.x / 128;
  const f32* from = kernel.q_sums + square_start(i64(blockIdx.x) * kSquares + square);
  f32 sums[32];
#pragma unroll
  for (int i = 0; i < 32; i += 4) {
    const auto run = *reinterpret_cast<const Pack<f32, 4>*>(from + i / 4 * kSquareRun);
    memcpy(sums + i, &run, sizeof run);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Index query = first + 8 * half + Lanes<typename Kernel::Element>::row();
    store_row<Kernel>(kernel.q_gradient.at(batch, head, query) + 64 * square,
                      query < kernel.queries ? kernel.depth - 64 * square : 0, sums, half, kernel.scale);
  }
}

}  // namespace attention
