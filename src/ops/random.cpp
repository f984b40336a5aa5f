// Distributions. Each follows MLX's arithmetic step by step, so that a seed gives the same values.

#include "wootz/random.h"

#include <cmath>
#include <numbers>

#include "ops/formula.h"
#include "wootz/algebra.h"
#include "wootz/linalg.h"
#include "wootz/scan.h"
#include "wootz/sort.h"
#include "wootz/transforms.h"

namespace wootz::random {
namespace {

constexpr float kWords = 0x1p32F;

void require_floating(std::string_view op, Dtype dtype) {
  if (!is_floating(dtype)) fail("{}: expected a real floating-point dtype, got {}", op, dtype);
}

void require_fit(std::string_view op, std::string_view role, const array& parameter, const Shape& shape) {
  if (try_broadcast(parameter.shape(), shape) != shape)
    fail("{}: {} must broadcast to shape {}, got {}", op, role, to_string(shape),
         to_string(parameter.shape()));
}

/// From 0 to below 1.
array fraction(const array& words, Dtype dtype, Where s) {
  const float below_one = 1 - (dtype == float16 ? 0x1p-11F : dtype == bfloat16 ? 0x1p-8F : 0x1p-24F);
  return astype(minimum(multiply(astype(words, float32, s), array(1 / kWords), s), array(below_one), s),
                dtype, s);
}

array between(const array& low, const array& high, const array& words, Dtype dtype, Where s) {
  const array from = astype(low, dtype, s);
  return add(multiply(subtract(astype(high, dtype, s), from, s), fraction(words, dtype, s), s), from, s);
}

/// float32 values strictly between -1 and 1.
array signed_fraction(const Shape& shape, Key key, Where s) {
  return between(array(std::nextafter(-1.0F, 0.0F)), array(1.0F), bits(shape, key, s), float32, s);
}

/// The high half of the product of two uint64 values, one of them given as its two words.
array high_product(const array& high, const array& low, const array& b, Where s) {
  const auto upper = [&](const array& x) { return right_shift(x, array(32, uint64), s); };
  const auto lower = [&](const array& x) { return bitwise_and(x, array(UINT32_MAX, uint64), s); };
  const array first = add(multiply(high, lower(b), s), upper(multiply(low, lower(b), s)), s);
  const array second = add(multiply(low, upper(b), s), lower(first), s);
  return add(add(multiply(high, upper(b), s), upper(first), s), upper(second), s);
}

/// Beyond this, float32 does not have every integer.
constexpr double kExactIntegers = 0x1p24;

std::optional<double> known_value(const array& a) {
  const auto* constant = a.node()->as<primitive::Constant>();
  return constant != nullptr ? std::optional(Scalar::read(&constant->bits, a.dtype()).as<double>())
                             : std::nullopt;
}

bool is_small_constant(const array& a) {
  return std::abs(known_value(a).value_or(HUGE_VAL)) <= kExactIntegers;
}

/// Beyond this many deviations, erf is too near 1 to tell draws apart.
constexpr double kTail = 2;

/// The normal value between `near` and `far`, both in the upper tail, that has a `share` of that interval's
/// probability below it.
ops::Formula in_tail(const ops::Formula& near, const ops::Formula& far, const ops::Formula& share) {
  using ops::Formula;
  // The density over the probability beyond x, by Laplace's continued fraction. It is the slope of `decay`.
  const auto hazard = [](const Formula& x) {
    Formula value = x;
    for (int term = 12; term > 0; --term) value = x + term / value;
    return value;
  };
  const Formula first = hazard(near);
  // Minus the logarithm of the probability beyond x, as a share of that beyond `near`.
  const auto decay = [&](const Formula& x, const Formula& slope) {
    return (x - near) * (x + near) * 0.5 + log(slope / first);
  };
  const Formula wanted = -log1p(share * expm1(-decay(far, hazard(far))));
  Formula x = sqrt(square(near) + 2 * wanted);
  for (int step = 0; step < 2; ++step) {
    const Formula slope = hazard(x);
    x = x - (decay(x, slope) - wanted) / slope;
  }
  return x;
}

/// The symmetric root of a symmetric matrix. Negative eigenvalues, as rounding leaves, count as zero.
array square_root(const array& cov, Where s) {
  const Stream stream = to_stream(s);
  const auto roots_of = [stream](const array& matrix) {
    const auto [values, vectors] = linalg::eigh(matrix, "L", stream);
    return std::pair(expand_dims(sqrt(maximum(values, array(0.0F), stream), stream), {-2}, stream), vectors);
  };
  // Eigenvectors have no derivative where eigenvalues repeat, as in an identity, but the root has:
  // the X for which root X + X root is the change. That map is its own transpose.
  const auto derivative = [=](const ArrayList& given, const ArrayList& change, auto&&...) {
    const auto [roots, vectors] = roots_of(given[0]);
    const array back = matrix_transpose(vectors), sums = roots + matrix_transpose(roots);
    const array scaled = matmul(back, matmul(change[0], vectors)) / where(sums == 0, array(INFINITY), sums);
    return ArrayList{matmul(vectors, matmul(scaled, back))};
  };
  const auto root = [=](const ArrayList& given) {
    const auto [roots, vectors] = roots_of(given[0]);
    return ArrayList{matmul(multiply(vectors, roots, stream), matrix_transpose(vectors, stream), stream)};
  };
  return custom_function(root, {.vjp = derivative, .jvp = derivative})({cov})[0];
}

/// One uniform value for each draw, and a search among the running sums of the weights.
array draw_from_one(const array& logits, const Shape& shape, Key key, Where s) {
  const array x = astype(flatten(logits, 0, -1, s), float32, s);
  const array largest = max(x, {}, false, s);
  const array weights = where(equal(x, largest, s), array(1.0F), exp(subtract(x, largest, s), s), s);
  // In float64 the sums keep the share of the least likely classes.
  const array sums = cumsum(astype(weights, float64, s), 0, false, true, s);
  const array targets = multiply(fraction(bits(shape, key, s), float32, s), max(sums, {}, false, s), s);
  return searchsorted(slice(sums, {0}, {-1}, {}, s), targets, "right", s);
}

}  // namespace

array uniform(const array& low, const array& high, const Shape& shape, Dtype dtype, Key key, Where s) {
  require_floating("uniform", dtype);
  require_fit("uniform", "low", low, shape);
  require_fit("uniform", "high", high, shape);
  return between(low, high, bits(shape, key, s), dtype, s);
}

array randint(const array& low, const array& high, const Shape& shape, Dtype dtype, Key key, Where s) {
  if (is_inexact(dtype)) fail("randint: expected an integer dtype or bool, got {}", dtype);
  require_fit("randint", "low", low, shape);
  require_fit("randint", "high", high, shape);
  const array words = bits(shape, key, s);
  const array from = astype(low, float32, s);
  const array to = astype(high, float32, s);
  const array small = maximum(
      minimum(floor(between(from, to, words, float32, s), s), subtract(to, array(1.0F), s), s), from, s);
  if (is_small_constant(low) && is_small_constant(high)) return astype(small, dtype, s);

  // Wider bounds take 64 bits of fraction. The second word is the first's, encrypted with its place.
  const auto whole = [&](const array& bound) {
    return astype(is_floating(bound.dtype()) ? astype(bound, int64, s) : bound, uint64, s);
  };
  const array first = astype(words, uint64, s);
  const array places = reshape(astype(ops::iota(words.size(), s), uint64, s), shape, s);
  const array second = right_shift(
      ops::apply(Op::Threefry, uint64, {first.node(), places.node()}, to_stream(s)), array(32, uint64), s);
  const array span = where(less(low, high, s), subtract(whole(high), whole(low), s), array(0, uint64), s);
  const array large = add(whole(low), high_product(first, second, span, s), s);
  const array is_small = less_equal(maximum(abs(from, s), abs(to, s), s), array(kExactIntegers), s);
  return where(is_small, astype(small, dtype, s), astype(large, dtype, s), s);
}

array normal(const Shape& shape, Dtype dtype, const std::optional<array>& loc,
             const std::optional<array>& scale, Key key, Where s) {
  if (!is_inexact(dtype)) fail("normal: expected a floating-point or complex dtype, got {}", dtype);
  if (loc) require_fit("normal", "loc", *loc, shape);
  if (scale) require_fit("normal", "scale", *scale, shape);
  Shape drawn = shape;
  if (dtype == complex64) drawn.push_back(2);
  array values = erfinv(signed_fraction(drawn, key, s), s);
  if (dtype == complex64) {
    const std::vector<array> parts = wootz::split(values, 2, -1, s);
    values = reshape(ops::make_complex(parts[0], parts[1], s), shape, s);
  }
  array factor(dtype == complex64 ? 1.0 : std::numbers::sqrt2, dtype);
  if (scale) factor = multiply(factor, astype(*scale, dtype, s), s);
  values = multiply(astype(values, dtype, s), factor, s);
  return loc ? add(values, astype(*loc, dtype, s), s) : values;
}

array truncated_normal(const array& lower, const array& upper, const std::optional<Shape>& given, Dtype dtype,
                       Key key, Where s) {
  require_floating("truncated_normal", dtype);
  const Shape shape = given.value_or(broadcast_shapes(lower.shape(), upper.shape()));
  require_fit("truncated_normal", "lower", lower, shape);
  require_fit("truncated_normal", "upper", upper, shape);
  const double low = known_value(lower).value_or(NAN), high = known_value(upper).value_or(NAN);
  if (low > high) fail("truncated_normal: lower must not be above upper, got {} and {}", low, high);
  const array words = bits(shape, key, s);
  const array root_two(std::numbers::sqrt2, dtype);
  const array from = astype(lower, dtype, s);
  const array to = astype(upper, dtype, s);
  const array drawn =
      between(erf(divide(from, root_two, s), s), erf(divide(to, root_two, s), s), words, dtype, s);
  const array central = multiply(root_two, erfinv(drawn, s), s);
  if (low <= kTail && high >= -kTail) return clip(central, from, to, s);

  const ops::Formula a{astype(from, widened(dtype), s), to_stream(s)}, b = a.with(to).as(widened(dtype));
  // Nothing lies further than this beyond the nearer bound, and these limits keep every step finite.
  constexpr double kWidest = 20, kFurthest = 1e18;
  const ops::Formula near = minimum(maximum(maximum(a, -b), kTail), kFurthest);
  const ops::Formula far = minimum(maximum(maximum(b, -a), near), near + kWidest);
  const ops::Formula size = in_tail(near, far, a.with(fraction(words, widened(dtype), s)));
  return clip(where(a > kTail, size.as(dtype), where(b < -kTail, -size.as(dtype), a.with(central))).values,
              from, to, s);
}

array multivariate_normal(const array& mean, const array& cov, const Shape& shape, Dtype dtype, Key key,
                          Where s) {
  if (dtype != float32) fail("multivariate_normal: expected float32, got {}", dtype);
  if (mean.ndim() < 1 || cov.ndim() < 2 || cov.shape(-1) != mean.shape(-1) ||
      cov.shape(-2) != mean.shape(-1)) {
    fail(
        "multivariate_normal: expected a mean of shape (..., n) and a cov of shape (..., n, n), got {} and "
        "{}",
        to_string(mean.shape()), to_string(cov.shape()));
  }
  Shape drawn = broadcast_shapes(shape, broadcast_shapes({mean.shape().begin(), mean.shape().end() - 1},
                                                         {cov.shape().begin(), cov.shape().end() - 2}));
  drawn.push_back(mean.shape(-1));
  const array rows = expand_dims(normal(drawn, float32, {}, {}, key, s), {-2}, s);
  const array wide = astype(cov, float64, s);
  const array root = square_root(multiply(add(wide, matrix_transpose(wide, s), s), array(0.5F), s), s);
  return add(astype(mean, float32, s), squeeze(matmul(rows, astype(root, float32, s), s), Axes{-2}, s), s);
}

array bernoulli(const array& p, const std::optional<Shape>& shape, Key key, Where s) {
  if (!is_floating(p.dtype())) fail("bernoulli: expected a real floating-point p, got {}", p.dtype());
  if (shape) require_fit("bernoulli", "p", p, *shape);
  const array words = astype(bits(shape.value_or(p.shape()), key, s), float32, s);
  return less(words, multiply(p, array(std::nextafter(kWords, 2 * kWords)), s), s);
}

array gumbel(const Shape& shape, Dtype dtype, Key key, Where s) {
  require_floating("gumbel", dtype);
  return negative(log(negative(log(fraction(bits(shape, key, s), dtype, s), s), s), s), s);
}

array laplace(const Shape& shape, Dtype dtype, double loc, double scale, Key key, Where s) {
  require_floating("laplace", dtype);
  const array drawn = signed_fraction(shape, key, s);
  const array standard = multiply(sign(drawn, s), log1p(negative(abs(drawn, s), s), s), s);
  return add(multiply(astype(standard, dtype, s), array(scale, dtype), s), array(loc, dtype), s);
}

array categorical(const array& logits, int axis, const std::optional<Shape>& given,
                  std::optional<int64_t> samples, Key key, Where s) {
  if (given && samples) fail("categorical: expected a shape or a number of samples, got both");
  axis = ops::normalize_axis("categorical", axis, logits.ndim());
  const int64_t classes = logits.shape(axis);
  if (classes == 0) fail("categorical: axis {} of shape {} has no classes", axis, to_string(logits.shape()));
  const array x = samples ? expand_dims(logits, {-1}, s) : logits;
  Shape others = x.shape();
  others.erase_at(axis);
  Shape shape = given.value_or(others);
  if (samples) shape.back() = *samples;
  if (try_broadcast(others, shape) != shape)
    fail("categorical: the other axes of the logits must broadcast to shape {}, got {}", to_string(shape),
         to_string(others));
  // MLX counts one sample of 1-d logits as no axis at all.
  if (x.size() == classes && !shape.empty() && !(samples == 1 && logits.ndim() == 1))
    return draw_from_one(x, shape, key, s);
  const int at = axis + static_cast<int>(shape.size() - others.size());
  shape.insert_at(at, classes);
  return argmax(add(x, gumbel(shape, float32, key, s), s), at, false, s);
}

array permutation(int64_t count, Key key, Where s) { return argsort(bits({count}, key, s), 0, s); }

array permutation(const array& a, int axis, Key key, Where s) {
  axis = ops::normalize_axis("permutation", axis, a.ndim());
  return take(a, permutation(a.shape(axis), key, s), axis, s);
}

}  // namespace wootz::random
