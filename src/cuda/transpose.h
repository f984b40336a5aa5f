#pragma once

#include "cuda/recipe.h"

namespace wootz::cuda {

/// A map over square tiles of its last two axes. The loads that run along the last axis but one
/// go through shared memory, so that both they and the stores are coalesced.
Launch write_transpose(const FusedKernel& kernel);

}  // namespace wootz::cuda
