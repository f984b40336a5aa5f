#pragma once

#include "cpu/machine/builder.h"
#include "kernel/backend.h"

namespace wootz::cpu {

/// Runs a product's epilogue on sums while they are in the cache.
class Epilogue {
 public:
  /// Sums come in rows of at most `columns`, `pitch` apart. It takes its scratch from `scratch`.
  Epilogue(const MatmulKernel& kernel, int64_t columns, int64_t pitch, ScratchPlan& scratch, bool named);

  /// What one task needs to call `run`.
  Tile start(const Arguments& arguments, const void* scalars, char* scratch) const;
  void run(Tile tile, const char* sums, int64_t batch, int64_t row, int64_t rows, int64_t column, int64_t columns) const;

  const MachineSetup& setup() const { return setup_; }
  const std::string& listing() const { return sweep_.listing(); }

 private:
  FusedKernel kernel_;
  MachineSetup setup_;
  Shape batch_;
  int64_t row_bytes_;
  /// The most rows in one tile.
  int64_t lines_ = 0;
  Sweep sweep_;
};

}  // namespace wootz::cpu
