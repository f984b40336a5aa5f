#include "ops/convolution.h"

#include "kernel/families.h"
#include "ops/call.h"
#include "wootz/convolution.h"

namespace wootz {
namespace {

using Product = family::Convolution::Product;

array make_product(std::string_view op, Product product, const ops::ConvolutionWindow& window, const array& a,
                   const array& b, Shape shape, Where s) {
  if (checked_element_count(op, shape) == 0 || a.size() == 0 || b.size() == 0)
    return zeros(std::move(shape), a.dtype(), s);
  return ops::call(op, std::make_shared<Family>(Family{family::Convolution{product, window}}), {a, b},
                   a.dtype(), std::move(shape), s);
}

/// The two arrays of a convolution, checked against each other.
class Operands {
 public:
  Operands(std::string_view op, int rank, const array& input, const array& weight, int64_t groups)
      : op_(op), rank_(rank), input_(input), weight_(weight), groups_(groups) {
    if (input.ndim() != rank + 2 || weight.ndim() != rank + 2)
      fail("{}: expected an input and a weight of {} axes, got {}", op, rank + 2, shapes());
    const Dtype dtype = promote_types(input.dtype(), weight.dtype());
    if (!is_inexact(dtype) || dtype == complex64)
      fail("{}: expected real floating-point operands, got {} and {}", op, input.dtype(), weight.dtype());
    if (groups < 1 || input.shape(-1) % groups != 0 || weight.shape(0) % groups != 0) {
      fail("{}: groups must be positive and divide the {} input and {} output channels, got {}", op,
           input.shape(-1), weight.shape(0), groups);
    }
    if (input.shape(-1) / groups != weight.shape(-1)) {
      fail("{}: with groups={} the weight's last axis must have length {}, got {}", op, groups,
           input.shape(-1) / groups, shapes());
    }
    for (int axis = 1; axis <= rank; ++axis) {
      if (weight.shape(axis) == 0) fail("{}: the weight needs a tap on every axis, got {}", op, shapes());
    }
  }

  array correlate(const Shape& stride, const Shape& low, const Shape& high, const Shape& kernel_dilation,
                  const Shape& input_dilation, bool flip, Where s) const {
    return finish({steps("stride", stride), margins("padding", low), steps("dilation", kernel_dilation),
                   steps("input_dilation", input_dilation), groups_, flip},
                  margins("padding", high), s);
  }

  array spread(const Shape& stride, const Shape& padding, const Shape& dilation, const Shape& output_padding,
               Where s) const {
    ops::ConvolutionWindow window{Shape(rank_, 1),
                                  margins("padding", padding),
                                  steps("dilation", dilation),
                                  steps("stride", stride),
                                  groups_,
                                  true};
    Shape high = margins("output_padding", output_padding);
    for (int i = 0; i < rank_; ++i) {
      window.padding[i] = dilated(weight_.shape(i + 1), window.kernel_dilation[i]) - 1 - window.padding[i];
      high[i] += window.padding[i];
    }
    return finish(window, high, s);
  }

 private:
  // With these, no sum or product of lengths and steps overflows.
  static constexpr int64_t kLargestStep = INT32_MAX, kLongestAxis = int64_t{1} << 56;

  std::string shapes() const {
    return fmt::format("shapes {} and {}", to_string(input_.shape()), to_string(weight_.shape()));
  }

  Shape per_axis(std::string_view name, Shape values, int64_t least) const {
    if (values.size() != 1 && values.size() != static_cast<size_t>(rank_))
      fail("{}: {} needs one value, or one for each of {} axes, got {}", op_, name, rank_, to_string(values));
    for (const int64_t value : values) {
      if (value < least || value > kLargestStep)
        fail("{}: {} must be from {} to {}, got {}", op_, name, least, kLargestStep, value);
    }
    values.resize(rank_, values[0]);
    return values;
  }
  Shape steps(std::string_view name, const Shape& values) const { return per_axis(name, values, 1); }
  Shape margins(std::string_view name, const Shape& values) const {
    return per_axis(name, values, -kLargestStep);
  }

  int64_t dilated(int64_t length, int64_t dilation) const {
    if (length > kLongestAxis / dilation)
      fail("{}: an axis of {} dilated by {} is too long", op_, length, dilation);
    return length == 0 ? 0 : (length - 1) * dilation + 1;
  }

  array finish(const ops::ConvolutionWindow& window, const Shape& high, Where s) const {
    Shape shape{input_.shape(0)};
    for (int i = 0; i < rank_; ++i) {
      const int64_t padded =
          dilated(input_.shape(i + 1), window.input_dilation[i]) + window.padding[i] + high[i];
      const int64_t reach = dilated(weight_.shape(i + 1), window.kernel_dilation[i]);
      if (padded < reach) {
        fail("{}: on axis {} the window spans {} elements but the padded input only {}, for {}", op_, i + 1,
             reach, padded, shapes());
      }
      shape.push_back((padded - reach) / window.stride[i] + 1);
    }
    shape.push_back(weight_.shape(0));
    const Dtype dtype = promote_types(input_.dtype(), weight_.dtype());
    return make_product(op_, Product::Output, window, astype(input_, dtype, s), astype(weight_, dtype, s),
                        shape, s);
  }

  std::string_view op_;
  int rank_;
  const array& input_;
  const array& weight_;
  int64_t groups_;
};

}  // namespace

array ops::convolution_output(const ConvolutionWindow& window, const array& input, const array& weight,
                              Shape output_shape, Where s) {
  return make_product("conv_general", Product::Output, window, input, weight, std::move(output_shape), s);
}

array ops::convolution_input_gradient(const ConvolutionWindow& window, const array& output,
                                      const array& weight, Shape input_shape, Where s) {
  return make_product("conv_general", Product::InputGradient, window, output, weight, std::move(input_shape),
                      s);
}

array ops::convolution_weight_gradient(const ConvolutionWindow& window, const array& input,
                                       const array& output, Shape weight_shape, Where s) {
  return make_product("conv_general", Product::WeightGradient, window, input, output, std::move(weight_shape),
                      s);
}

array conv_general(const array& input, const array& weight, const Shape& stride, const Shape& padding_low,
                   const Shape& padding_high, const Shape& kernel_dilation, const Shape& input_dilation,
                   int64_t groups, bool flip, Where s) {
  if (input.ndim() < 3 || input.ndim() > 5)
    fail("conv_general: expected an input with 1 to 3 spatial axes, got shape {}", to_string(input.shape()));
  return Operands("conv_general", input.ndim() - 2, input, weight, groups)
      .correlate(stride, padding_low, padding_high, kernel_dilation, input_dilation, flip, s);
}

array conv1d(const array& input, const array& weight, int64_t stride, int64_t padding, int64_t dilation,
             int64_t groups, Where s) {
  return Operands("conv1d", 1, input, weight, groups)
      .correlate({stride}, {padding}, {padding}, {dilation}, {1}, false, s);
}

array conv2d(const array& input, const array& weight, const Shape& stride, const Shape& padding,
             const Shape& dilation, int64_t groups, Where s) {
  return Operands("conv2d", 2, input, weight, groups)
      .correlate(stride, padding, padding, dilation, {1}, false, s);
}

array conv3d(const array& input, const array& weight, const Shape& stride, const Shape& padding,
             const Shape& dilation, int64_t groups, Where s) {
  return Operands("conv3d", 3, input, weight, groups)
      .correlate(stride, padding, padding, dilation, {1}, false, s);
}

array conv_transpose1d(const array& input, const array& weight, int64_t stride, int64_t padding,
                       int64_t dilation, int64_t output_padding, int64_t groups, Where s) {
  return Operands("conv_transpose1d", 1, input, weight, groups)
      .spread({stride}, {padding}, {dilation}, {output_padding}, s);
}

array conv_transpose2d(const array& input, const array& weight, const Shape& stride, const Shape& padding,
                       const Shape& dilation, const Shape& output_padding, int64_t groups, Where s) {
  return Operands("conv_transpose2d", 2, input, weight, groups)
      .spread(stride, padding, dilation, output_padding, s);
}

array conv_transpose3d(const array& input, const array& weight, const Shape& stride, const Shape& padding,
                       const Shape& dilation, const Shape& output_padding, int64_t groups, Where s) {
  return Operands("conv_transpose3d", 3, input, weight, groups)
      .spread(stride, padding, dilation, output_padding, s);
}

array convolve(const array& a, const array& v, std::string_view mode, Where s) {
  if (a.ndim() != 1 || v.ndim() != 1 || a.size() == 0 || v.size() == 0) {
    fail("convolve: expected two vectors that are not empty, got shapes {} and {}", to_string(a.shape()),
         to_string(v.shape()));
  }
  if (mode != "full" && mode != "same" && mode != "valid")
    fail("convolve: mode must be 'full', 'same' or 'valid', got '{}'", mode);
  if (a.size() < v.size()) return convolve(v, a, mode, s);
  const int64_t overhang = mode == "valid" ? 0 : v.size() - 1;
  const int64_t high = mode == "same" ? overhang / 2 : overhang;
  const int64_t low = mode == "same" ? overhang - high : overhang;
  const array input = reshape(a, {1, a.size(), 1}, s), weight = reshape(v, {1, v.size(), 1}, s);
  return flatten(Operands("convolve", 1, input, weight, 1).correlate({1}, {low}, {high}, {1}, {1}, true, s),
                 0, -1, s);
}

}  // namespace wootz
