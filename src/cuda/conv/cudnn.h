#pragma once

#include <memory>

#include "kernel/backend.h"
#include "kernel/convolution_problem.h"

namespace wootz::cuda {

/// A convolution as cuDNN takes it: with no input dilation, the same padding on both sides, and a row-major
/// weight.
struct LibraryConvolution {
  ConvolutionProblem problem;
  family::Convolution::Product product;

  bool deterministic;
  /// Where its own part of the workspace starts.
  int64_t scratch_offset = 0;
};

std::unique_ptr<Executable> prepare_convolution(const LibraryConvolution& convolution);

}  // namespace wootz::cuda
