// The rules of convolutions and Fourier transforms.

#include "ops/convolution.h"
#include "ops/fourier.h"
#include "transforms/rules.h"

namespace wootz::transforms {
namespace {

using family::Convolution;
using family::Fourier;

/// The three arrays that a convolution ties together.
enum Role : uint8_t { Input, Weight, Output };
/// For each `Convolution::Product`: the roles of its two operands, and of its result.
constexpr std::array<Role, 3> kRoles[] = {
    {Input, Weight, Output}, {Output, Weight, Input}, {Input, Output, Weight}};

std::array<Role, 3> roles_of(const Site& at) {
  return kRoles[static_cast<int>(at.family<Convolution>().product)];
}

/// The array in role `made`, with `shape`, from those in the other two.
array convolve_for(Role made, const Convolution::Window& window, const MaybeArrays& by_role,
                   const Shape& shape) {
  if (made == Output) return ops::convolution_output(window, *by_role[Input], *by_role[Weight], shape, {});
  if (made == Input)
    return ops::convolution_input_gradient(window, *by_role[Output], *by_role[Weight], shape, {});
  return ops::convolution_weight_gradient(window, *by_role[Input], *by_role[Output], shape, {});
}

void pull_convolution(const Backward& at) {
  const std::array<Role, 3> roles = roles_of(at);
  MaybeArrays by_role(3);
  for (size_t i = 0; i < 3; ++i) by_role[roles[i]] = i < 2 ? at.inputs[i] : at.cotangent();
  for (const size_t i : {1, 0}) {
    if (at.wants(i))
      at.give(i, convolve_for(roles[i], at.family<Convolution>().window, by_role, at.inputs[i].shape()));
  }
}

/// Examples that share a weight join the batch. Others each get groups of channels of their own.
ArrayList batch_convolution(const Batch& at) {
  const std::array<Role, 3> roles = roles_of(at);
  const bool shared_weight = roles[1] == Weight && !at.batched[1];
  const auto axis_for = [&](Role role) {
    return shared_weight || role == Weight ? 0 : static_cast<int>(at.node.shape.size()) - 1;
  };
  MaybeArrays by_role(3);
  for (size_t i = 0; i < 2; ++i) {
    const int axis = axis_for(roles[i]);
    by_role[roles[i]] =
        shared_weight && i == 1 ? at.inputs[i] : flatten(moveaxis(at.spread(i), 0, axis), axis, axis + 1);
  }
  Convolution::Window window = at.family<Convolution>().window;
  window.groups *= shared_weight ? 1 : at.size;
  const int axis = axis_for(roles[2]);
  Shape shape = at.node.shape;
  shape[axis] *= at.size;
  return {moveaxis(unflatten(convolve_for(roles[2], window, by_role, shape), axis, {at.size, -1}), axis, 0)};
}

int64_t signal_length(const Site& at) {
  const Fourier& transform = at.family<Fourier>();
  return transform.inverse ? at.node.shape[transform.axis] : at.inputs[0].shape(transform.axis);
}

void pull_fourier(const Backward& at) {
  Fourier adjoint = at.family<Fourier>();
  adjoint.inverse = !adjoint.inverse;
  const int64_t n = signal_length(at);
  if (!adjoint.real) return at.give(0, ops::fourier(adjoint, at.cotangent(), n, {}));
  // In a half spectrum, a frequency that is not its own mirror image stands for two.
  const array k = arange(n / 2 + 1);
  const array count = where(k == 0 || k * 2 == n, array(1.0F), array(adjoint.inverse ? 0.5F : 2.0F));
  const auto weighted = [&](const array& z) {
    return ops::make_complex(real(z) * count, imag(z) * count, {});
  };
  at.give(0, adjoint.inverse ? ops::fourier(adjoint, weighted(at.cotangent()), n, {})
                             : weighted(ops::fourier(adjoint, at.cotangent(), n, {})));
}

ArrayList batch_fourier(const Batch& at) {
  Fourier transform = at.family<Fourier>();
  const int64_t n =
      transform.inverse ? at.node.shape[transform.axis] : at.inputs[0].shape(transform.axis + 1);
  ++transform.axis;
  return {ops::fourier(transform, at.inputs[0], n, {})};
}

}  // namespace

const Rules kConvolutionRules{pull_convolution, push_multilinear, batch_convolution};
const Rules kFourierRules{pull_fourier, push_linear, batch_fourier};

}  // namespace wootz::transforms
