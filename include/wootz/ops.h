#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "wootz/array.h"

// Every op checks its arguments at once, throwing std::invalid_argument or std::out_of_range, and
// returns a lazy array. Negative axes count from the end.
namespace wootz {

using Where = const StreamOrDevice&;

// Creation

array full(Shape shape, Scalar value, Dtype dtype, Where s = {});
array full(Shape shape, const array& values, Where s = {});
array zeros(Shape shape, Dtype dtype = float32, Where s = {});
array ones(Shape shape, Dtype dtype = float32, Where s = {});
array zeros_like(const array& a, Where s = {});
array ones_like(const array& a, Where s = {});
/// Without a dtype: int32 if all three are integers (int64 if they need it), else float32.
array arange(Scalar start, Scalar stop, Scalar step = 1, std::optional<Dtype> dtype = {}, Where s = {});
array arange(Scalar stop, std::optional<Dtype> dtype = {}, Where s = {});
array linspace(double start, double stop, int64_t num = 50, Dtype dtype = float32, Where s = {});
/// Ones on diagonal `k` of an `n` by `m` matrix.
array eye(int64_t n, int64_t m, int64_t k = 0, Dtype dtype = float32, Where s = {});
/// Ones on and below diagonal `k` of an `n` by `m` matrix.
array tri(int64_t n, int64_t m, int64_t k = 0, Dtype dtype = float32, Where s = {});
array tril(const array& a, int64_t k = 0, Where s = {});
array triu(const array& a, int64_t k = 0, Where s = {});

// Views and rearrangements

/// One length may be -1, and is then inferred.
array reshape(const array& a, Shape shape, Where s = {});
array flatten(const array& a, int start_axis = 0, int end_axis = -1, Where s = {});
array unflatten(const array& a, int axis, const Shape& shape, Where s = {});
array squeeze(const array& a, const std::optional<Axes>& axes = {}, Where s = {});
array expand_dims(const array& a, const Axes& axes, Where s = {});
array transpose(const array& a, const std::optional<Axes>& axes = {}, Where s = {});
array swapaxes(const array& a, int axis1, int axis2, Where s = {});
array moveaxis(const array& a, int source, int destination, Where s = {});
array flip(const array& a, const std::optional<Axes>& axes = {}, Where s = {});
array broadcast_to(const array& a, Shape shape, Where s = {});
std::vector<array> broadcast_arrays(const std::vector<array>& arrays, Where s = {});
/// A view with any strides over the row-major elements of `a`.
array as_strided(const array& a, Shape shape, Strides strides, int64_t offset = 0, Where s = {});
/// The same values, stored row-major.
array contiguous(const array& a, Where s = {});
array concatenate(const std::vector<array>& arrays, int axis = 0, Where s = {});
array stack(const std::vector<array>& arrays, int axis = 0, Where s = {});
std::vector<array> split(const array& a, int64_t sections, int axis = 0, Where s = {});
std::vector<array> split(const array& a, const Shape& indices, int axis = 0, Where s = {});
array tile(const array& a, const Shape& repetitions, Where s = {});
array repeat(const array& a, int64_t repeats, std::optional<int> axis = {}, Where s = {});

// Indexing

/// `a[start:stop:step]` on every axis, by Python's rules. Without `step` it is 1 throughout.
array slice(const array& a, const Shape& start, const Shape& stop, const Shape& step = {}, Where s = {});
/// `a` with that slice replaced by `update`, broadcast and cast to fit.
array slice_update(const array& a, const array& update, const Shape& start, const Shape& stop,
                   const Shape& step = {}, Where s = {});
/// Without an axis, `a` is read as flat.
array take(const array& a, const array& indices, std::optional<int> axis = {}, Where s = {});
/// Indexes each of `axes` with one of `indices`, which broadcast together. Their shape stands at
/// `position` among the remaining axes.
array gather(const array& a, const std::vector<array>& indices, const Axes& axes, int position = 0,
             Where s = {});

// Elementwise

#define WOOTZ_OPERANDS_1 const array& a
#define WOOTZ_OPERANDS_2 const array &a, const array &b
#define WOOTZ_OP(Name, name, arity, rule, cost, summary) array name(WOOTZ_OPERANDS_##arity, Where s = {});
#include "wootz/elementwise.def"

/// Floats become integers by truncation, saturating at 32 and 64 bits; NaN gives 0.
array astype(const array& a, Dtype dtype, Where s = {});
array where(const array& condition, const array& x, const array& y, Where s = {});
std::pair<array, array> divmod(const array& a, const array& b, Where s = {});
array greater(const array& a, const array& b, Where s = {});
array greater_equal(const array& a, const array& b, Where s = {});
array logical_not(const array& a, Where s = {});
array logical_and(const array& a, const array& b, Where s = {});
array logical_or(const array& a, const array& b, Where s = {});
array logical_xor(const array& a, const array& b, Where s = {});
array square(const array& a, Where s = {});
array reciprocal(const array& a, Where s = {});
array degrees(const array& a, Where s = {});
array radians(const array& a, Where s = {});
array round(const array& a, int decimals = 0, Where s = {});
array clip(const array& a, const std::optional<array>& low, const std::optional<array>& high, Where s = {});
array isnan(const array& a, Where s = {});
array isinf(const array& a, Where s = {});
array isfinite(const array& a, Where s = {});
array isposinf(const array& a, Where s = {});
array isneginf(const array& a, Where s = {});
/// Infinities become the extremes of the dtype unless given a value.
array nan_to_num(const array& a, double nan = 0, std::optional<double> posinf = {},
                 std::optional<double> neginf = {}, Where s = {});
array isclose(const array& a, const array& b, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false,
              Where s = {});
array real(const array& a, Where s = {});
array imag(const array& a, Where s = {});
array conjugate(const array& a, Where s = {});

/// `value` as an operand beside an array of `other`. Throws for an integer that `other` cannot hold.
array weak_scalar(Scalar value, Dtype other);

// Reductions. Without axes they reduce the whole array.

array sum(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false, Where s = {});
array prod(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false, Where s = {});
array min(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false, Where s = {});
array max(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false, Where s = {});
array any(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false, Where s = {});
array all(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false, Where s = {});
array mean(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false, Where s = {});
array var(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false, int ddof = 0,
          Where s = {});
array std(const array& a, const std::optional<Axes>& axes = {}, bool keepdims = false, int ddof = 0,
          Where s = {});
/// The first position of the extreme, or of a NaN.
array argmin(const array& a, std::optional<int> axis = {}, bool keepdims = false, Where s = {});
array argmax(const array& a, std::optional<int> axis = {}, bool keepdims = false, Where s = {});
array array_equal(const array& a, const array& b, bool equal_nan = false, Where s = {});
array allclose(const array& a, const array& b, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false,
               Where s = {});

// Matrix products

/// NumPy's matmul: leading axes are batches and broadcast, and a 1-d operand is a vector.
array matmul(const array& a, const array& b, Where s = {});
/// `alpha * (a @ b) + beta * c`.
array addmm(const array& c, const array& a, const array& b, double alpha = 1, double beta = 1, Where s = {});
/// `a @ b` with blocks of `a`, of `b` or of the result masked. A mask has one element for each
/// block of `block_size` (32, 64 or 128) squared. A zero skips its block; another float scales it.
array block_masked_mm(const array& a, const array& b, int block_size = 64,
                      const std::optional<array>& mask_out = {}, const std::optional<array>& mask_lhs = {},
                      const std::optional<array>& mask_rhs = {}, Where s = {});
/// The products of the matrices that the indices pick from the flattened batches of `a` and `b`.
array gather_mm(const array& a, const array& b, const std::optional<array>& lhs_indices = {},
                const std::optional<array>& rhs_indices = {}, bool sorted_indices = false, Where s = {});
/// `a[:, first:last] @ b[first:last]` for each pair (first, last) in the last axis of `segments`.
array segmented_mm(const array& a, const array& b, const array& segments, Where s = {});

}  // namespace wootz
