#pragma once

#include <span>

#include "cpu/conv/phase.h"

namespace wootz::cpu::conv {

/// A run of one line of a depthwise convolution's output, with at least a vector of channels.
struct DepthwiseLine {
  /// A line of the input that it reads, and the widened weights of that line's taps, one after another.
  struct Source {
    const char* input;
    const char* weights;
  };
  std::span<const Source> sources;
  /// How many of the last sources no earlier line has read.
  size_t fresh;
  /// Its dilation is 1.
  Reading reading;
  char* output;
  int64_t output_step, first, end, channels;
};

using DepthwiseKernel = void (*)(const DepthwiseLine& line);
/// For a stride of 1 or 2.
DepthwiseKernel depthwise_kernel(Dtype dtype, int64_t stride);

}  // namespace wootz::cpu::conv
