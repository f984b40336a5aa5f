#include <stdexcept>

#include "cuda/recipe.h"

namespace wootz::cuda {

Recipe make_recipe(const family::Collective& /*family*/, const CallKernel& /*call*/,
                   const Target& /*target*/) {
  throw std::logic_error("no op makes a collective yet");
}

}  // namespace wootz::cuda
