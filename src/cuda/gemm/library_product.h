#pragma once

#include "cuda/recipe.h"

namespace wootz::cuda {

/// A product for cuBLASLt, which writes it row-major to `out`.
struct LibraryProduct {
  MatmulKernel problem;
  Access out;
  /// The part of the workspace that the library may use.
  int64_t scratch_offset, scratch_bytes;
  /// A row of the product's dtype that is added to the sums.
  std::optional<Access> bias;
};

/// Asks cuBLASLt for its best algorithm that sums in float32 or better, and in a fixed order.
std::unique_ptr<Executable> prepare_product(const LibraryProduct& product);

}  // namespace wootz::cuda
