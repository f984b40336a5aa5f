// The derivatives of the factorizations. Each has one formula, for its tangents; that is linear, so
// differentiating it in reverse gives the cotangents.

#include "ops/factor.h"
#include "ops/families.h"
#include "transforms/rules.h"
#include "wootz/algebra.h"
#include "wootz/indexing.h"
#include "wootz/linalg.h"

namespace wootz::transforms {
namespace {

using family::Factor;
using Kind = Factor::Kind;
using ops::adjoint;

/// Between matrices by columns, as the family has them, and by rows.
array turned(const array& a) { return a.ndim() == 3 ? matrix_transpose(a) : a; }

array block(const array& a, int64_t rows, int64_t columns) {
  return slice(a, {0, 0, 0}, {a.shape(0), rows, columns});
}
array diagonal_of(const array& a) { return diagonal(a, 0, 1, 2); }
array as_row(const array& values) { return expand_dims(values, {1}); }
array as_column(const array& values) { return expand_dims(values, {2}); }
array only_diagonal(const array& a) { return triu(tril(a)); }
/// The Hermitian matrix that a lower triangle stands for.
array mirrored(const array& a) { return tril(a, -1) + adjoint(tril(a, -1)) + only_diagonal(real(a)); }

constexpr std::string_view kOp = "a derivative of linalg";

/// 1 / x, and 0 where x is 0: a direction in which a factor is not unique adds nothing.
array reciprocal_or_zero(const array& x) {
  return where(x == 0, zeros_like(x), reciprocal(where(x == 0, ones_like(x), x)));
}

array left_divide(const array& triangle, const array& b, bool upper, bool unit = false) {
  return ops::factor(kOp, {.kind = Kind::Solve, .upper = upper, .unit = unit}, {triangle, b}, {})[0];
}
array right_divide(const array& b, const array& upper) {
  return adjoint(left_divide(adjoint(upper), adjoint(b), false));
}

array triangle_of(const Factor& how, const array& a) {
  return how.upper ? triu(a, how.unit ? 1 : 0) : tril(a, how.unit ? -1 : 0);
}

ArrayList push_lu(const ArrayList& made, const array& da) {
  // Both factors are made square with ones on the rest of the diagonal.
  const int64_t m = da.shape(1), n = da.shape(2), k = std::min(m, n);
  const array lower = pad(tril(block(made[0], m, k), -1), {{0, 0}, {0, 0}, {0, m - k}}) + eye(m, m);
  const array upper = pad(triu(block(made[0], k, n)), {{0, 0}, {0, n - k}, {0, 0}}) + diag(arange(n) >= k);
  const array change = right_divide(left_divide(lower, ops::pick_rows(da, made[2]), false), upper);
  return {matmul(lower, tril(change, -1)) + matmul(triu(change), upper)};
}

ArrayList push_cholesky(const ArrayList& made, const array& da) {
  const array lower = tril(made[0]);
  const array change = right_divide(left_divide(lower, mirrored(da), false), adjoint(lower));
  return {matmul(lower, tril(change) - only_diagonal(change) * 0.5) + triu(da, 1)};
}

ArrayList push_qr(const array& a, const ArrayList& made, const array& da) {
  const array& q = made[0];
  const int64_t k = q.shape(2);
  const array b = right_divide(block(da, a.shape(1), k), block(made[1], k, k));
  const array c = matmul(adjoint(q), b);
  const array rotation = tril(c, -1) - adjoint(tril(c, -1)) + only_diagonal(c - real(c));
  const array dq = matmul(q, rotation - c) + b;
  return {dq, triu(matmul(adjoint(dq), a) + matmul(adjoint(q), da))};
}

/// The change of a square unitary matrix whose first columns change by `first`, with the others
/// turning no more than they must.
array completed(const array& unitary, const array& first) {
  const std::vector<array> parts = split(unitary, Shape{first.shape(2)}, 2);
  return concatenate({first, -matmul(parts[0], matmul(adjoint(first), parts[1]))}, 2);
}

ArrayList push_svd(const ArrayList& made, const array& da) {
  const array& values = made[0];
  const int64_t k = values.shape(1);
  const array u = block(made[1], da.shape(1), k), v = block(adjoint(made[2]), da.shape(2), k);
  const array p = matmul(adjoint(u), matmul(da, v));
  const array gaps = reciprocal_or_zero(square(as_row(values)) - square(as_column(values)));
  const array inverse = as_row(reciprocal_or_zero(values));
  const array right = p * as_row(values), left = as_column(values) * p;
  const array phases = only_diagonal(p - real(p)) * inverse;
  const array du =
      matmul(u, gaps * (right + adjoint(right)) + phases) + (matmul(da, v) - matmul(u, p)) * inverse;
  const array dv =
      matmul(v, gaps * (left + adjoint(left))) + (matmul(adjoint(da), u) - matmul(v, adjoint(p))) * inverse;
  return {real(diagonal_of(p)), completed(made[1], du), adjoint(completed(adjoint(made[2]), dv))};
}

ArrayList push_eigen(Kind kind, const ArrayList& made, const array& da) {
  const array &values = made[0], &vectors = made[1];
  const array p = kind == Kind::Eigh ? matmul(adjoint(vectors), matmul(mirrored(da), vectors))
                                     : linalg::solve(vectors, matmul(da, vectors));
  array dv = matmul(vectors, reciprocal_or_zero(as_row(values) - as_column(values)) * p);
  if (kind == Kind::Eigh) return {real(diagonal_of(p)), dv};
  // Each vector keeps a length of 1, and the phase of its largest element.
  const array largest = argmax(abs(vectors), 1, true);
  const array turn = take_along_axis(dv, largest, 1) / take_along_axis(vectors, largest, 1);
  return {diagonal_of(p),
          dv - vectors * (real(sum(conjugate(vectors) * dv, Axes{1}, true)) + turn - real(turn))};
}

/// For every kind but a solve: the tangents of its float results.
ArrayList tangents_of(const Site& at, const ArrayList& outputs, const array& tangent) {
  const Factor& how = at.family<Factor>();
  const array a = turned(at.inputs[0]), da = turned(tangent);
  ArrayList made;
  for (const array& each : outputs) made.push_back(turned(each));
  if (how.kind >= Kind::Svd && !how.vectors) made = ops::factor(kOp, {how.kind, true}, {a}, {});
  ArrayList tangents = how.kind == Kind::Lu         ? push_lu(made, da)
                       : how.kind == Kind::Cholesky ? push_cholesky(made, da)
                       : how.kind == Kind::Qr       ? push_qr(a, made, da)
                       : how.kind == Kind::Svd      ? push_svd(made, da)
                                                    : push_eigen(how.kind, made, da);
  if (tangents.size() > outputs.size()) tangents.erase(tangents.begin() + 1, tangents.end());
  for (array& each : tangents) each = turned(each);
  return tangents;
}

MaybeArrays push_factor(const Forward& at) {
  const Factor& how = at.family<Factor>();
  if (how.kind != Kind::Solve) {
    const ArrayList tangents = tangents_of(at, at.outputs, *at.tangents[0]);
    return {tangents.begin(), tangents.end()};
  }
  array change = turned(at.tangent_or_zeros(1));
  if (at.tangents[0])
    change = change - matmul(triangle_of(how, turned(*at.tangents[0])), turned(at.outputs[0]));
  return {turned(left_divide(turned(at.inputs[0]), change, how.upper, how.unit))};
}

void pull_factor(const Backward& at) {
  const Factor& how = at.family<Factor>();
  if (how.kind == Kind::Solve) {
    const array of_b = left_divide(conjugate(at.inputs[0]), turned(at.cotangent()), !how.upper, how.unit);
    if (at.wants(0)) at.give(0, turned(-triangle_of(how, matmul(of_b, conjugate(at.outputs[0])))));
    if (at.wants(1)) at.give(1, turned(of_b));
    return;
  }
  ArrayList cotangents;
  const auto linear = [&](const ArrayList& tangent) {
    const ArrayList all = tangents_of(at, at.outputs, tangent[0]);
    ArrayList used;
    for (size_t i = 0; i < all.size(); ++i) {
      if (!at.cotangents[i]) continue;
      used.push_back(all[i]);
      cotangents.push_back(*at.cotangents[i]);
    }
    return used;
  };
  at.give(0, vjp(linear, {zeros_like(at.inputs[0])}, cotangents).second[0]);
}

ArrayList batch_reinterpret(const Batch& at) {
  return {reshape(view(reshape(at.inputs[0], {at.size, -1}), at.node.dtype), at.with_axis(at.node.shape))};
}

}  // namespace

const Rules kFactorRules{pull_factor, push_factor, batch_by_folding};
const Rules kReinterpretRules{pull_nothing, push_nothing, batch_reinterpret};

}  // namespace wootz::transforms
