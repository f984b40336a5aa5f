// Reductions widen their input to 32 bits or more, so back ends need reducers for six dtypes only.

#include <limits>

#include "ops/reduce.h"
#include "wootz/transforms.h"

namespace wootz {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The axes of one reduction, checked.
class Reduction {
 public:
  Reduction(std::string_view op, const array& a, const std::optional<Axes>& axes, bool keepdims, Where s)
      : op_(op), input_(a.shape()), axes_(ops::axis_bits(op, axes, a.ndim())), s_(to_stream(s)) {
    for (size_t axis = 0; axis < input_.size(); ++axis) {
      const bool reduced = ops::has_axis(axes_, axis);
      length_ *= reduced ? input_[axis] : 1;
      kept_.push_back(reduced ? 1 : input_[axis]);
      if (!reduced || keepdims) result_.push_back(kept_.back());
    }
  }

  /// The same axes, kept in the result.
  Reduction keeping() const {
    Reduction same = *this;
    same.result_ = kept_;
    return same;
  }

  array sum(const array& a) const {
    if (a.dtype() == complex64) return ops::make_complex(sum(real(a, s_)), sum(imag(a, s_)), s_);
    return length_ == 0 ? zeros(result_, widened(a.dtype()), s_) : node(Reducer::Sum, a);
  }

  array prod(const array& a) const {
    if (length_ == 0) return ones(result_, widened(a.dtype()), s_);
    return a.dtype() == complex64 ? reshape(ops::product_by_parts(a, axes_, s_), result_, s_)
                                  : node(Reducer::Prod, a);
  }

  /// The sum over `length - less`, in the dtype of `a` widened to a float.
  array average(const array& a, int less = 0) const {
    // Integers are summed as float64, which cannot wrap.
    const array total =
        sum(is_inexact(a.dtype()) ? a : astype(a, size_of(a.dtype()) < 4 ? float32 : float64, s_));
    return divide(total, array(std::max<int64_t>(length_ - less, 0), total.dtype()), s_);
  }

  array variance(const array& a, int ddof) const {
    if (varies_in_one_pass(a)) {
      // Measured from any one element, the squares exceed the variance `length_` times at most, which
      // float64 has the digits for.
      const array first = stop_gradient(slice(a, Shape(kept_.size(), 0), kept_, {}, s_), s_);
      const array offset = subtract(astype(a, float64, s_), astype(first, float64, s_), s_);
      const array total = sum(offset);
      const array excess = multiply(total, divide(total, array(length_, float64), s_), s_);
      return divide(subtract(sum(square(offset, s_)), excess, s_),
                    array(std::max<int64_t>(length_ - ddof, 0), float64), s_);
    }
    const array centre = keeping().average(a);
    const array deviation = subtract(a, centre, s_);
    if (a.dtype() != complex64) return average(square(deviation, s_), ddof);
    return average(add(square(real(deviation, s_), s_), square(imag(deviation, s_), s_), s_), ddof);
  }

  /// Min or Max, or their positions.
  array extreme(Reducer reducer, const array& a) const {
    if (length_ == 0) fail("{}: an empty axis has no extreme, and the shape is {}", op_, to_string(input_));
    if (a.dtype() == complex64) return complex_extreme(reducer, a);
    if (!finds_position(reducer)) return astype(node(reducer, a), a.dtype(), s_);
    const Dtype dtype = length_ > UINT32_MAX ? uint64 : uint32;
    return length_ == 1 ? zeros(result_, dtype, s_) : node(reducer, a, dtype);
  }

  array truth(Reducer reducer, const array& a) const {
    return length_ == 0 ? full(result_, reducer == Reducer::Min, bool_, s_)
                        : extreme(reducer, astype(a, bool_, s_));
  }

 private:
  /// On a GPU a longer row fits no registers, so a second pass would read it from memory again.
  bool varies_in_one_pass(const array& a) const {
    constexpr int64_t kLongRow = 1 << 22, kMostForFloat64 = int64_t{1} << 30;
    return s_.device.type == DeviceType::gpu && a.dtype() == float32 && length_ >= kLongRow &&
           length_ <= kMostForFloat64;
  }

  array node(Reducer reducer, const array& a, std::optional<Dtype> dtype = {}) const {
    const array wide = astype(a, widened(a.dtype()), s_);
    if (length_ == 1) return reshape(wide, result_, s_);
    return make_array(primitive::Reduce{reducer, axes_}, dtype.value_or(wide.dtype()), result_, s_,
                      {wide.node()});
  }

  /// Complex numbers are ordered by real part, then by imaginary part.
  array complex_extreme(Reducer reducer, const array& a) const {
    const bool smallest = reducer == Reducer::Min || reducer == Reducer::ArgMin;
    const array invalid = isnan(a, s_);
    const array nan(std::numeric_limits<float>::quiet_NaN());
    const array re = where(invalid, nan, real(a, s_), s_);
    const array best = keeping().extreme(smallest ? Reducer::Min : Reducer::Max, re);
    const array rivals =
        where(equal(re, best, s_), imag(a, s_), array(smallest ? kInfinity : -kInfinity), s_);
    const array second = extreme(reducer, where(invalid, nan, rivals, s_));
    return finds_position(reducer) ? second : ops::make_complex(reshape(best, result_, s_), second, s_);
  }

  std::string_view op_;
  Shape input_, kept_, result_;
  uint64_t axes_;
  int64_t length_ = 1;
  Stream s_;
};

/// Half types get their own dtype back; small integers stay widened.
array narrowed(const array& result, const array& a, Where s) {
  return is_half(a.dtype()) ? astype(result, a.dtype(), s) : result;
}

/// The dtype of a mean; with `real`, of a spread.
Dtype statistic_dtype(const array& a, bool real) {
  return is_floating(a.dtype()) || (a.dtype() == complex64 && !real) ? a.dtype() : float32;
}

std::optional<Axes> as_axes(std::optional<int> axis) {
  return axis ? std::optional(Axes{*axis}) : std::nullopt;
}

}  // namespace

array ops::product_by_parts(array a, uint64_t axes, Where s) {
  // More parts save passes over memory, but take longer to record.
  constexpr int64_t kMostParts = 8, kLarge = 1 << 18;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    while (has_axis(axes, axis) && a.shape(axis) > 1) {
      const int64_t count = std::min(a.size() < kLarge ? 2 : kMostParts, a.shape(axis));
      Shape ends;
      for (int64_t i = 1; i <= count; ++i) ends.push_back(a.shape(axis) / count * i);
      const std::vector<array> parts = split(a, ends, axis, s);
      array product = parts[0];
      for (int64_t i = 1; i < count; ++i) product = multiply(product, parts[i], s);
      a = concatenate({product, parts.back()}, axis, s);
    }
  }
  return a;
}

array sum(const array& a, const std::optional<Axes>& axes, bool keepdims, Where s) {
  return narrowed(Reduction("sum", a, axes, keepdims, s).sum(a), a, s);
}

array prod(const array& a, const std::optional<Axes>& axes, bool keepdims, Where s) {
  return narrowed(Reduction("prod", a, axes, keepdims, s).prod(a), a, s);
}

array min(const array& a, const std::optional<Axes>& axes, bool keepdims, Where s) {
  return Reduction("min", a, axes, keepdims, s).extreme(Reducer::Min, a);
}

array max(const array& a, const std::optional<Axes>& axes, bool keepdims, Where s) {
  return Reduction("max", a, axes, keepdims, s).extreme(Reducer::Max, a);
}

array any(const array& a, const std::optional<Axes>& axes, bool keepdims, Where s) {
  return Reduction("any", a, axes, keepdims, s).truth(Reducer::Max, a);
}

array all(const array& a, const std::optional<Axes>& axes, bool keepdims, Where s) {
  return Reduction("all", a, axes, keepdims, s).truth(Reducer::Min, a);
}

array mean(const array& a, const std::optional<Axes>& axes, bool keepdims, Where s) {
  return astype(Reduction("mean", a, axes, keepdims, s).average(a), statistic_dtype(a, false), s);
}

array var(const array& a, const std::optional<Axes>& axes, bool keepdims, int ddof, Where s) {
  return astype(Reduction("var", a, axes, keepdims, s).variance(a, ddof), statistic_dtype(a, true), s);
}

array std(const array& a, const std::optional<Axes>& axes, bool keepdims, int ddof, Where s) {
  return astype(sqrt(Reduction("std", a, axes, keepdims, s).variance(a, ddof), s), statistic_dtype(a, true),
                s);
}

array argmin(const array& a, std::optional<int> axis, bool keepdims, Where s) {
  return Reduction("argmin", a, as_axes(axis), keepdims, s).extreme(Reducer::ArgMin, a);
}

array argmax(const array& a, std::optional<int> axis, bool keepdims, Where s) {
  return Reduction("argmax", a, as_axes(axis), keepdims, s).extreme(Reducer::ArgMax, a);
}

array array_equal(const array& a, const array& b, bool equal_nan, Where s) {
  if (a.shape() != b.shape()) return array(false);
  const array same = equal(a, b, s);
  return all(equal_nan ? logical_or(same, logical_and(isnan(a, s), isnan(b, s), s), s) : same, {}, false, s);
}

array allclose(const array& a, const array& b, double rtol, double atol, bool equal_nan, Where s) {
  return all(isclose(a, b, rtol, atol, equal_nan, s), {}, false, s);
}

}  // namespace wootz
