#pragma once

#include "cuda/recipe.h"

namespace wootz::cuda {

/// For matrices that pass `family::fits_in_a_warp`.
Recipe small_factor_recipe(const family::Factor& family, const CallKernel& call);

}  // namespace wootz::cuda
