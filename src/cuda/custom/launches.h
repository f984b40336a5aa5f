#pragma once

#include "cuda/recipe.h"
#include "kernel/families/custom.h"

namespace wootz::cuda {

/// CUDA's grid for a user's kernel.
struct Blocks {
  std::array<unsigned, 3> count, threads;
};

/// The kernel around a user's source. With `folded`, its blocks are all counted along x.
Launch source_launch(const family::Custom& kernel, const CallKernel& call, const Blocks& blocks, bool folded);

/// Loads a user's PTX or cubin, and checks its parameters.
std::unique_ptr<Executable> load_compiled(const CallKernel& call, const Blocks& blocks);

}  // namespace wootz::cuda
