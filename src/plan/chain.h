#pragma once

#include "plan/lower.h"

namespace wootz::plan {

/// On the CPU, joins each large map to the stencil that is its only reader. The GPU has no cache
/// per core to keep strips in; there, `partition` has a stencil recompute its neighbours instead.
void chain_stencils(std::vector<Lowered>& all, const Partition& parts);

}  // namespace wootz::plan
