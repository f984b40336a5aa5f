#pragma once

#include <tuple>
#include <variant>

#include "wootz/ops.h"

// Matrices are the last two axes, in float32, float64 or complex64; leading axes are batches. One that
// is singular, or not positive definite where it must be, throws std::runtime_error at evaluation.
namespace wootz::linalg {

/// A power; or for matrices "fro" or "nuc".
using Order = std::variant<double, std::string>;

/// Over one axis, a vector norm; over two, a matrix norm. By default it is the root of the sum of squares.
array norm(const array& a, const std::optional<Order>& order = {}, const std::optional<Axes>& axes = {},
           bool keepdims = false, Where s = {});
/// Of vectors of 2 or 3 elements; the result has 3.
array cross(const array& a, const array& b, int axis = -1, Where s = {});

/// (p, L, U), where `a` is the rows p of L, times U.
std::tuple<array, array, array> lu(const array& a, Where s = {});
/// L and U in one matrix, and the row that each step swapped in.
std::pair<array, array> lu_factor(const array& a, Where s = {});
/// Reads, and gives, the lower or the upper triangle.
array cholesky(const array& a, bool upper = false, Where s = {});
/// (Q, R), where Q has no more columns than rows.
std::pair<array, array> qr(const array& a, Where s = {});
/// (U, S, the adjoint of V), with square U and V and falling S.
std::tuple<array, array, array> svd(const array& a, Where s = {});
array svdvals(const array& a, Where s = {});
/// For a Hermitian matrix given by its "L" or "U" triangle: rising eigenvalues, and eigenvectors as columns.
std::pair<array, array> eigh(const array& a, std::string_view triangle = "L", Where s = {});
array eigvalsh(const array& a, std::string_view triangle = "L", Where s = {});
/// In complex64, with eigenvectors as columns.
std::pair<array, array> eig(const array& a, Where s = {});
array eigvals(const array& a, Where s = {});

/// `b` is one vector, or matrices whose batches broadcast with those of `a`.
array solve(const array& a, const array& b, Where s = {});
array solve_triangular(const array& a, const array& b, bool upper = false, Where s = {});
array inv(const array& a, Where s = {});
array tri_inv(const array& a, bool upper = false, Where s = {});
/// The inverse of the matrix whose Cholesky factor is `a`.
array cholesky_inv(const array& a, bool upper = false, Where s = {});
array pinv(const array& a, Where s = {});
array det(const array& a, Where s = {});
/// The determinant's sign, and the logarithm of its magnitude.
std::pair<array, array> slogdet(const array& a, Where s = {});

}  // namespace wootz::linalg
