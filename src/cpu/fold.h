#pragma once

#include "cpu/machine/builder.h"
#include "cpu/tiling.h"
#include "cpu/totals.h"

namespace wootz::cpu {

/// Whether all that a kernel's rows are swept for is `any` or `all`, which one element can decide.
bool only_seeks_truth(const FusedKernel& kernel, const Passes& passes);

/// One reduction over a tile of rows. The machine adds a chunk to partial results, which are collapsed
/// to a value for each row. Where a row has several chunks, those are added to its total.
class Fold {
 public:
  /// Adds the reduction that is `value` to a sweep. Its results will be at `results` in scratch.
  Fold(const FusedKernel& kernel, int value, int64_t results, const Tiling& tiling, const MachineSetup& setup,
       ScratchPlan& scratch, SweepBuilder& builder);

  /// A piece of a tile's rows, among those that one thread sweeps in turn.
  struct Chunk {
    int64_t rows, start, length;
    bool first;
  };

  void before_sweep(char* scratch, const Chunk& chunk) const;
  /// Unless they are `wanted`, the totals may be left for a later chunk to bring up to date.
  void after_sweep(char* scratch, const Chunk& chunk, Total* totals, bool wanted) const;
  /// For `any` and `all`: whether no further element can change a total.
  bool is_decided(const Total* totals, int64_t rows) const;
  void join(Total* totals, const Total* later, int64_t rows) const { totals_code_.join(totals, later, rows); }
  void finish(const Total* totals, char* scratch, int64_t rows) const;
  /// Room for the totals of rows that are not split.
  Total* own_totals(char* scratch) const { return reinterpret_cast<Total*>(scratch + totals_); }

 private:
  Reducer reducer_;
  Dtype dtype_, lane_;
  bool across_, packed_;
  /// Its partial results lose nothing by running on from chunk to chunk.
  bool carries_;
  bool needs_totals_;
  /// The partial results of one row.
  int64_t per_row_;
  FoldCode code_;
  TotalsCode totals_code_;
  /// Offsets in scratch.
  int64_t results_, values_ = 0, positions_ = 0, partials_ = 0, position_partials_ = 0, totals_ = 0;
};

}  // namespace wootz::cpu
