#include "core/util.h"
#include "ops/common.h"

namespace wootz {
namespace {

using primitive::Matmul;

Shape leading(const array& a, int trailing) {
  return {a.shape().begin(), a.shape().end() - std::min(trailing, a.ndim())};
}

Shape joined(Shape batch, const Shape& tail) {
  batch.append(tail.begin(), tail.end());
  return batch;
}

/// The two operands of a product as matrices of one dtype, and whatever else steers it.
class Product {
 public:
  Product(std::string_view op, const array& lhs, const array& rhs, Where s)
      : op_(op), s_(to_stream(s)), lhs_(lhs), rhs_(rhs), a_(lhs), b_(rhs) {
    if (lhs.ndim() == 0 || rhs.ndim() == 0) fail("{}: operands need at least one axis, got {}", op, shapes());
    const Dtype dtype = promote_types(lhs.dtype(), rhs.dtype());
    a_ = astype(lhs.ndim() == 1 ? expand_dims(lhs, {0}, s) : lhs, dtype, s);
    b_ = astype(rhs.ndim() == 1 ? expand_dims(rhs, {1}, s) : rhs, dtype, s);
    if (a_.shape(-1) != b_.shape(-2))
      fail("{}: the inner lengths {} and {} differ, for {}", op, a_.shape(-1), b_.shape(-2), shapes());
  }

  Dtype dtype() const { return a_.dtype(); }

  void require_real() const {
    if (!is_floating(dtype())) fail("{}: expected real floating-point operands, got {}", op_, dtype());
  }

  void add_mask(Matmul::Extra which, std::string_view name, const array& mask, int block_size) {
    if (mask.dtype() == complex64) fail("{}: {} must be bool or real, got complex64", op_, name);
    const int64_t rows = which == Matmul::MaskRhs ? b_.shape(-2) : a_.shape(-2);
    const int64_t columns = which == Matmul::MaskLhs ? a_.shape(-1) : b_.shape(-1);
    const Shape blocks{ceil_div(rows, block_size), ceil_div(columns, block_size)};
    const Shape expected = joined(operand_batch(), blocks);
    const std::optional<Shape> common = try_broadcast(mask.shape(), expected);
    if (!common || Shape(common->end() - 2, common->end()) != blocks) {
      fail("{}: {} must broadcast to {} for {} and block_size {}, got {}", op_, name, to_string(expected),
           shapes(), block_size, to_string(mask.shape()));
    }
    primitive_.block_size = block_size;
    add(which, mask.dtype() == bool_ ? mask : astype(mask, widened(dtype()), s_), blocks);
  }

  /// Makes an operand a list of matrices, from which `indices` pick.
  void add_index(Matmul::Extra which, const array& indices) {
    array& matrices = which == Matmul::AIndex ? a_ : b_;
    const int64_t count = element_count(leading(matrices, 2));
    if (count == 0 && indices.size() > 0)
      fail<std::out_of_range>("{}: there are no matrices to pick from in {}", op_, shapes());
    matrices = reshape(matrices, {count, matrices.shape(-2), matrices.shape(-1)}, s_);
    add(which, ops::index_array(op_, indices, s_), {});
  }

  /// Extras must be added in the order of their enumerators.
  void add(Matmul::Extra which, const array& values, const Shape& tail) {
    primitive_.present |= 1U << which;
    extras_.emplace_back(values, tail);
  }

  /// The product in `result` dtype, without the axes that were added to vectors.
  array make(Dtype result) const {
    Shape batch = operand_batch();
    for (const auto& [values, tail] : extras_)
      batch = common_batch(batch, leading(values, static_cast<int>(tail.size())));
    const auto spread = [&](const array& matrices, Matmul::Extra index) {
      return primitive_.has(index)
                 ? matrices
                 : broadcast_to(matrices, joined(batch, {matrices.shape(-2), matrices.shape(-1)}), s_);
    };
    const array lhs = spread(a_, Matmul::AIndex);
    const array rhs = spread(b_, Matmul::BIndex);
    SmallVector<Node*> nodes{lhs.node(), rhs.node()};
    std::vector<array> extras;
    for (const auto& [values, tail] : extras_)
      nodes.push_back(extras.emplace_back(broadcast_to(values, joined(batch, tail), s_)).node());

    const Shape shape = joined(batch, {a_.shape(-2), b_.shape(-1)});
    checked_element_count(op_, shape);
    const array product = a_.shape(-1) == 0 ? zeros(shape, result, s_)
                          : is_fused_sum()  ? astype(fused_sum(), result, s_)
                                            : make_array(primitive_, result, shape, s_, nodes);
    if (lhs_.ndim() > 1) batch.push_back(a_.shape(-2));
    if (rhs_.ndim() > 1) batch.push_back(b_.shape(-1));
    return reshape(product, batch, s_);
  }

 private:
  /// Integers and bools have no GEMM. And a CPU's products with a vector are mostly overhead if the
  /// matrix has a side of only a few elements.
  bool is_fused_sum() const {
    constexpr int64_t kShort = 8, kLong = 1024;
    if (!is_inexact(dtype())) return true;
    if (s_.device.type != Device::cpu || !extras_.empty() || a_.ndim() + b_.ndim() > 4) return false;
    const int64_t m = a_.shape(0), k = a_.shape(1), n = b_.shape(1);
    return (n == 1 && ((k < kShort && m >= kLong) || (m < kShort / 2 && k >= kLong))) ||
           (m == 1 && ((n < kShort && k >= kLong) || (k <= kShort / 2 && n >= kLong)));
  }

  array fused_sum() const {
    const auto wide = [&](const array& x, int axis) {
      return expand_dims(astype(x, widened(dtype()), s_), {axis}, s_);
    };
    return sum(multiply(wide(a_, -1), wide(b_, -3), s_), Axes{-2}, false, s_);
  }

  std::string shapes() const {
    return fmt::format("a of shape {} and b of shape {}", to_string(lhs_.shape()), to_string(rhs_.shape()));
  }

  Shape common_batch(const Shape& x, const Shape& y) const {
    std::optional<Shape> batch = try_broadcast(x, y);
    if (!batch)
      fail("{}: the batch shapes {} and {} do not broadcast, for {}", op_, to_string(x), to_string(y),
           shapes());
    return *std::move(batch);
  }

  Shape operand_batch() const {
    return common_batch(primitive_.has(Matmul::AIndex) ? Shape() : leading(a_, 2),
                        primitive_.has(Matmul::BIndex) ? Shape() : leading(b_, 2));
  }

  std::string_view op_;
  Stream s_;
  const array &lhs_, &rhs_;
  array a_, b_;
  Matmul primitive_;
  /// Each with the shape that follows its batch axes.
  std::vector<std::pair<array, Shape>> extras_;
};

}  // namespace

array matmul(const array& a, const array& b, Where s) {
  const Product product("matmul", a, b, s);
  return product.make(product.dtype());
}

array addmm(const array& c, const array& a, const array& b, double alpha, double beta, Where s) {
  const Dtype dtype = promote_types(promote_types(a.dtype(), b.dtype()), c.dtype());
  const array lhs = astype(a, dtype, s);
  const Product product("addmm", lhs, b, s);
  if (!is_inexact(dtype)) fail("addmm: expected floating-point or complex operands, got {}", dtype);
  // Half types are rounded once, at the end.
  const Dtype wide = widened(dtype);
  const auto scaled = [&](const array& x, double factor) {
    return factor == 1 ? x : multiply(x, array(factor, wide), s);
  };
  const array result = scaled(product.make(wide), alpha);
  if (try_broadcast(c.shape(), result.shape()) != result.shape()) {
    fail("addmm: c must broadcast to the product's shape {}, got {}", to_string(result.shape()),
         to_string(c.shape()));
  }
  // As in BLAS, c is not read when beta is 0.
  return astype(beta == 0 ? result : add(result, scaled(astype(c, wide, s), beta), s), dtype, s);
}

array block_masked_mm(const array& a, const array& b, int block_size, const std::optional<array>& mask_out,
                      const std::optional<array>& mask_lhs, const std::optional<array>& mask_rhs, Where s) {
  if (block_size != 32 && block_size != 64 && block_size != 128) {
    fail("block_masked_mm: block_size must be 32, 64 or 128, got {}", block_size);
  }
  Product product("block_masked_mm", a, b, s);
  product.require_real();
  if (mask_out) product.add_mask(Matmul::MaskOut, "mask_out", *mask_out, block_size);
  if (mask_lhs) product.add_mask(Matmul::MaskLhs, "mask_lhs", *mask_lhs, block_size);
  if (mask_rhs) product.add_mask(Matmul::MaskRhs, "mask_rhs", *mask_rhs, block_size);
  return product.make(product.dtype());
}

array gather_mm(const array& a, const array& b, const std::optional<array>& lhs_indices,
                const std::optional<array>& rhs_indices, bool /*sorted_indices*/, Where s) {
  // Back ends group equal indices themselves, so a wrong promise of order cannot spoil the result.
  Product product("gather_mm", a, b, s);
  product.require_real();
  if (lhs_indices) product.add_index(Matmul::AIndex, *lhs_indices);
  if (rhs_indices) product.add_index(Matmul::BIndex, *rhs_indices);
  return product.make(product.dtype());
}

array segmented_mm(const array& a, const array& b, const array& segments, Where s) {
  if (a.ndim() != 2 || b.ndim() != 2) {
    fail("segmented_mm: expected two matrices, got shapes {} and {}", to_string(a.shape()),
         to_string(b.shape()));
  }
  if (segments.ndim() == 0 || segments.shape(-1) != 2) {
    fail("segmented_mm: segments must have shape (..., 2), got {}", to_string(segments.shape()));
  }
  Product product("segmented_mm", a, b, s);
  product.require_real();
  product.add(Matmul::Segments, ops::index_array("segmented_mm", segments, s), {2});
  return product.make(product.dtype());
}

}  // namespace wootz
