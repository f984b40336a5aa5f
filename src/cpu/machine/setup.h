#pragma once

#include <span>

#include "cpu/machine/step.h"
#include "kernel/fused.h"

namespace wootz::cpu {

/// What all the sweeps of one kernel share.
struct MachineSetup {
  explicit MachineSetup(const FusedKernel& kernel);
  /// The kernel's scalars as the machine wants them, in lane types.
  SmallVector<uint64_t, 16> scalars(std::span<const uint64_t> arguments) const;
  /// The dtype that values of `dtype` have in the registers.
  Dtype lane_of(Dtype dtype) const;

  Machine machine = cpu::machine();
  Lanes lanes = Lanes::Narrow;
  /// Elements in one round.
  int64_t width;
  SmallVector<Dtype, 16> scalar_dtypes;
};

/// Whether a store is so large that it should bypass the cache.
bool is_streamed(const FusedKernel& kernel, const Store& store);

}  // namespace wootz::cpu
