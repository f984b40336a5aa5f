#pragma once

// For the arrays that a library cannot take as they are.

#include "cuda/recipe.h"

namespace wootz::cuda {

/// A row-major array at the end of the recipe's workspace.
Operand reserve(Recipe& recipe, Dtype dtype, const Shape& shape);
Launch copy_launch(const Shape& shape, const Operand& to, const Operand& from);
/// Writes `count` zeros from the start of `to` on.
Launch clear_launch(int64_t count, const Operand& to);

}  // namespace wootz::cuda
