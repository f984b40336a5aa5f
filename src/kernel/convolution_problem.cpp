#include "kernel/convolution_problem.h"

namespace wootz {
namespace {

void flip_taps(ConvolutionProblem& problem) {
  for (ConvolutionProblem::Axis& axis : problem.axes) {
    problem.weight.offset += (axis.taps - 1) * axis.tap_stride;
    axis.tap_stride = -axis.tap_stride;
  }
}

}  // namespace

int64_t ConvolutionProblem::largest_array() const {
  return groups * std::max({batch * product_of(&Axis::inputs) * in_channels,
                            batch * product_of(&Axis::outputs) * out_channels,
                            product_of(&Axis::taps) * in_channels * out_channels});
}

ConvolutionProblem ConvolutionProblem::transposed() const {
  ConvolutionProblem other = *this;
  std::swap(other.input, other.output);
  std::swap(other.in_channels, other.out_channels);
  std::swap(other.in_stride, other.out_stride);
  for (Axis& axis : other.axes) {
    std::swap(axis.inputs, axis.outputs);
    std::swap(axis.stride, axis.input_dilation);
    axis.padding = (axis.taps - 1) * axis.kernel_dilation - axis.padding;
  }
  flip_taps(other);
  return other;
}

ConvolutionProblem describe_convolution(const family::Convolution& family, const CallKernel& call) {
  using Product = family::Convolution::Product;
  const auto& [product, window] = family;
  const Tensor& input = product == Product::InputGradient ? call.outputs[0] : call.inputs[0];
  const Tensor& weight = product == Product::WeightGradient ? call.outputs[0] : call.inputs[1];
  const Tensor& output =
      product == Product::Output ? call.outputs[0] : call.inputs[product == Product::InputGradient ? 0 : 1];
  const Strides strides = row_major_strides(weight.shape);
  ConvolutionProblem problem{.dtype = input.dtype,
                             .makes_weight = product == Product::WeightGradient,
                             .batch = input.shape[0],
                             .groups = window.groups,
                             .in_channels = weight.shape.back(),
                             .out_channels = weight.shape[0] / window.groups,
                             .input = {input.buffer, input.layout.offset},
                             .weight = {weight.buffer, weight.layout.offset},
                             .output = {output.buffer, output.layout.offset},
                             .group_stride = weight.shape[0] / window.groups * strides[0],
                             .out_stride = strides[0],
                             .in_stride = 1};
  // Axes on which nothing happens are dropped, so that the last one is worth vectorising.
  size_t free = problem.axes.size();
  for (size_t i = window.stride.size(); i-- > 0;) {
    ConvolutionProblem::Axis axis{input.shape[i + 1],       weight.shape[i + 1], output.shape[i + 1],
                                  window.stride[i],         window.padding[i],   window.kernel_dilation[i],
                                  window.input_dilation[i], strides[i + 1]};
    if (axis.taps == 1) axis.kernel_dilation = 1;
    if (axis.inputs * axis.taps * axis.outputs != 1 || axis.padding != 0) problem.axes[--free] = axis;
  }
  if (window.flip) flip_taps(problem);
  return product == Product::InputGradient ? problem.transposed() : problem;
}

}  // namespace wootz
