#pragma once

#include "cpu/machine/setup.h"

namespace wootz::cpu {

/// How a fused kernel is cut up. It depends on shapes alone, never on the number of threads, so
/// that the order of a sum does not either.
struct Tiling {
  /// A tile is this many rows, on the last outer axis, by this many elements, on the last inner one.
  int64_t rows;
  int64_t length;
  /// Vector lanes run across the rows instead of along them: for short rows and for columns.
  bool across = false;
  /// Short rows are run end to end; or with `across`, a few columns are.
  bool packed = false;
  /// A packed row of a map may have two axes, if the first is this short. A tile then spans both.
  int64_t parts = 1;
  /// A value that several passes need is made once.
  bool keeps = true;
  /// The tiles along one row, and the number of runs into which they are split among threads.
  int64_t chunks = 1;
  int64_t splits = 1;
  /// The tiles across the rows.
  int64_t row_tiles = 1;
  /// A unit is one split of one tile of rows; a task is this many units.
  int64_t units_per_task = 1;
};

/// The cost in additions, for each element, of what each pass is the first to compute.
std::vector<int64_t> work_of_passes(const FusedKernel& kernel);

/// Also reorders the kernel's axes so that the two that tiles span come last among the outer and
/// the inner ones. A map's last axis becomes its row.
Tiling choose_tiling(FusedKernel& kernel, bool one_pass, const MachineSetup& setup);

/// Whether reductions of bytes get a tiling that the machine has their steps for.
bool has_byte_tiling(FusedKernel kernel);

}  // namespace wootz::cpu
