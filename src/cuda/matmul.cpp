// Chooses who makes a product.

#include "core/error.h"
#include "core/util.h"
#include "cuda/recipe.h"

namespace wootz::cuda {
namespace {

/// The library makes the product, and a map follows if there is an epilogue.
Recipe by_library(const MatmulKernel& kernel, const Target& target) {
  // What cuBLAS asks for, to have all its algorithms, on Hopper and later.
  constexpr int64_t kScratchBytes = int64_t{32} << 20, kScratchAlignment = 256;
  Recipe recipe;
  int64_t product_bytes = 0;
  if (!kernel.stores_product()) {
    recipe = make_recipe(detached_epilogue(kernel, kWorkspaceBuffer), target);
    product_bytes = round_up(kernel.batch_count() * kernel.m * kernel.n * static_cast<int64_t>(size_of(kernel.product_dtype)), kScratchAlignment);
  }
  recipe.product = {kernel, kernel.stores_product() ? std::optional(kernel.epilogue.stores[0].access) : std::nullopt, product_bytes, kScratchBytes};
  recipe.workspace_bytes = product_bytes + kScratchBytes;
  return recipe;
}

}  // namespace

Recipe make_recipe(const MatmulKernel& kernel, const Target& target) {
  if (kernel.masked() || kernel.a_index || kernel.b_index || kernel.segments) fail("this product runs on the CPU only");
  return by_library(kernel, target);
}

}  // namespace wootz::cuda
