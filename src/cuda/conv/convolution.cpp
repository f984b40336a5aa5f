// Chooses how a convolution runs: on our kernel for few channels, on cuDNN, or on our general kernel.

#include "core/util.h"
#include "cuda/conv/cudnn.h"
#include "cuda/conv/launches.h"
#include "cuda/staging.h"

namespace wootz::cuda {
namespace {

using Product = family::Convolution::Product;
using Axis = ConvolutionProblem::Axis;

/// The same problem on an input that is padded or cropped until its padding is symmetric. The library
/// accepts other padding, but some of its algorithms then give wrong weight gradients.
ConvolutionProblem symmetric(ConvolutionProblem p) {
  for (Axis& axis : p.axes) {
    // Any padding after the input from `least` to a stride more gives as many outputs.
    const int64_t least = (axis.outputs - 1) * axis.stride + (axis.taps - 1) * axis.kernel_dilation + 1 -
                          axis.inputs - axis.padding;
    const int64_t after = std::clamp(axis.padding, least, least + axis.stride - 1);
    const int64_t both = std::max<int64_t>(std::min(axis.padding, after), 0);
    axis.inputs += axis.padding + after - 2 * both;
    axis.padding = both;
  }
  return p;
}

bool suits_library(const ConvolutionProblem& given) {
  const ConvolutionProblem p = symmetric(given);
  double elements = 1;
  for (const Axis& axis : p.axes) {
    if (axis.input_dilation != 1 || axis.inputs + 2 * axis.padding > INT32_MAX) return false;
    elements *= static_cast<double>(axis.inputs);
  }
  return elements <= INT32_MAX && p.largest_array() <= INT32_MAX;
}

/// Puts copies around a call of the library, for the arrays that it cannot take as they are.
class LibraryRecipe {
 public:
  LibraryRecipe(const ConvolutionProblem& problem, Product product, bool deterministic)
      : given_(problem),
        call_{symmetric(problem), problem.makes_weight ? Product::WeightGradient : product, deterministic} {}

  Recipe make() && {
    order_weight();
    frame_input();
    call_.scratch_offset = recipe_.workspace_bytes;
    recipe_.library_steps.push_back(
        {"cuDNN", recipe_.launches.size(), [call = call_] { return prepare_convolution(call); }});
    std::ranges::move(after_, std::back_inserter(recipe_.launches));
    return std::move(recipe_);
  }

 private:
  void order_weight() {
    const ConvolutionProblem& p = given_;
    const auto& [z, y, x] = p.axes;
    const Shape shape{p.groups, p.out_channels, z.taps, y.taps, x.taps, p.in_channels};
    const Strides strides{p.group_stride, p.out_stride, z.tap_stride,
                          y.tap_stride,   x.tap_stride, p.in_stride};
    if (is_row_major(shape, strides)) return;
    const Operand own{p.weight.buffer, p.dtype, {strides, p.weight.offset}},
        ordered = reserve(recipe_, p.dtype, shape);
    call_.problem.weight = {ordered.buffer, ordered.layout.offset};
    p.makes_weight ? after_.push_back(copy_launch(shape, own, ordered))
                   : recipe_.launches.push_back(copy_launch(shape, ordered, own));
  }

  void frame_input() {
    const ConvolutionProblem& p = given_;
    const auto shape_of = [&](const std::array<Axis, 3>& axes) {
      return Shape{p.batch, axes[0].inputs, axes[1].inputs, axes[2].inputs, p.groups * p.in_channels};
    };
    Shape from_shape = shape_of(p.axes), to_shape = shape_of(call_.problem.axes), common = from_shape;
    if (std::ranges::equal(p.axes, call_.problem.axes, {}, &Axis::padding, &Axis::padding) &&
        from_shape == to_shape)
      return;
    Operand from{p.input.buffer, p.dtype, {row_major_strides(from_shape), p.input.offset}};
    Operand to = reserve(recipe_, p.dtype, to_shape);
    call_.problem.input = {to.buffer, to.layout.offset};

    const bool is_result = call_.product == Product::InputGradient;
    const Launch clearing =
        is_result ? clear_launch(element_count(from_shape), from) : clear_launch(element_count(to_shape), to);
    for (size_t i = 1; i <= p.axes.size(); ++i) {
      const int64_t shift = p.axes[i - 1].padding - call_.problem.axes[i - 1].padding,
                    first = std::max<int64_t>(-shift, 0);
      common[i] = std::max<int64_t>(std::min(from_shape[i], to_shape[i] - shift) - first, 0);
      from.layout.offset += first * from.layout.strides[i];
      to.layout.offset += (first + shift) * to.layout.strides[i];
    }
    if (is_result) std::swap(from, to), std::swap(from_shape, to_shape);
    std::vector<Launch>& launches = is_result ? after_ : recipe_.launches;
    if (common != to_shape) launches.push_back(clearing);
    if (element_count(common) > 0) launches.push_back(copy_launch(common, to, from));
  }

  ConvolutionProblem given_;
  LibraryConvolution call_;
  Recipe recipe_;
  std::vector<Launch> after_;
};

}  // namespace

Recipe make_recipe(const family::Convolution& family, const CallKernel& call, const Target& target) {
  const ConvolutionProblem problem = describe_convolution(family, call), transposed = problem.transposed();
  // The others add an output's terms one by one, which loses a float32's digits in a very long filter.
  constexpr int64_t kLongestPlainSum = 1 << 16;
  if (!problem.makes_weight && problem.dtype == float32 &&
      problem.product_of(&Axis::taps) * problem.in_channels > kLongestPlainSum)
    return general_convolution(problem, call.outputs[0], target);
  if (std::optional<Recipe> thin = thin_convolution(problem, call.outputs[0], target))
    return *std::move(thin);

  // The library dilates no input, but the gradient of a strided convolution is the same thing. Where
  // both forms apply, its gradients spare a copy of the weight, but are slow without tensor cores.
  const bool deterministic = family.product == Product::Output;
  const bool as_it_is = suits_library(problem);
  if (suits_library(transposed) &&
      (!as_it_is || (family.product == Product::InputGradient && is_half(problem.dtype))))
    return LibraryRecipe(transposed, Product::InputGradient, deterministic).make();
  return as_it_is ? LibraryRecipe(problem, Product::Output, deterministic).make()
                  : general_convolution(problem, call.outputs[0], target);
}

}  // namespace wootz::cuda
