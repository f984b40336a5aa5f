#include "cuda/recipe.h"
#include "kernel/families.h"

namespace wootz::cuda {
namespace {

/// The copy that comes before the call is all that there is to do.
Recipe make_recipe(const family::Reinterpret& /*family*/, const CallKernel& /*call*/,
                   const Target& /*target*/) {
  return {};
}

}  // namespace

Recipe make_recipe(const CallKernel& kernel, const Target& target) {
  return std::visit([&](const auto& family) { return make_recipe(family, kernel, target); },
                    kernel.family->parameters);
}

}  // namespace wootz::cuda
