#pragma once

#include "cpu/machine/builder.h"

namespace wootz::cpu {

/// A map that is run one patch at a time, in an order that some larger kernel chooses: a product's
/// epilogue, or a stage of a chain. Its last two axes are rows and columns, and the others batches.
class PatchMap {
 public:
  struct Options {
    /// The most columns in one tile of the machine.
    int64_t columns;
    /// If the first instruction is a product: the step between the rows of its sums.
    int64_t sum_pitch = 0;
    /// Large stores to the buffers below this one bypass the cache.
    int streams_below = 0;
    /// What to ask for on the way, for a later patch.
    std::vector<Place> prefetches{};
  };

  struct Patch {
    int64_t batch;
    int64_t row, rows;
    int64_t column, columns;
  };

  /// It takes its scratch from `scratch`.
  PatchMap(FusedKernel kernel, const Options& options, ScratchPlan& scratch, bool named);

  /// Call it before `run` with new scratch, and whenever the contents of a buffer have changed.
  void forget_staged(char* scratch) const { sweep_.forget_staged(scratch); }
  /// `tile` has the buffers, the scalars and the scratch.
  void run(Tile tile, const Patch& patch, const char* sums = nullptr) const;

  const MachineSetup& setup() const { return setup_; }
  const std::string& listing() const { return sweep_.listing(); }

 private:
  FusedKernel kernel_;
  MachineSetup setup_;
  Shape batch_;
  int64_t sum_item_, sum_pitch_;
  /// The size of a tile.
  int64_t lines_ = 0, lanes_ = 0;
  Sweep sweep_;
};

}  // namespace wootz::cpu
