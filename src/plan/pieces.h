#pragma once

#include "plan/partition.h"

namespace wootz::plan {

/// Storing and loading this many elements takes as long as one more kernel.
constexpr int64_t elements_per_kernel(DeviceType device) {
  return device == DeviceType::cpu ? 1 << 15 : 1 << 20;
}

/// Where only fused kernels read a concatenation, cuts them into boxes that each read from one of its
/// inputs, so that it is never stored. This is how a roll or a padding fuses with a stencil.
void dissolve_concatenations(const Snapshot& graph, Partition& parts);

}  // namespace wootz::plan
