// The derivatives of quantized products, and the rules of decoding and of the Hadamard transform.

#include "transforms/rules.h"
#include "wootz/indexing.h"
#include "wootz/quantized.h"

namespace wootz::transforms {
namespace {

using primitive::Matmul;

/// Affine values are linear in their scales and biases together.
void pull_dequantize(const Backward& at) {
  const Quantization& format = at.family<family::Dequantize>().format;
  const Shape& shape = at.inputs[1].shape();
  const auto by_group = [&](const array& a) {
    return sum(unflatten(a, -1, {-1, format.group_size}), Axes{-1});
  };
  const array t = astype(at.cotangent(), float32);
  if (at.wants(1)) {
    const array codes = dequantize(at.inputs[0], ones(shape), zeros(shape), format.group_size, format.bits);
    at.give(1, by_group(t * codes));
  }
  if (at.wants(2)) at.give(2, by_group(t));
}

ArrayList batch_with_more_rows(const Batch& at) {
  return {make(at.node.primitive, at.node.dtype, at.with_axis(at.node.shape), at.spread())};
}

/// The transform is symmetric.
void pull_hadamard(const Backward& at) { at.give(0, again(at.node, {at.cotangent()})[0]); }

}  // namespace

void pull_quantized_product(const Backward& at) {
  const Matmul& product = at.primitive<Matmul>();
  const Quantization& format = *product.format;
  const std::optional<array> x_index = extra_of(at, Matmul::AIndex), w_index = extra_of(at, Matmul::BIndex);
  const std::optional<array> scales = extra_of(at, Matmul::Scales), biases = extra_of(at, Matmul::Biases);
  const array& x = at.inputs[0];
  const array t = astype(at.cotangent(), x.dtype());
  if (at.wants(0)) {
    const array each = gather_qmm(t, at.inputs[1], *scales, biases, {}, w_index, !product.transposed,
                                  format.group_size, format.bits, mode_of(format));
    at.give(0, x_index ? scatter(zeros_like(x), {*x_index}, each, {0}, Update::Add) : each);
  }

  const size_t first = product.input_of(Matmul::Scales);
  if (!biases || !(at.wants(first) || at.wants(first + 1))) return;
  const auto dense = [&](const ArrayList& parts) {
    const array w =
        astype(dequantize(at.inputs[1], parts[0], parts[1], format.group_size, format.bits), x.dtype());
    return ArrayList{gather_mm(x, product.transposed ? swapaxes(w, -1, -2) : w, x_index, w_index)};
  };
  const ArrayList gradients = vjp(dense, {*scales, *biases}, {t}).second;
  for (size_t i = 0; i < 2; ++i) {
    if (at.wants(first + i)) at.give(first + i, gradients[i]);
  }
}

MaybeArrays push_quantized_product(const Forward& at) {
  const size_t first = at.primitive<Matmul>().input_of(Matmul::Scales);
  ArrayList of_x = at.inputs, of_w = at.inputs;
  std::optional<array> sum;
  if (at.tangents[0]) {
    of_x[0] = *at.tangents[0];
    sum = again(at.node, of_x)[0];
  }
  if (at.tangents[first] || at.tangents.back()) {
    for (size_t i = first; i < of_w.size(); ++i) of_w[i] = at.tangent_or_zeros(i);
    accumulate(sum, again(at.node, of_w)[0]);
  }
  return {sum};
}

const Rules kDequantizeRules{pull_dequantize, push_linear, batch_with_more_rows};
const Rules kHadamardRules{pull_hadamard, push_linear, batch_with_more_rows};

}  // namespace wootz::transforms
