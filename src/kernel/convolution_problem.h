#pragma once

#include <array>

#include "kernel/families/convolution.h"

namespace wootz {

/// A call of `family::Convolution` as both back ends see it: with three spatial axes, of which the
/// leading ones may be trivial, and with flips and transposes of the weight turned into strides.
struct ConvolutionProblem {
  struct Axis {
    int64_t inputs = 1, taps = 1, outputs = 1;
    int64_t stride = 1, padding = 0, kernel_dilation = 1, input_dilation = 1;
    int64_t tap_stride = 0;
  };
  /// Where an array starts, in elements.
  struct Place {
    int buffer;
    int64_t offset;
  };

  Dtype dtype;
  /// Whether it makes the weight; else it makes the output. The gradient of an input is the output
  /// of the transposed problem.
  bool makes_weight;
  int64_t batch, groups;
  /// Of one group.
  int64_t in_channels, out_channels;
  std::array<Axis, 3> axes;
  /// `weight` is the place of the first tap.
  Place input, weight, output;
  /// The weight's steps to the next group, output channel and input channel.
  int64_t group_stride, out_stride, in_stride;

  int64_t product_of(int64_t Axis::* length) const {
    return axes[0].*length * axes[1].*length * axes[2].*length;
  }
  /// In elements.
  int64_t largest_array() const;
  /// The problem in which input and output have changed places.
  ConvolutionProblem transposed() const;
};

ConvolutionProblem describe_convolution(const family::Convolution& family, const CallKernel& call);

}  // namespace wootz
