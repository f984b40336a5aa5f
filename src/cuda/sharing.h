#pragma once

// Rewrites that give one thread several indices of an axis, so that what those have in common is
// loaded or computed once. They are pure functions of the description.

#include <vector>

#include "kernel/fused.h"

namespace wootz::cuda {

/// Kernels that, in any order, do the work of `kernel`. A Threefry instruction of theirs may name as its
/// third argument another one, which is likely to have been given the same key and counter.
std::vector<FusedKernel> with_shared_work(FusedKernel kernel);

}  // namespace wootz::cuda
