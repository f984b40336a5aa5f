#include <cmath>
#include <utility>

#include "ops/common.h"

namespace wootz {
namespace {

constexpr double kMaxCount = 0x1p58;

bool is_whole(const Scalar& value) { return !is_inexact(value.default_dtype()); }

/// start + step * i for each i, computed in `dtype`.
array progression(int64_t count, Scalar start, Scalar step, Dtype dtype, Where s) {
  array values = astype(ops::iota(count, s), dtype, s);
  if (step.as<double>() != 1) values = multiply(values, array(step, dtype), s);
  return start.as<double>() != 0 ? add(values, array(start, dtype), s) : values;
}

int64_t whole_count(const Scalar& start, const Scalar& stop, const Scalar& step) {
  const auto wide = [](const Scalar& x) -> __int128_t {
    return x.default_dtype() == uint64 ? __int128_t{x.as<uint64_t>()} : __int128_t{x.as<int64_t>()};
  };
  const int direction = wide(step) > 0 ? 1 : -1;
  return static_cast<int64_t>(
      std::max<__int128_t>((wide(stop) - wide(start) + wide(step) - direction) / wide(step), 0));
}

/// Compares each column's number with its row's number plus `k`.
array against_diagonal(std::string_view op, array (*compare)(const array&, const array&, Where), int64_t n,
                       int64_t m, int64_t k, Where s) {
  checked_element_count(op, {n, m});
  k = std::clamp(k, -n - 1, m + 1);
  return compare(arange(m, {}, s), expand_dims(arange(k, k + n, 1, {}, s), {1}, s), s);
}

array keep_triangle(std::string_view op, array (*compare)(const array&, const array&, Where), const array& a,
                    int64_t k, Where s) {
  if (a.ndim() < 2) fail("{}: expected at least 2 axes, got shape {}", op, to_string(a.shape()));
  return where(against_diagonal(op, compare, a.shape(-2), a.shape(-1), k, s), a, array(0, a.dtype()), s);
}

}  // namespace

array ops::iota(int64_t count, Where s) {
  return make_array(primitive::Iota{}, std::in_range<int32_t>(count) ? int32 : int64, {count}, to_stream(s));
}

array full(Shape shape, Scalar value, Dtype dtype, Where s) {
  checked_element_count("full", shape);
  return make_constant(value, dtype, std::move(shape), to_stream(s));
}

array full(Shape shape, const array& values, Where s) {
  const array spread = ops::broadcast_for("full", "the values", values, shape, s);
  const auto* constant = values.node()->as<primitive::Constant>();
  return constant != nullptr ? make_array(*constant, values.dtype(), std::move(shape), to_stream(s))
                             : contiguous(spread, s);
}

array zeros(Shape shape, Dtype dtype, Where s) { return full(std::move(shape), 0, dtype, s); }
array ones(Shape shape, Dtype dtype, Where s) { return full(std::move(shape), 1, dtype, s); }
array zeros_like(const array& a, Where s) { return zeros(a.shape(), a.dtype(), s); }
array ones_like(const array& a, Where s) { return ones(a.shape(), a.dtype(), s); }

array arange(Scalar start, Scalar stop, Scalar step, std::optional<Dtype> dtype, Where s) {
  const auto first = start.as<double>();
  const auto last = stop.as<double>();
  const auto stride = step.as<double>();
  if (dtype == bool_) fail("arange: expected a numeric dtype, got bool");
  if (!std::isfinite(first) || !std::isfinite(last) || std::isnan(stride) || stride == 0) {
    fail("arange: expected finite ends and a step other than 0, got {}, {} and {}", first, last, stride);
  }
  if ((last - first) / stride > kMaxCount)
    fail("arange: {} to {} by {} has too many elements", first, last, stride);

  if (is_whole(start) && is_whole(stop) && is_whole(step)) {
    const bool narrow = start.fits(int32) && stop.fits(int32);
    const Dtype exact = narrow ? int32 : start.fits(int64) && stop.fits(int64) ? int64 : uint64;
    return astype(progression(whole_count(start, stop, step), start, step, exact, s), dtype.value_or(exact),
                  s);
  }
  const bool nonempty = stride > 0 ? last > first : last < first;
  const auto count = nonempty ? static_cast<int64_t>(std::max(std::ceil((last - first) / stride), 1.0)) : 0;
  if (dtype && is_integer(*dtype)) {
    // As in NumPy, the step is the distance between the first two elements once they are integers.
    return astype(
        progression(count, std::trunc(first), std::trunc(first + stride) - std::trunc(first), int64, s),
        *dtype, s);
  }
  return astype(progression(count, start, count > 1 ? step : Scalar(1), float64, s), dtype.value_or(float32),
                s);
}

array arange(Scalar stop, std::optional<Dtype> dtype, Where s) { return arange(0, stop, 1, dtype, s); }

array linspace(double start, double stop, int64_t num, Dtype dtype, Where s) {
  checked_element_count("linspace", {num});
  if (num <= 1) return full({num}, start, dtype, s);
  const array values = progression(num, start, (stop - start) / static_cast<double>(num - 1), float64, s);
  const array index = ops::iota(num, s);
  return astype(where(equal(index, array(num - 1, index.dtype()), s), array(stop, float64), values, s), dtype,
                s);
}

array eye(int64_t n, int64_t m, int64_t k, Dtype dtype, Where s) {
  return astype(against_diagonal("eye", equal, n, m, k, s), dtype, s);
}
array tri(int64_t n, int64_t m, int64_t k, Dtype dtype, Where s) {
  return astype(against_diagonal("tri", less_equal, n, m, k, s), dtype, s);
}
array tril(const array& a, int64_t k, Where s) { return keep_triangle("tril", less_equal, a, k, s); }
array triu(const array& a, int64_t k, Where s) { return keep_triangle("triu", greater_equal, a, k, s); }

}  // namespace wootz
