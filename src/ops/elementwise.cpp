// The ops of the table: broadcasting, dtype rules, and the dtypes that no back end needs to see.

#include <cmath>

#include "ops/common.h"

namespace wootz {
namespace {

using ops::apply;

Dtype operand_dtype(Op op, Dtype promoted) {
  const DtypeRule rule = info(op).rule;
  if (rule == DtypeRule::Bits && is_inexact(promoted)) {
    fail("{}: expected bool or integer operands, got {}", info(op).name, promoted);
  }
  return rule == DtypeRule::Float && !is_inexact(promoted) ? float32 : promoted;
}

array unary(Op op, const array& a, Where s) {
  const Stream stream = to_stream(s);
  const Dtype dtype = operand_dtype(op, a.dtype());
  if (dtype == complex64) return ops::complex_op(op, a, nullptr, stream);
  if (!is_floating(dtype)) {
    if (info(op).rule == DtypeRule::Rounds || (op == Op::Abs && !is_signed(dtype))) return a;
    if (op == Op::Sign && !is_signed(dtype)) return astype(astype(a, bool_, stream), dtype, stream);
    if (dtype == bool_ && op == Op::Negative) fail("negative: a bool array has no negation; use logical_not");
    if (dtype == bool_) return logical_not(a, stream);
  }
  return apply(op, dtype, {astype(a, dtype, stream).node()}, stream);
}

/// The commonest exponents, if they are known, need no `pow`.
std::optional<array> simple_power(const array& base, const array& exponent, Stream stream) {
  const auto* constant = exponent.node()->as<primitive::Constant>();
  if (constant == nullptr || exponent.ndim() > 0) return std::nullopt;
  const Scalar value = Scalar::read(&constant->bits, exponent.dtype());
  if (value.as<complex64_t>().imag() != 0) return std::nullopt;
  const auto power = value.as<double>();
  if (power == 1) return base;
  if (power == 2) return multiply(base, base, stream);
  if (power == -1 && is_floating(base.dtype())) return reciprocal(base, stream);
  if (std::abs(power) == 0.5 && is_floating(base.dtype())) {
    // Unlike a root, a power takes -0 for 0 and -inf for inf.
    const array wide = astype(base, widened(base.dtype()), stream);
    const array size = where(isneginf(wide, stream), array(HUGE_VAL, wide.dtype()),
                             add(wide, array(0, wide.dtype()), stream), stream);
    return astype(power > 0 ? sqrt(size, stream) : rsqrt(size, stream), base.dtype(), stream);
  }
  const bool is_small = power == 3 || (is_floating(base.dtype()) && (power == 4 || power == -2));
  if (!is_small || base.dtype() == bool_) return std::nullopt;
  const array wide = astype(base, widened(base.dtype()), stream);
  const array squared = square(power < 0 ? reciprocal(wide, stream) : wide, stream);
  return astype(power < 0 ? squared : multiply(squared, power == 3 ? wide : squared, stream), base.dtype(),
                stream);
}

array binary(Op op, const array& a, const array& b, Stream stream);

/// uint64 and a signed integer promote to float32, in which unequal ones could be equal.
array compare_across_signs(Op op, const array& a, const array& b, Stream stream) {
  const bool left_signed = is_signed(a.dtype());
  const array& with_sign = left_signed ? a : b;
  const array as_unsigned = binary(op, astype(a, uint64, stream), astype(b, uint64, stream), stream);
  return where(less(with_sign, array(0, with_sign.dtype()), stream),
               array(op == Op::NotEqual || (op != Op::Equal && left_signed)), as_unsigned, stream);
}

array binary(Op op, const array& a, const array& b, Stream stream) {
  const bool compares = info(op).rule == DtypeRule::Compare;
  const Dtype dtype = operand_dtype(op, promote_types(a.dtype(), b.dtype()));
  if (a.dtype() != dtype || b.dtype() != dtype) {
    if (compares && is_integer(a.dtype()) && is_integer(b.dtype()) && !is_integer(dtype))
      return compare_across_signs(op, a, b, stream);
    return binary(op, astype(a, dtype, stream), astype(b, dtype, stream), stream);
  }
  if (op == Op::Power) {
    if (std::optional<array> simple = simple_power(a, b, stream)) return *std::move(simple);
  }
  if (dtype == complex64) return ops::complex_op(op, a, &b, stream);
  if (dtype == bool_ && !compares && op != Op::BitwiseAnd && op != Op::BitwiseOr && op != Op::BitwiseXor) {
    if (op == Op::Add || op == Op::Maximum) return binary(Op::BitwiseOr, a, b, stream);
    if (op == Op::Multiply || op == Op::Minimum) return binary(Op::BitwiseAnd, a, b, stream);
    return astype(binary(op, astype(a, int32, stream), astype(b, int32, stream), stream), bool_, stream);
  }
  return apply(op, compares ? bool_ : dtype, {a.node(), b.node()}, stream);
}

}  // namespace

array ops::apply(Op op, Dtype dtype, std::initializer_list<Node*> operands, Stream stream) {
  Shape shape = (*operands.begin())->shape;
  for (const Node* operand : operands) {
    if (operand->shape.empty() || operand->shape == shape) continue;
    std::optional<Shape> common = try_broadcast(shape, operand->shape);
    if (!common)
      fail("{}: shapes {} and {} do not broadcast", info(op).name, to_string(shape),
           to_string(operand->shape));
    shape = *std::move(common);
    checked_element_count(info(op).name, shape);
  }
  return make_array(primitive::Elementwise{op}, dtype, std::move(shape), stream, operands);
}

#define WOOTZ_DEFINE_1(Name, name) \
  array name(const array& a, Where s) { return unary(Op::Name, a, s); }
#define WOOTZ_DEFINE_2(Name, name) \
  array name(const array& a, const array& b, Where s) { return binary(Op::Name, a, b, to_stream(s)); }
#define WOOTZ_OP(Name, name, arity, rule, cost, summary) WOOTZ_DEFINE_##arity(Name, name)
#include "wootz/elementwise.def"

array astype(const array& a, Dtype dtype, Where s) {
  if (a.dtype() == dtype) return a;
  const Stream stream = to_stream(s);
  if (const auto* constant = a.node()->as<primitive::Constant>()) {
    return make_constant(Scalar::read(&constant->bits, a.dtype()), dtype, a.shape(), stream);
  }
  if (dtype == complex64) return ops::make_complex(a, array(0.0F), stream);
  if (a.dtype() != complex64) return apply(Op::Cast, dtype, {a.node()}, stream);
  return dtype == bool_ ? logical_or(real(a, s), imag(a, s), s) : astype(real(a, s), dtype, s);
}

array where(const array& condition, const array& x, const array& y, Where s) {
  const Dtype dtype = promote_types(x.dtype(), y.dtype());
  return apply(Op::Where, dtype,
               {astype(condition, bool_, s).node(), astype(x, dtype, s).node(), astype(y, dtype, s).node()},
               to_stream(s));
}

array weak_scalar(Scalar value, Dtype other) {
  const Dtype own = value.default_dtype();
  Dtype dtype = other;
  if (own == complex64 || (own == float32 && !is_inexact(other)) || other == bool_) dtype = own;
  value.require_fit(dtype);
  return {value, dtype};
}

}  // namespace wootz
