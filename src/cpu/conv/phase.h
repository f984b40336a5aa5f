#pragma once

#include <memory>
#include <vector>

#include "kernel/convolution_problem.h"

namespace wootz::cpu::conv {

/// How an axis of an array is read: tap `k` of position `j` is element
/// `first + j * stride + k * dilation`, or zero if that is not below `length`.
struct Reading {
  int64_t length;
  /// From one element to the next.
  int64_t bytes;
  int64_t first = 0, stride = 1, taps = 1, dilation = 1;
};

/// The batch, and then the spatial axes.
inline constexpr int kAxes = 4;
using Readings = std::array<Reading, kAxes>;
using Extents = std::array<int64_t, kAxes>;

/// The outputs that meet the input at the same taps. They are a convolution with no input dilation,
/// so the zeros that it stands for are never multiplied. No tap belongs to two phases.
struct Phase {
  Readings input, output;
  /// The weight's steps between taps, in elements.
  Extents tap_strides;
  /// Where the output and the weight start, from those of the problem.
  int64_t output_bytes, weight_bytes;

  int64_t taps() const { return input[1].taps * input[2].taps * input[3].taps; }
  int64_t pixels() const { return output[0].length * output[1].length * output[2].length * output[3].length; }
  /// In elements.
  int64_t tap_offset(int64_t tap) const;
};

/// Leaves out those that have no taps.
std::vector<Phase> phases_of(const ConvolutionProblem& problem);

struct Arrays {
  char* input;
  char* weight;
  char* output;
  char* workspace;
};

/// A way to compute one phase.
class Method {
 public:
  virtual ~Method() = default;
  /// Returns false if it cannot vouch for the result, which another method must then make.
  virtual bool run(const Arrays& arrays) const = 0;
  virtual std::string name() const = 0;

  int64_t workspace_bytes = 0;
};

std::unique_ptr<Method> direct_output(const ConvolutionProblem& problem, const Phase& phase);
std::unique_ptr<Method> direct_gradient(const ConvolutionProblem& problem, const Phase& phase);
/// Each is null unless it applies, and is faster than the direct method.
std::unique_ptr<Method> depthwise_method(const ConvolutionProblem& problem, const Phase& phase);
std::unique_ptr<Method> winograd_method(const ConvolutionProblem& problem, const Phase& phase);

}  // namespace wootz::cpu::conv
