#pragma once

#include "cuda/recipe.h"
#include "kernel/convolution_problem.h"

namespace wootz::cuda {

// `result` is the array that the problem makes.

/// For half types with few input channels. Empty if it does not apply.
std::optional<Recipe> thin_convolution(const ConvolutionProblem& problem, const Tensor& result,
                                       const Target& target);
/// For any problem.
Recipe general_convolution(const ConvolutionProblem& problem, const Tensor& result, const Target& target);

}  // namespace wootz::cuda
