#pragma once

#include "cuda/recipe.h"

namespace wootz::cuda {

/// Asks cuBLASLt for its best algorithm that sums in float32 or better, and in a fixed order.
std::unique_ptr<Executable> prepare_product(const LibraryProduct& product);

}  // namespace wootz::cuda
