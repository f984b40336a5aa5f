// The rules of matrix products: dense, masked, gathered and segmented.

#include "core/util.h"
#include "runtime/runtime.h"
#include "transforms/rules.h"
#include "wootz/indexing.h"
#include "wootz/sort.h"

namespace wootz::transforms {
namespace {

using primitive::Matmul;
using Maybe = std::optional<array>;

array transposed(const array& a) { return swapaxes(a, -1, -2); }
Maybe transposed(const Maybe& a) { return a ? Maybe(transposed(*a)) : a; }
Shape batch_of(const array& a) { return {a.shape().begin(), a.shape().end() - 2}; }

/// `t` in `dtype`. The cotangent of a sum that was kept in float32 has usually just been widened
/// from that, and undoing the cast spares a kernel.
array narrowed(const array& t, Dtype dtype) {
  if (t.dtype() == dtype) return t;
  const std::scoped_lock guard(runtime::evaluation_lock());
  const Node& node = *t.node();
  const auto* elementwise = node.as<primitive::Elementwise>();
  if (!node.evaluated() && elementwise != nullptr && elementwise->op == Op::Cast &&
      node.inputs[0]->dtype == dtype)
    return retain(node.inputs[0]);
  return astype(t, dtype);
}

/// One factor of a product, with what steers it.
struct Factor {
  Factor flipped() const { return {transposed(matrices), transposed(mask), index}; }

  array matrices;
  Maybe mask, index;
};

/// A product `left @ right` and the cotangent of its result. The left factor's cotangent is the right
/// one's in the transposed product.
struct Equation {
  Equation flipped() const { return {right.flipped(), left.flipped(), result.flipped(), block_size}; }

  /// `x @ y`, written so that its transpose is row-major if `column_major`.
  array times(const Factor& x, const Factor& y, const Maybe& mask, bool column_major) const {
    if (column_major) return transposed(times(y.flipped(), x.flipped(), transposed(mask), false));
    if (x.index || y.index) return gather_mm(x.matrices, y.matrices, x.index, y.index);
    if (block_size == 0) return matmul(x.matrices, y.matrices);
    return block_masked_mm(x.matrices, y.matrices, block_size, mask, x.mask, y.mask);
  }

  Factor left, right, result;
  int block_size;
};

/// The batch axes along which the right factor is shared join the rows, so the product sums them.
array shared_right_cotangent(const Equation& p, bool column_major) {
  const Shape batch = batch_of(p.result.matrices);
  Shape own = batch_of(p.right.matrices);
  while (own.size() < batch.size()) own.insert_at(0, 1);
  Axes order, shared;
  int64_t rows = p.result.matrices.shape(-2);
  for (size_t axis = 0; axis < batch.size(); ++axis) {
    (own[axis] == batch[axis] ? order : shared).push_back(static_cast<int>(axis));
    rows *= batch[axis] / own[axis];
  }
  shared.push_back(static_cast<int>(batch.size()));
  shared.push_back(static_cast<int>(batch.size()) + 1);
  order.append(shared.begin(), shared.end());
  const auto stacked = [&](const array& x) {
    Shape full = batch, folded = own;
    full.append(x.shape().end() - 2, x.shape().end());
    folded.push_back(rows);
    folded.push_back(x.shape(-1));
    return reshape(transpose(broadcast_to(x, full), order), folded);
  };
  return p.times({transposed(stacked(p.left.matrices))}, {stacked(p.result.matrices)}, {}, column_major);
}

/// Each picked matrix gets the sum over those that picked it: one segment, once they are sorted.
array picked_right_cotangent(const Equation& p, bool column_major) {
  const int64_t count = p.right.matrices.shape(0), m = p.result.matrices.shape(-2);
  const int64_t k = p.right.matrices.shape(1), n = p.right.matrices.shape(2);
  if (k * n <= m * (k + n)) {
    const array each = p.times(p.left.flipped(), p.result, {}, false);
    return scatter(zeros_like(p.right.matrices), {*p.right.index}, each, {0}, Update::Add);
  }
  const array picks = flatten(astype(*p.right.index, int64)) % count;
  const array order = argsort(picks);
  const array bounds = searchsorted(take(picks, order), arange(count + 1, int64));
  const array segments = astype(as_strided(bounds, {count, 2}, {1, 1}), int64) * m;
  const array left_order = p.left.index ? take(*p.left.index, order) : order;
  const array left = reshape(take(reshape(p.left.matrices, {-1, m, k}), left_order, 0), {-1, k});
  const array result = reshape(take(reshape(p.result.matrices, {-1, m, n}), order, 0), {-1, n});
  return column_major ? transposed(segmented_mm(transposed(result), left, segments))
                      : segmented_mm(transposed(left), result, segments);
}

array right_cotangent(const Equation& p, bool column_major) {
  if (p.right.index) return picked_right_cotangent(p, column_major);
  const bool shared = element_count(batch_of(p.right.matrices)) < element_count(batch_of(p.result.matrices));
  if (shared) return shared_right_cotangent(p, column_major);
  return p.times(p.left.flipped(), p.result, p.right.mask, column_major);
}

/// The sum of each block of `x * y`.
array block_sums(const array& x, const array& y, int block_size) {
  const Dtype wide = widened(x.dtype());
  const int64_t rows = ceil_div(x.shape(-2), block_size), columns = ceil_div(x.shape(-1), block_size);
  std::vector<std::pair<int64_t, int64_t>> widths(x.ndim() - 2);
  widths.emplace_back(0, rows * block_size - x.shape(-2));
  widths.emplace_back(0, columns * block_size - x.shape(-1));
  Shape blocks = batch_of(x);
  for (const int64_t length : {rows, int64_t{block_size}, columns, int64_t{block_size}})
    blocks.push_back(length);
  return sum(reshape(pad(astype(x, wide) * astype(y, wide), widths), blocks), Axes{-3, -1});
}

/// A mask's own gradient is not zero where the mask is, so its product does without that mask.
void pull_masks(const Backward& at, const Equation& p) {
  const auto give = [&](Matmul::Extra mask, const Factor& masked, const Factor& x, const Factor& y) {
    const Matmul& product = at.primitive<Matmul>();
    if (product.has(mask) && at.wants(product.input_of(mask)))
      at.give(product.input_of(mask), block_sums(masked.matrices, p.times(x, y, {}, false), p.block_size));
  };
  give(Matmul::MaskOut, p.result, p.left, p.right);
  give(Matmul::MaskLhs, p.left, p.result, p.right.flipped());
  give(Matmul::MaskRhs, p.right, p.left.flipped(), p.result);
}

/// Which of `length` values of k each segment has, as a column.
array in_segments(const array& segments, int64_t length) {
  const ArrayList ends = split(expand_dims(segments, {-2}), 2, -1);
  const array k = expand_dims(arange(length, segments.dtype()), {1});
  return k >= ends[0] && k < ends[1];
}

void pull(const Backward& at) {
  if (at.primitive<Matmul>().format) return pull_quantized_product(at);
  const Dtype dtype = at.inputs[0].dtype();
  const Equation p{{conjugate(at.inputs[0]), extra_of(at, Matmul::MaskLhs), extra_of(at, Matmul::AIndex)},
                   {conjugate(at.inputs[1]), extra_of(at, Matmul::MaskRhs), extra_of(at, Matmul::BIndex)},
                   {narrowed(at.cotangent(), dtype), extra_of(at, Matmul::MaskOut)},
                   at.primitive<Matmul>().block_size};
  const Maybe segments = extra_of(at, Matmul::Segments);
  const auto within_segments = [&](const array& t) {
    return segments ? where(in_segments(*segments, t.shape(-2)), t, array(0, dtype)) : t;
  };
  // Each cotangent is laid out as its operand is, for the update that reads both.
  if (at.wants(1)) at.give(1, within_segments(right_cotangent(p, at.transposed[1])));
  if (at.wants(0)) at.give(0, transposed(within_segments(right_cotangent(p.flipped(), !at.transposed[0]))));
  pull_masks(at, p);
}

MaybeArrays push(const Forward& at) {
  return at.primitive<Matmul>().format ? push_quantized_product(at) : push_multilinear(at);
}

/// Fits the arrays numbered `parts`, which make up one operand and are already spread, to the product.
void batch_operand(const Batch& at, const Axes& parts, Matmul::Extra index, ArrayList& inputs) {
  const Matmul& product = at.primitive<Matmul>();
  const bool batched = std::ranges::any_of(parts, [&](int part) { return at.batched[part]; });
  if (batched && product.has(index)) {
    // The examples' matrices become one list. Looking the new indices up checks the old ones.
    const int64_t count = inputs[parts[0]].shape(1);
    array& picks = inputs[product.input_of(index)];
    picks = gather(reshape(arange(at.size * count), {at.size, count}),
                   {at.example_numbers(picks.ndim()), picks}, {0, 1});
  }
  for (const int part : parts) {
    if (!batched && (product.has(index) || product.format)) {
      inputs[part] = at.inputs[part];
    } else {
      inputs[part] = product.has(index) ? flatten(inputs[part], 0, 1) : at.aligned(inputs[part]);
    }
  }
}

ArrayList batch(const Batch& at) {
  const Matmul& product = at.primitive<Matmul>();
  ArrayList inputs = at.spread();
  Axes right{1};
  for (size_t i = product.input_of(Matmul::Scales); i < inputs.size(); ++i)
    right.push_back(static_cast<int>(i));
  batch_operand(at, {0}, Matmul::AIndex, inputs);
  batch_operand(at, right, Matmul::BIndex, inputs);
  return {make(product, at.node.dtype, at.with_axis(at.node.shape), inputs)};
}

}  // namespace

const Rules kMatmulRules{pull, push, batch};

Maybe extra_of(const Site& product, Matmul::Extra extra) {
  const Matmul& parameters = product.primitive<Matmul>();
  return parameters.has(extra) ? Maybe(product.inputs[parameters.input_of(extra)]) : std::nullopt;
}

bool is_plain_product(const Node& node) { return node.as<Matmul>()->present == 0; }

}  // namespace wootz::transforms
