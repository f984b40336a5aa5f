// Factorizations, and what is made of them.

#include "wootz/linalg.h"

#include "kernel/families.h"
#include "kernel/small_factor.h"
#include "ops/call.h"
#include "ops/factor.h"
#include "ops/families.h"
#include "wootz/algebra.h"
#include "wootz/indexing.h"
#include "wootz/sort.h"

namespace wootz {

using family::Factor;
using Kind = Factor::Kind;

array ops::adjoint(const array& a, Where s) { return conjugate(matrix_transpose(a, s), s); }
array ops::pick_rows(const array& a, const array& order, Where s) {
  return take_along_axis(a, expand_dims(order, {-1}, s), -2, s);
}

std::vector<array> ops::factor(std::string_view op, Factor how, const std::vector<array>& inputs, Where s) {
  how.op = op;
  const array& a = inputs.back();
  const Dtype dtype = a.dtype(), real = dtype == complex64 ? float32 : dtype;
  const Shape batch(a.shape().begin(), a.shape().end() - 2);
  const int64_t count = element_count(batch), m = a.shape(-2), n = a.shape(-1), k = std::min(m, n);
  // LAPACK counts its workspace, of a few matrices, in 32 bits.
  constexpr int64_t kLargest = int64_t{1} << 28;
  if (m * n > kLargest)
    fail("{}: expected matrices of at most {} elements, got {} by {}", op, kLargest, m, n);
  const auto matrix = [&](int64_t rows, int64_t columns) {
    return primitive::Result{dtype, {count, columns, rows}};
  };
  std::vector<primitive::Result> results{matrix(m, n)};
  if (how.kind == Kind::Lu) results = {matrix(m, n), {uint32, {count, k}}, {uint32, {count, m}}};
  if (how.kind == Kind::Qr) results = {matrix(m, k), matrix(k, n)};
  if (how.kind == Kind::Svd) results = {{real, {count, k}}, matrix(m, m), matrix(n, n)};
  if (how.kind == Kind::Eigh) results = {{real, {count, n}}, matrix(n, n)};
  if (how.kind == Kind::Eig) results = {{complex64, {count, n}}, {complex64, {count, n, n}}};
  if (how.kind >= Kind::Svd && !how.vectors) results.resize(1);

  std::vector<array> made;
  if (k == 0) {
    // What is not empty is an identity.
    for (const auto& [type, shape, first_byte] : results)
      made.push_back(astype(
          broadcast_to(shape.size() == 3 ? eye(shape[1], shape[2], 0, type, s) : iota(shape[1], s), shape, s),
          type, s));
  } else {
    std::vector<array> by_columns;
    by_columns.reserve(inputs.size());
    for (const array& each : inputs)
      by_columns.push_back(reshape(matrix_transpose(each, s), {count, each.shape(-1), each.shape(-2)}, s));
    // The CPU is done with a smaller matrix before cuSOLVER has started.
    constexpr int64_t kLargeSide = 128;
    const bool suits_gpu = std::min(inputs[0].shape(-2), inputs[0].shape(-1)) >= kLargeSide &&
                           how.kind != Kind::Eig && (how.kind != Kind::Svd || m >= n);
    made = call(op, std::make_shared<Family>(Family{how}), by_columns, results,
                suits_gpu || fits_in_a_warp(how.kind, dtype, inputs[0].shape()) ? s : Device(Device::cpu));
  }
  for (array& each : made) {
    Shape shape = batch;
    shape.append(each.shape().begin() + 1, each.shape().end());
    each = each.ndim() == 3 ? matrix_transpose(reshape(each, shape, s), s) : reshape(each, shape, s);
  }
  return made;
}

namespace linalg {
namespace {

using ops::adjoint;
using ops::factor;
using ops::slice_axis;

/// `a` in a dtype that LAPACK has.
array matrices(std::string_view op, const array& a, Where s) {
  if (a.ndim() < 2) fail("{}: expected at least 2 axes, got shape {}", op, to_string(a.shape()));
  return astype(a, is_inexact(a.dtype()) ? widened(a.dtype()) : float32, s);
}

array squares(std::string_view op, const array& a, Where s) {
  if (a.ndim() >= 2 && a.shape(-1) != a.shape(-2))
    fail("{}: expected square matrices, got shape {}", op, to_string(a.shape()));
  return matrices(op, a, s);
}

/// Half types get their own dtype back.
array rounded(const array& result, Dtype given, Where s) {
  return is_half(given) ? astype(result, given, s) : result;
}

array identity_for(std::string_view op, const array& a, Where s) {
  return eye(squares(op, a, s).shape(-1), a.shape(-1), 0, a.dtype(), s);
}

std::vector<array> hermitian(std::string_view op, const array& a, std::string_view triangle, bool vectors,
                             Where s) {
  if (triangle != "L" && triangle != "U")
    fail(R"({}: expected the triangle "L" or "U", got "{}")", op, triangle);
  const array x = squares(op, a, s);
  std::vector<array> made = factor(op, {Kind::Eigh, vectors}, {triangle == "U" ? adjoint(x, s) : x}, s);
  for (array& each : made) each = rounded(each, a.dtype(), s);
  return made;
}

/// Checks a system, and has `solver` solve it for right-hand sides that are matrices with the whole batch.
template <class Solver>
array solve_with(std::string_view op, const array& a, const array& b, Where s, Solver solver) {
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const array lhs = squares(op, astype(a, dtype, s), s);
  const array rhs = astype(b.ndim() == 1 ? expand_dims(b, {1}, s) : b, lhs.dtype(), s);
  std::optional<Shape> shape;
  if (rhs.ndim() >= 2 && rhs.shape(-2) == a.shape(-1)) {
    Shape columns = a.shape();
    columns.back() = 1;
    shape = try_broadcast(columns, rhs.shape());
  }
  if (!shape)
    fail("{}: matrices of shape {} take no right-hand side of shape {}", op, to_string(a.shape()),
         to_string(b.shape()));
  const array solution = rounded(solver(lhs, broadcast_to(rhs, *shape, s)), dtype, s);
  return b.ndim() == 1 ? squeeze(solution, Axes{-1}, s) : solution;
}

/// `part`, which has `rank` axes of its own, with the batch of `matrices`.
array spread(const array& part, int rank, const array& matrices, Where s) {
  Shape shape(matrices.shape().begin(), matrices.shape().end() - 2);
  shape.append(part.shape().end() - rank, part.shape().end());
  return broadcast_to(part, shape, s);
}

array substitute(std::string_view op, const array& triangle, const array& b, bool upper, bool unit, Where s) {
  return factor(op, {.kind = Kind::Solve, .upper = upper, .unit = unit}, {spread(triangle, 2, b, s), b},
                s)[0];
}

array solve_square(std::string_view op, const array& a, const array& b, Where s) {
  return solve_with(op, a, b, s, [&](const array& lhs, const array& rhs) {
    const std::vector<array> lu = factor(op, {Kind::Lu}, {lhs}, s);
    const array ordered = ops::pick_rows(rhs, spread(lu[2], 1, rhs, s), s);
    return substitute(op, lu[0], substitute(op, lu[0], ordered, false, true, s), true, false, s);
  });
}

array solve_triangle(std::string_view op, const array& a, const array& b, bool upper, Where s) {
  return solve_with(op, a, b, s, [&](const array& lhs, const array& rhs) {
    return substitute(op, lhs, rhs, upper, false, s);
  });
}

/// The diagonal of U, and the sign of the row order.
std::pair<array, array> pivots_of(std::string_view op, const array& a, Where s) {
  const std::vector<array> lu = factor(op, {Kind::Lu}, {squares(op, a, s)}, s);
  const array flips = where(equal(lu[1], ops::iota(a.shape(-1), s), s), array(1.0F), array(-1.0F), s);
  return {diagonal(lu[0], 0, -2, -1, s), prod(flips, Axes{-1}, false, s)};
}

}  // namespace

std::pair<array, array> lu_factor(const array& a, Where s) {
  const std::vector<array> made = factor("lu_factor", {Kind::Lu}, {matrices("lu_factor", a, s)}, s);
  return {rounded(made[0], a.dtype(), s), made[1]};
}

std::tuple<array, array, array> lu(const array& a, Where s) {
  const std::vector<array> made = factor("lu", {Kind::Lu}, {matrices("lu", a, s)}, s);
  const array both = rounded(made[0], a.dtype(), s);
  const int64_t k = made[1].shape(-1);
  const array lower =
      add(tril(slice_axis(both, a.ndim() - 1, 0, k, s), -1, s), eye(a.shape(-2), k, 0, both.dtype(), s), s);
  return {argsort(made[2], -1, s), lower, triu(slice_axis(both, a.ndim() - 2, 0, k, s), 0, s)};
}

array cholesky(const array& a, bool upper, Where s) {
  const array x = squares("cholesky", a, s);
  return upper ? adjoint(cholesky(adjoint(a, s), false, s), s)
               : rounded(tril(factor("cholesky", {Kind::Cholesky}, {x}, s)[0], 0, s), a.dtype(), s);
}

std::pair<array, array> qr(const array& a, Where s) {
  const std::vector<array> made = factor("qr", {Kind::Qr}, {matrices("qr", a, s)}, s);
  return {rounded(made[0], a.dtype(), s), rounded(triu(made[1], 0, s), a.dtype(), s)};
}

std::tuple<array, array, array> svd(const array& a, Where s) {
  const array x = matrices("svd", a, s);
  if (a.shape(-2) < a.shape(-1)) {
    const auto [u, values, v] = svd(adjoint(a, s), s);
    return {adjoint(v, s), values, adjoint(u, s)};
  }
  const std::vector<array> made = factor("svd", {Kind::Svd, true}, {x}, s);
  return {rounded(made[1], a.dtype(), s), rounded(made[0], a.dtype(), s), rounded(made[2], a.dtype(), s)};
}

array svdvals(const array& a, Where s) {
  const array x = matrices("svd", a, s);
  return rounded(factor("svd", {Kind::Svd}, {a.shape(-2) < a.shape(-1) ? matrix_transpose(x, s) : x}, s)[0],
                 a.dtype(), s);
}

std::pair<array, array> eigh(const array& a, std::string_view triangle, Where s) {
  const std::vector<array> made = hermitian("eigh", a, triangle, true, s);
  return {made[0], made[1]};
}

array eigvalsh(const array& a, std::string_view triangle, Where s) {
  return hermitian("eigvalsh", a, triangle, false, s)[0];
}

std::pair<array, array> eig(const array& a, Where s) {
  const std::vector<array> made = factor("eig", {Kind::Eig, true}, {squares("eig", a, s)}, s);
  return {made[0], made[1]};
}

array eigvals(const array& a, Where s) {
  return factor("eigvals", {Kind::Eig}, {squares("eigvals", a, s)}, s)[0];
}

array solve(const array& a, const array& b, Where s) { return solve_square("solve", a, b, s); }

array solve_triangular(const array& a, const array& b, bool upper, Where s) {
  return solve_triangle("solve_triangular", a, b, upper, s);
}

array inv(const array& a, Where s) { return solve_square("inv", a, identity_for("inv", a, s), s); }

array tri_inv(const array& a, bool upper, Where s) {
  return solve_triangle("tri_inv", a, identity_for("tri_inv", a, s), upper, s);
}

array cholesky_inv(const array& a, bool upper, Where s) {
  constexpr std::string_view kOp = "cholesky_inv";
  const array x = squares(kOp, a, s);
  const array root = solve_triangle(kOp, x, identity_for(kOp, x, s), upper, s);
  return rounded(upper ? matmul(root, adjoint(root, s), s) : matmul(adjoint(root, s), root, s), a.dtype(), s);
}

array pinv(const array& a, Where s) {
  const array x = matrices("pinv", a, s);
  if (a.shape(-2) < a.shape(-1)) return adjoint(pinv(adjoint(a, s), s), s);
  // R has the same singular values, and a U that is no larger than itself.
  const std::vector<array> qr = factor("pinv", {Kind::Qr}, {x}, s);
  const std::vector<array> svd = factor("pinv", {Kind::Svd, true}, {triu(qr[1], 0, s)}, s);
  const array &q = qr[0], &values = svd[0], &u = svd[1], &v = svd[2];
  const double rounding = static_cast<double>(a.shape(-2)) * (a.dtype() == float64 ? 0x1p-52 : 0x1p-23);
  const array lost = less_equal(
      values, multiply(slice_axis(values, a.ndim() - 2, 0, 1, s), array(rounding, values.dtype()), s), s);
  const array inverted = where(lost, array(0.0F), reciprocal(where(lost, array(1.0F), values, s), s), s);
  const array product = matmul(q, matmul(u, multiply(expand_dims(inverted, {-1}, s), v, s), s), s);
  return rounded(adjoint(product, s), a.dtype(), s);
}

array det(const array& a, Where s) {
  const auto [pivots, sign] = pivots_of("det", a, s);
  // In float32 a part of the product could overflow where the whole does not.
  return astype(
      multiply(prod(astype(pivots, promote_types(pivots.dtype(), float64), s), Axes{-1}, false, s), sign, s),
      is_half(a.dtype()) ? a.dtype() : pivots.dtype(), s);
}

std::pair<array, array> slogdet(const array& a, Where s) {
  const auto [pivots, order] = pivots_of("slogdet", a, s);
  return {rounded(multiply(prod(sign(pivots, s), Axes{-1}, false, s), order, s), a.dtype(), s),
          rounded(sum(log(abs(pivots, s), s), Axes{-1}, false, s), a.dtype(), s)};
}

}  // namespace linalg
}  // namespace wootz
