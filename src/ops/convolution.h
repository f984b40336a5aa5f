#pragma once

#include "kernel/families/convolution.h"
#include "ops/common.h"

// The three products of a convolution, unchecked. Each is the gradient of
// sum(output * convolution(input, weight)) with respect to one array, and takes the other two, in
// the order of its node's inputs and in one dtype, and the shape of its result.
//
// So the derivative of a product with respect to an operand is the product that makes that operand,
// under the same window, with the cotangent in the place of the result.
namespace wootz::ops {

using ConvolutionWindow = family::Convolution::Window;

array convolution_output(const ConvolutionWindow& window, const array& input, const array& weight,
                         Shape output_shape, Where s);
array convolution_input_gradient(const ConvolutionWindow& window, const array& output, const array& weight,
                                 Shape input_shape, Where s);
array convolution_weight_gradient(const ConvolutionWindow& window, const array& input, const array& output,
                                  Shape weight_shape, Where s);

}  // namespace wootz::ops
