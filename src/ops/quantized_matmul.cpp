#include "ops/quantize.h"
#include "wootz/quantized.h"
#include "wootz/transforms.h"

namespace wootz {
namespace {

using ops::QuantizedArray;
using primitive::Matmul;

Shape batch_of(const array& a) { return {a.shape().begin(), a.shape().end() - 2}; }

/// The matrices of `a` as one list.
array listed(const array& a, Where s) {
  return reshape(a, {element_count(batch_of(a)), a.shape(-2), a.shape(-1)}, s);
}

struct QuantizedProduct {
  std::string_view op;
  array x;
  QuantizedArray w;
  bool transpose = true;
  std::optional<array> lhs_indices, rhs_indices;
  /// What the sums are multiplied by before they are rounded: one value, or one for each matrix of `w`.
  std::optional<array> factor;

  array make(Where s) const {
    if (x.ndim() == 0) fail("{}: x needs at least one axis, got shape ()", op);
    const Dtype dtype = w.format.is_affine() ? promote_types(x.dtype(), w.scales.dtype()) : x.dtype();
    if (!is_floating(dtype)) fail("{}: x must hold real floats, got {}", op, x.dtype());
    const int64_t k = transpose ? w.length() : w.codes.shape(-2);
    if (x.shape(-1) != k) {
      fail("{}: the last axis of x must be {} for w of shape {} with {} bits and transpose={}, got shape {}",
           op, k, to_string(w.codes.shape()), w.format.bits, transpose ? "True" : "False",
           to_string(x.shape()));
    }
    const array rows = astype(x.ndim() == 1 ? expand_dims(x, {0}, s) : x, dtype, s);
    array result = sums(rows, factor ? widened(dtype) : dtype, s);
    if (factor) result = astype(multiply(result, factors(s), s), dtype, s);
    return x.ndim() == 1 ? squeeze(result, Axes{-2}, s) : result;
  }

  array factors(Where s) const {
    if (factor->size() == 1) return reshape(*factor, {}, s);
    const array own =
        rhs_indices ? take(*factor, *rhs_indices, {}, s) : reshape(*factor, batch_of(w.codes), s);
    return expand_dims(own, {-2, -1}, s);
  }

  Shape result_shape(const array& rows) const {
    const Shape of_x = lhs_indices ? lhs_indices->shape() : batch_of(rows);
    const Shape of_w = rhs_indices ? rhs_indices->shape() : batch_of(w.codes);
    std::optional<Shape> shape = try_broadcast(of_x, of_w);
    if (!shape) {
      fail("{}: the batch shapes {} and {} do not broadcast, for x of shape {} and w of shape {}", op,
           to_string(of_x), to_string(of_w), to_string(x.shape()), to_string(w.codes.shape()));
    }
    shape->push_back(rows.shape(-2));
    shape->push_back(transpose ? w.codes.shape(-2) : w.length());
    checked_element_count(op, *shape);
    return *std::move(shape);
  }

  array sums(const array& rows, Dtype dtype, Where s) const {
    const Shape shape = result_shape(rows);
    if (dtype == float64 || rows.size() == 0 || w.codes.size() == 0) {
      const array dense = ops::dequantized(w, dtype, s);
      // As a fused sum, one row has the matrix scaled in registers.
      if (dtype == float64 && transpose && rows.shape(-2) == 1 && !lhs_indices && !rhs_indices)
        return reshape(sum(multiply(rows, dense, s), Axes{-1}, false, s), shape, s);
      return gather_mm(rows, transpose ? swapaxes(dense, -1, -2, s) : dense, lhs_indices, rhs_indices, false,
                       s);
    }
    Matmul product{.format = w.format, .transposed = transpose};
    const auto of_w = [&](const array& part) { return rhs_indices ? listed(part, s) : part; };
    std::vector<array> inputs{lhs_indices ? listed(rows, s) : rows, of_w(w.codes)};
    const auto add = [&](Matmul::Extra which, array values) {
      product.present |= 1U << which;
      inputs.push_back(std::move(values));
    };
    const auto spread = [&](const array& indices) {
      return broadcast_to(ops::index_array(op, indices, s), {shape.begin(), shape.end() - 2}, s);
    };
    if (lhs_indices) add(Matmul::AIndex, spread(*lhs_indices));
    if (rhs_indices) add(Matmul::BIndex, spread(*rhs_indices));
    add(Matmul::Scales, of_w(w.scales));
    if (w.biases) add(Matmul::Biases, of_w(*w.biases));
    SmallVector<Node*> nodes;
    for (const array& each : inputs) nodes.push_back(each.node());
    return make_array(product, dtype, shape, to_stream(s), nodes);
  }
};

std::optional<array> factor_of(const std::optional<array>& global_scale, Where s) {
  return global_scale ? std::optional(divide(*global_scale, array(ops::kGlobalRange), s)) : std::nullopt;
}

/// `qqmm` or `gather_qqmm`.
array both_quantized(std::string_view op, const array& x, const array& w, const std::optional<array>& scales,
                     const std::optional<array>& lhs_indices, const std::optional<array>& rhs_indices,
                     const Quantization& format, const std::optional<array>& global_scale_x,
                     const std::optional<array>& global_scale_w, Where s) {
  if (format.is_affine()) fail("{}: mode must be 'mxfp4', 'mxfp8' or 'nvfp4', got 'affine'", op);
  if (global_scale_x.has_value() != global_scale_w.has_value())
    fail("{}: expected both global_scale_x and global_scale_w or neither, got one", op);
  if (w.dtype() == uint32 && !scales) fail("{}: quantized w needs its scales, but none were given", op);
  if (x.ndim() == 0) fail("{}: x needs at least one axis, got shape ()", op);
  const QuantizedArray parts = scales ? ops::checked_parts(op, w, *scales, {}, format, s)
                                      : ops::quantized(op, w, format, global_scale_w, s);
  ops::check_global_scale(op, global_scale_w, format, element_count(batch_of(w)));
  const QuantizedProduct plain{op, x, parts, true, lhs_indices, rhs_indices, factor_of(global_scale_w, s)};
  QuantizedProduct rounded = plain;
  rounded.x = ops::rounded_to(op, x, format, global_scale_x, s);
  if (plain.factor) rounded.factor = multiply(*plain.factor, *factor_of(global_scale_x, s), s);
  const array result = rounded.make(s);
  // Derivatives pass straight through the rounding.
  if (scales) return with_derivatives_of(result, plain.make(s));
  return with_derivatives_of(
      result, gather_mm(x, swapaxes(astype(w, x.dtype(), s), -1, -2, s), lhs_indices, rhs_indices, false, s));
}

}  // namespace

array quantized_matmul(const array& x, const array& w, const array& scales,
                       const std::optional<array>& biases, bool transpose, std::optional<int> group_size,
                       std::optional<int> bits, std::string_view mode, Where s) {
  constexpr std::string_view kOp = "quantized_matmul";
  const Quantization format = ops::format_of(kOp, mode, group_size, bits);
  return QuantizedProduct{kOp, x, ops::checked_parts(kOp, w, scales, biases, format, s), transpose}.make(s);
}

array gather_qmm(const array& x, const array& w, const array& scales, const std::optional<array>& biases,
                 const std::optional<array>& lhs_indices, const std::optional<array>& rhs_indices,
                 bool transpose, std::optional<int> group_size, std::optional<int> bits,
                 std::string_view mode, const std::optional<array>& global_scale, bool /*sorted_indices*/,
                 Where s) {
  constexpr std::string_view kOp = "gather_qmm";
  const Quantization format = ops::format_of(kOp, mode, group_size, bits);
  QuantizedProduct product{kOp,       x,           ops::checked_parts(kOp, w, scales, biases, format, s),
                           transpose, lhs_indices, rhs_indices};
  ops::check_global_scale(kOp, global_scale, format, element_count(batch_of(w)));
  product.factor = factor_of(global_scale, s);
  return product.make(s);
}

array qqmm(const array& x, const array& w, const std::optional<array>& scales, std::optional<int> group_size,
           std::optional<int> bits, std::string_view mode, const std::optional<array>& global_scale_x,
           const std::optional<array>& global_scale_w, Where s) {
  const Quantization format = ops::format_of("qqmm", mode, group_size, bits);
  return both_quantized("qqmm", x, w, scales, {}, {}, format, global_scale_x, global_scale_w, s);
}

array gather_qqmm(const array& x, const array& w, const std::optional<array>& scales,
                  const std::optional<array>& lhs_indices, const std::optional<array>& rhs_indices,
                  std::optional<int> group_size, std::optional<int> bits, std::string_view mode,
                  const std::optional<array>& global_scale_x, const std::optional<array>& global_scale_w,
                  bool /*sorted_indices*/, Where s) {
  const Quantization format = ops::format_of("gather_qqmm", mode, group_size, bits);
  return both_quantized("gather_qqmm", x, w, scales, lhs_indices, rhs_indices, format, global_scale_x,
                        global_scale_w, s);
}

}  // namespace wootz
