// The forward pass for sm_90a, in float16 and bfloat16.
//
// In each round a warpgroup starts the scores of one step and the weighted values of the step before,
// even if that was of another tile. The two warpgroups take turns at it, so that the tensor cores
// work for one while the other takes its softmax.

#pragma once

#include "attention_softmax.cuh"
#include "attention_warpgroups.cuh"

namespace attention {

/// It lies in shared memory.
template <class Kernel, int kKeys, int kDepth, int kWidth, int kQueryStages, int kStages>
struct HopperForward {
  using T = typename Kernel::Element;

  /// The warp that loads v learns of tiles as the multiplying ones do.
  __forceinline__ void init() { q_ring.init(1, kMultiplyingWarps + 1), k_ring.init(), v_ring.init(); }

  /// k is wanted a round before v, so each has a warp of its own.
  __forceinline__ void produce(const Kernel& kernel, int warp) {
    u32 step = 0;
    for (u32 turn = 0; warp < 2; ++turn) {
      const Tile tile = warp == 0 ? start_tile(kernel, turn) : hear_of_tile(turn);
      if (tile.rows == 0) return;
      Index batch = tile.matrix, key = tile.keys.begin;
      const Index head = kernel.kv_heads.take_from(batch);
      const auto load = [&](auto& to, const TensorMap& map, hopper::Barrier& full) {
        if (!hopper::elected()) return;
        full.arrive_expecting(sizeof to);
        to.load(map, key, head, batch, full);
      };
      // Even a tile that sees no key takes one step.
      do {
        if (warp == 0) load(k[step % kStages], kernel.k_map, k_ring.acquire(step));
        if (warp == 1) load(v[step % kStages], kernel.v_map, v_ring.acquire(step));
      } while (++step, (key += kKeys) < tile.keys.end);
    }
  }

  /// A tile with no rows ends the work.
  __forceinline__ Tile start_tile(const Kernel& kernel, u32 turn) {
    const Index number = claim_item(kernel, turn);
    const Tile tile = number < kernel.items ? Tile::numbered(kernel, number, kKeys) : Tile{};
    const Place place = tile.place(kernel, 0);
    hopper::Barrier& full = q_ring.acquire(turn);
    if (hopper::elected()) {
      tiles[turn % kQueryStages] = tile;
      full.arrive_expecting(tile.rows > 0 ? kernel.tile_rows * q[0].kRowBytes : 0);
      if (tile.rows > 0)
        q[turn % kQueryStages].load(kernel.q_map, place.head, place.query, place.batch, full);
    }
    return tile;
  }

  __forceinline__ Tile hear_of_tile(u32 turn) {
    q_ring.await(turn);
    const Tile tile = tiles[turn % kQueryStages];
    q_ring.release(turn);
    return tile;
  }

  static __forceinline__ void give_turn(int to_group) {
    asm volatile("bar.arrive %0, %1;" ::"r"(1 + to_group), "n"(128 * kWarpgroups) : "memory");
  }

  __forceinline__ void consume(const Kernel& kernel, int group) {
    const int first_row = threadIdx.x / 32 * 16;
    Tile tile{};
    Sight<Kernel> sight;
    Softmax<Kernel> softmax;
    // The first round's values and the last one's scores are of stale memory, and are thrown away.
    f32 sums[kWidth / 2] = {};
    Rounded<T, kKeys / 2> weights{};
    Index key = 0;
    u32 turn = ~0U;
    if (group == 1) give_turn(0);

    for (u32 step = 0;; ++step) {
      const bool fresh = key >= tile.keys.end;
      const Tile tile_before = tile;
      const Softmax<Kernel> softmax_before = softmax;
      if (fresh) {
        q_ring.await(++turn);
        tile = tiles[turn % kQueryStages];
        tile.rows = __shfl_sync(kAllLanes, tile.rows, 0);
        tile.keys.end = __shfl_sync(kAllLanes, tile.keys.end, 0);
        key = __shfl_sync(kAllLanes, tile.keys.begin, 0);
        if (tile.rows > 0) sight.aim(kernel, tile, first_row), k_ring.await(step);
        softmax = {};
      }
      MaskElements<Kernel, kKeys / 2> mask;
      if constexpr (Kernel::kMasked) mask.load(kernel, sight.masks, key);
      if (step > 0) v_ring.await(step - 1);

      f32 scores[kKeys / 2];
      pin(sums), pin(weights);
      hopper::meet_threads<128 * kWarpgroups>(1 + group);
      hopper::begin_products();
      start_dots<T>(scores, q[turn % kQueryStages], 64 * group, k[step % kStages]);
      hopper::commit_products();
      start_weighted(sums, weights, v[(step + kStages - 1) % kStages]);
      hopper::commit_products();
      give_turn(1 - group);

      hopper::await_products<1>();
      pin(scores);
      k_ring.release(step);
      if (key + kKeys >= tile.keys.end) q_ring.release(turn);
      if constexpr (Kernel::kMasked) mask.apply(kernel, scores);
      hide_outside<T>(scores, key, sight.keys);
      softmax.weigh(kernel, scores);
      pin(scores);
      // The branch also stops ptxas from moving the wait for the values ahead of the softmax.
      if ((key += kKeys) < tile.keys.end) k_ring.await(step + 1);

      hopper::await_products<0>();
      pin(sums), pin(weights);
      if (step > 0) v_ring.release(step - 1);
      weights.set(scores);
      if (fresh) {
        if (step > 0) softmax_before.finish(kernel, tile_before, first_row, 0, sums);
        if (tile.rows == 0) return;
        clear(sums);
      } else {
        softmax.rescale(sums);
      }
    }
  }

  Boxed<64 * kWarpgroups, kDepth> q[kQueryStages];
  Boxed<kKeys, kDepth> k[kStages];
  Boxed<kKeys, kWidth> v[kStages];
  Tile tiles[kQueryStages];
  Ring<kQueryStages> q_ring;
  Ring<kStages> k_ring, v_ring;
};

}  // namespace attention
