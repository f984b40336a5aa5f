#pragma once

#include "wootz/ops.h"

// Contractions, diagonals, and NumPy's smaller conveniences.
namespace wootz {

/// Einstein summation, as in NumPy. Operands are contracted in pairs, the cheapest first.
array einsum(std::string_view subscripts, const std::vector<array>& operands, Where s = {});
/// Which operands each step takes from the list, whose end its result then joins; and a summary.
std::pair<std::vector<Axes>, std::string> einsum_path(std::string_view subscripts,
                                                      const std::vector<array>& operands);
array tensordot(const array& a, const array& b, const Axes& a_axes, const Axes& b_axes, Where s = {});
/// Over the last `count` axes of `a` and the first of `b`.
array tensordot(const array& a, const array& b, int count = 2, Where s = {});
/// Over the last axis of each.
array inner(const array& a, const array& b, Where s = {});
/// Of the flattened arrays.
array outer(const array& a, const array& b, Where s = {});
/// `sum(conj(a) * b)` over one axis.
array vecdot(const array& a, const array& b, int axis = -1, Where s = {});
array kron(const array& a, const array& b, Where s = {});

/// The diagonal becomes the last axis.
array diagonal(const array& a, int64_t offset = 0, int axis1 = 0, int axis2 = 1, Where s = {});
/// Diagonal `k` of a matrix, or the matrix that has a vector there.
array diag(const array& a, int64_t k = 0, Where s = {});
array trace(const array& a, int64_t offset = 0, int axis1 = 0, int axis2 = 1, std::optional<Dtype> dtype = {},
            Where s = {});
array matrix_transpose(const array& a, Where s = {});

/// One shift serves every axis. Without axes, the flattened array moves by the sum of the shifts.
array roll(const array& a, const Shape& shifts, const std::optional<Axes>& axes = {}, Where s = {});
/// Differences of neighbours, taken `n` times.
array diff(const array& a, int n = 1, int axis = -1, Where s = {});
array count_nonzero(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false,
                    Where s = {});
std::vector<array> unstack(const array& a, int axis = 0, Where s = {});
/// `indexing` is "xy" or "ij".
std::vector<array> meshgrid(const std::vector<array>& arrays, bool sparse = false,
                            std::string_view indexing = "xy", Where s = {});
/// With axes added as NumPy's `atleast_1d`, `atleast_2d` and `atleast_3d` do.
array at_least(const array& a, int rank, Where s = {});
/// The same bytes as another dtype, which lengthens or shortens the last axis.
array view(const array& a, Dtype dtype, Where s = {});

array bartlett(int64_t length, Where s = {});
array blackman(int64_t length, Where s = {});
array hamming(int64_t length, Where s = {});
array hanning(int64_t length, Where s = {});

/// Digits after the point in printed arrays; -1 gives six significant ones.
void set_print_precision(int digits);
int print_precision();

}  // namespace wootz
