// The forward pass for sm_90a, in float16 and bfloat16.
//
// In each round a warpgroup starts the scores of one step and the weighted values of the step before,
// even if that was of another tile. The tensor cores work for the others while it takes its softmax.

#pragma once

#include "attention_softmax.cuh"
#include "attention_warpgroups.cuh"

namespace attention {

/// It lies in shared memory.
template <class Kernel, int kGroups, int kKeys, int kDepth, int kWidth, int kQueryStages, int kStages>
struct HopperForward {
  using T = typename Kernel::Element;
  static constexpr int kWarpgroups = kGroups;
  /// There are registers for a step's weights while wgmma still reads those of the step before.
  static constexpr bool kTwoWeights = kGroups == 2 && !Kernel::kMasked;

  __forceinline__ void init(const Kernel& kernel) {
    // The warp that loads v learns of tiles as the multiplying ones do.
    q_ring.init(4 * kGroups + 1), k_ring.init(4 * kGroups), v_ring.init(4 * kGroups);
    // A group of heads may leave rows that TMA never fills, and they have a say in `weigh_as_before`.
    for (auto& stage : q) {
      for (auto& box : stage.lines) {
        for (int i = kernel.tile_rows * kLine / 8 + threadIdx.x; i < sizeof box / 16; i += blockDim.x)
          reinterpret_cast<Word<16>*>(box)[i] = {};
      }
    }
    hopper::publish_shared_writes();
  }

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

  __forceinline__ void consume(const Kernel& kernel, int group) {
    const int first_row = threadIdx.x / 32 * 16;
    Tile tile{};
    Sight<Kernel> sight;
    MaskElements<Kernel, kKeys / 2> mask;
    Softmax<Kernel> softmax;
    // The first round's values and the last one's scores are of stale memory, and are thrown away.
    f32 sums[kWidth / 2] = {};
    Rounded<T, kKeys / 2> weights;
    // Were these constants, ptxas would set them before the block has traded its registers, find no
    // room beside wide sums, and serialise every wgmma.
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) weights.slices[i / 4][i % 4] = kWidth > 128 ? clock() : 0;
    Index key = 0;
    u32 turn = ~0U;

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
        if constexpr (Kernel::kMasked) mask.load(kernel, sight.masks, key);
        softmax = {};
      }
      if (step > 0) v_ring.await(step - 1);

      f32 scores[kKeys / 2];
      pin(sums), pin(weights);
      hopper::begin_products();
      start_dots<T>(scores, q[turn % kQueryStages], 64 * group, k[step % kStages]);
      hopper::commit_products();
      start_weighted(sums, weights, v[(step + kStages - 1) % kStages]);
      hopper::commit_products();

      hopper::await_products<1>();
      pin(scores);
      k_ring.release(step, tile.rows > 0);
      if (key + kKeys >= tile.keys.end) q_ring.release(turn);
      if constexpr (Kernel::kMasked) {
        mask.apply(kernel, scores);
        if (key + kKeys < tile.keys.end) mask.load(kernel, sight.masks, key + kKeys);
      }
      hide_outside<T>(scores, key, sight.keys);
      const auto await_values = [&] {
        hopper::await_products<0>();
        pin(sums), pin(weights);
        if (step > 0) v_ring.release(step - 1);
      };
      if (!kTwoWeights) await_values();
      Rounded<T, kKeys / 2> second;
      auto& latest = kTwoWeights ? second : weights;
      const bool as_before = softmax.weigh_as_before(kernel, scores, latest);
      if (!as_before) softmax.weigh(kernel, scores), latest.set(scores);
      pin(latest);
      // The branch also stops ptxas from moving the wait for the values ahead of the softmax.
      if ((key += kKeys) < tile.keys.end) k_ring.await(step + 1);
      if (kTwoWeights) await_values(), weights = second;

      if (fresh) {
        if (step > 0) softmax_before.finish(kernel, tile_before, first_row, 0, sums);
        if (tile.rows == 0) return;
        clear(sums);
      } else if (!as_before) {
        softmax.rescale(sums);
      }
    }
  }

  Boxed<64 * kGroups, kDepth> q[kQueryStages];
  Boxed<kKeys, kDepth> k[kStages];
  Boxed<kKeys, kWidth> v[kStages];
  Tile tiles[kQueryStages];
  Ring<kQueryStages> q_ring;
  Ring<kStages> k_ring, v_ring;
};

}  // namespace attention
