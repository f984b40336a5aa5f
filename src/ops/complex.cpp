// complex64 as pairs of real ops, so that a back end only moves it, splits it and joins it.
// Formulas run in float64, where no square of a float32 overflows or loses digits.

#include <cmath>
#include <numbers>

#include "ops/common.h"
#include "ops/holomorphic.h"

namespace wootz {
namespace {

/// A complex value whose parts are float64 arrays. Its arithmetic runs on `stream`.
class Pair {
 public:
  Pair(array re, array im, Stream stream) : re(std::move(re)), im(std::move(im)), s(stream) {}
  Pair(const array& z, Stream stream)
      : Pair(astype(real(z, stream), float64, stream), astype(imag(z, stream), float64, stream), stream) {}

  array joined() const { return ops::make_complex(re, im, s); }

  Pair operator+(const Pair& w) const { return {add(re, w.re, s), add(im, w.im, s), s}; }
  Pair operator-(const Pair& w) const { return {subtract(re, w.re, s), subtract(im, w.im, s), s}; }
  Pair operator+(double x) const { return {add(re, number(x), s), im, s}; }
  Pair operator-() const { return {negative(re, s), negative(im, s), s}; }
  Pair operator*(double x) const { return {times(re, number(x)), times(im, number(x)), s}; }
  Pair operator*(const Pair& w) const {
    return {subtract(times(re, w.re), times(im, w.im), s), add(times(re, w.im), times(im, w.re), s), s};
  }
  Pair operator/(const Pair& w) const {
    const array norm = w.norm();
    const Pair scaled = choose(norm, *this * Pair(w.re, negative(w.im, s), s), *this);
    return scaled.over(norm);
  }
  Pair times_i() const { return {negative(im, s), re, s}; }
  Pair over_i() const { return {im, negative(re, s), s}; }
  Pair over(const array& x) const {
    const array inverse = reciprocal(x, s);
    return {times(re, inverse), times(im, inverse), s};
  }
  Pair constant(double x) const { return {number(x), number(0), s}; }

  array magnitude() const {
    return where(logical_or(isinf(re, s), isinf(im, s), s), number(HUGE_VAL), wootz::sqrt(norm(), s), s);
  }
  /// NaN if either part is, even beside an infinite one.
  array raised_magnitude(double by) const { return wootz::sqrt(add(norm(), number(by), s), s); }

  Pair sign() const {
    const array size = magnitude();
    return choose(size, over(size), *this);
  }
  Pair exp() const {
    const array size = wootz::exp(re, s);
    return {times(size, cos(im, s)), unless_real(times(size, sin(im, s))), s};
  }
  Pair expm1() const {
    const array half = sin(times(im, number(0.5)), s);
    return {subtract(times(wootz::expm1(re, s), cos(im, s)), times(number(2), times(half, half)), s),
            exp().im, s};
  }
  Pair log() const { return {wootz::log(magnitude(), s), arctan2(im, re, s), s}; }
  Pair log1p() const {
    const array grown = add(times(re, add(re, number(2), s)), times(im, im), s);
    const Pair plain = (*this + 1).log();
    return {where(less(norm(), number(0.25), s), times(number(0.5), wootz::log1p(grown, s)), plain.re, s),
            plain.im, s};
  }
  Pair sqrt() const {
    const array larger = wootz::sqrt(times(add(magnitude(), abs(re, s), s), number(0.5)), s);
    const array smaller = where(larger, divide(abs(im, s), times(larger, number(2)), s), larger, s);
    const array left = less(re, number(0), s);
    const array height = where(left, larger, smaller, s);
    // The reciprocal tells -0 from 0, and so which side of the cut this is.
    const array below = logical_or(less(im, number(0), s), less(reciprocal(im, s), number(0), s), s);
    return {where(left, smaller, larger, s), where(below, negative(height, s), height, s), s};
  }
  Pair sinh() const {
    return {times(wootz::sinh(re, s), cos(im, s)), unless_real(times(wootz::cosh(re, s), sin(im, s))), s};
  }
  Pair cosh() const {
    return {times(wootz::cosh(re, s), cos(im, s)), unless_real(times(wootz::sinh(re, s), sin(im, s))), s};
  }
  Pair tanh() const {
    // Beyond this the real part is 1 to every digit, and the squares would overflow.
    const Pair near(clip(re, number(-100), number(100), s), im, s);
    return near.sinh() / near.cosh();
  }
  // Kahan's forms, which keep both sides of each branch cut and lose nothing near zero.
  Pair arcsin() const {
    const Pair u = (-*this + 1).sqrt();
    const Pair v = (*this + 1).sqrt();
    return {arctan2(re, (u * v).re, s), wootz::arcsinh(subtract(times(u.re, v.im), times(u.im, v.re), s), s),
            s};
  }
  Pair arccos() const {
    const array angle = arctan2((-*this + 1).sqrt().re, (*this + 1).sqrt().re, s);
    return {times(angle, number(2)), negative(arcsin().im, s), s};
  }
  Pair arccosh() const {
    const Pair u = (*this + -1).sqrt();
    const Pair v = (*this + 1).sqrt();
    return {wootz::arcsinh(add(times(u.re, v.re), times(u.im, v.im), s), s),
            times(arctan2(u.im, v.re, s), number(2)), s};
  }
  Pair arctanh() const { return (log1p() - (-*this).log1p()) * 0.5; }
  Pair power(const Pair& w) const {
    const Pair of_zero = choose(w.norm(), constant(0), constant(1));
    const array zero_base = logical_and(logical_not(norm(), s),
                                        logical_or(less(number(0), w.re, s), logical_not(w.norm(), s), s), s);
    return choose(zero_base, of_zero, (w * log()).exp());
  }
  Pair logaddexp(const Pair& w) const {
    const array first = less(w.re, re, s);
    const Pair high = choose(first, *this, w);
    return high + (choose(first, w, *this) - high).exp().log1p();
  }

 private:
  static array number(double x) { return {x, float64}; }
  array times(const array& x, const array& y) const { return multiply(x, y, s); }
  array norm() const { return add(times(re, re), times(im, im), s); }
  /// Keeps a zero imaginary part zero, where `x` might be infinity times zero.
  array unless_real(const array& x) const { return where(im, x, im, s); }
  Pair choose(const array& condition, const Pair& yes, const Pair& no) const {
    return {where(condition, yes.re, no.re, s), where(condition, yes.im, no.im, s), s};
  }

  array re, im;
  Stream s;
};

/// Ops that act on the two parts apart, or that compare them, need no float64.
std::optional<array> by_parts(Op op, const array& a, const array* b, Stream s) {
  const auto part = [&](Op take, Op each) {
    const array x = ops::apply(take, float32, {a.node()}, s);
    if (b == nullptr) return ops::apply(each, float32, {x.node()}, s);
    const Dtype dtype = info(each).rule == DtypeRule::Compare ? bool_ : float32;
    return ops::apply(each, dtype, {x.node(), ops::apply(take, float32, {b->node()}, s).node()}, s);
  };
  switch (op) {
    case Op::Negative:
    case Op::Rint:
    case Op::Add:
    case Op::Subtract: return ops::make_complex(part(Op::Real, op), part(Op::Imag, op), s);
    case Op::Equal: return logical_and(part(Op::Real, op), part(Op::Imag, op), s);
    case Op::NotEqual: return logical_or(part(Op::Real, op), part(Op::Imag, op), s);
    case Op::Less:
    case Op::LessEqual:
      return where(part(Op::Real, Op::Equal), part(Op::Imag, op), part(Op::Real, Op::Less), s);
    case Op::Maximum:
      return where(logical_or(isnan(a, s), logical_and(less(*b, a, s), equal(*b, *b, s), s), s), a, *b, s);
    case Op::Minimum:
      return where(logical_or(isnan(a, s), logical_and(less(a, *b, s), equal(*b, *b, s), s), s), a, *b, s);
    default: return std::nullopt;
  }
}

/// In float32, as every other library has it. A product is too cheap to bear widening.
array product(const array& a, const array& b, Stream s) {
  const array ar = real(a, s), ai = imag(a, s), br = real(b, s), bi = imag(b, s);
  return ops::make_complex(subtract(multiply(ar, br, s), multiply(ai, bi, s), s),
                           add(multiply(ar, bi, s), multiply(ai, br, s), s), s);
}

Pair formula(Op op, const Pair& z, const Pair& w) {
  switch (op) {
    case Op::Sign: return z.sign();
    case Op::Sqrt: return z.sqrt();
    case Op::Rsqrt: return z.constant(1) / z.sqrt();
    case Op::Exp: return z.exp();
    case Op::Expm1: return z.expm1();
    case Op::Log: return z.log();
    case Op::Log2: return z.log() * std::numbers::log2e;
    case Op::Log10: return z.log() * std::numbers::log10e;
    case Op::Log1p: return z.log1p();
    case Op::Sin: return z.times_i().sinh().over_i();
    case Op::Cos: return z.times_i().cosh();
    case Op::Tan: return z.times_i().tanh().over_i();
    case Op::Arcsin: return z.arcsin();
    case Op::Arccos: return z.arccos();
    case Op::Arctan: return z.times_i().arctanh().over_i();
    case Op::Sinh: return z.sinh();
    case Op::Cosh: return z.cosh();
    case Op::Tanh: return z.tanh();
    case Op::Arcsinh: return z.times_i().arcsin().over_i();
    case Op::Arccosh: return z.arccosh();
    case Op::Arctanh: return z.arctanh();
    case Op::Sigmoid: return z.constant(1) / ((-z).exp() + 1);
    case Op::Divide: return z / w;
    case Op::Power: return z.power(w);
    case Op::LogAddExp: return z.logaddexp(w);
    default: fail("{}: expected real operands, got complex64", info(op).name);
  }
}

}  // namespace

array ops::complex_op(Op op, const array& a, const array* b, Stream stream) {
  if (b != nullptr && !try_broadcast(a.shape(), b->shape())) {
    fail("{}: shapes {} and {} do not broadcast", info(op).name, to_string(a.shape()), to_string(b->shape()));
  }
  if (std::optional<array> result = by_parts(op, a, b, stream)) return *std::move(result);
  if (op == Op::Multiply) return transforms::holomorphic(op, {a, *b}, product(a, *b, stream));
  const Pair z(a, stream);
  // A root is infinitely steep at 0. This much under it gives a gradient there, and changes no float32.
  if (op == Op::Abs) {
    return where(isinf(a, stream), array(HUGE_VALF), astype(z.raised_magnitude(0x1p-1000), float32, stream),
                 stream);
  }
  const array result = formula(op, z, b != nullptr ? Pair(*b, stream) : z).joined();
  return transforms::holomorphic(op, b != nullptr ? ArrayList{a, *b} : ArrayList{a}, result);
}

array ops::make_complex(const array& real, const array& imag, Where s) {
  return apply(Op::Complex, complex64, {astype(real, float32, s).node(), astype(imag, float32, s).node()},
               to_stream(s));
}

array real(const array& a, Where s) {
  return a.dtype() == complex64 ? ops::apply(Op::Real, float32, {a.node()}, to_stream(s)) : a;
}

array imag(const array& a, Where s) {
  return a.dtype() == complex64 ? ops::apply(Op::Imag, float32, {a.node()}, to_stream(s)) : zeros_like(a, s);
}

array conjugate(const array& a, Where s) {
  return a.dtype() == complex64 ? ops::make_complex(real(a, s), negative(imag(a, s), s), s) : a;
}

}  // namespace wootz
