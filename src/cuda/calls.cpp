#include "cuda/recipe.h"
#include "kernel/families.h"

namespace wootz::cuda {

Recipe make_recipe(const CallKernel& kernel, const Target& target) {
  return std::visit([&](const auto& family) { return make_recipe(family, kernel, target); },
                    kernel.family->parameters);
}

}  // namespace wootz::cuda
