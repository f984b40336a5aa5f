// The derivative of each elementwise op. One formula serves both directions.

#include <numbers>

#include "ops/holomorphic.h"
#include "runtime/trace.h"
#include "transforms/rules.h"

namespace wootz::transforms {
namespace {

using std::numbers::inv_sqrtpi;

/// An op's operands `a` and `b` (which is `a` for a unary op) and its result `y`, and a change `t`.
struct Point {
  array zero() const { return {0, t.dtype()}; }

  array a, b, y, t;
  /// The operand with respect to which the derivative is taken.
  size_t operand;
};

/// `t` times the partial derivative; nothing where that is zero everywhere.
using Derivative = std::optional<array> (*)(const Point&);

std::optional<array> flat(const Point& /*p*/) { return std::nullopt; }

std::optional<array> of_power(const Point& p) {
  const array one(1, p.a.dtype());
  // The guards are inside the formulas, so that no infinity meets a zero.
  if (p.operand == 0)
    return p.t * (p.b * power(p.a, where(p.b == 0 && (p.a == 0 || isinf(one / p.a)), one, p.b - 1)));
  return p.t * (p.y * log(where(p.a == 0, one, p.a)));
}

/// At a tie the second operand takes it all. `y` stands in for `a`, which then need not be kept.
std::optional<array> of_extreme(const Point& p, const array& first_wins) {
  return p.operand == 0 ? where(first_wins, p.t, p.zero()) : where(first_wins, p.zero(), p.t);
}

std::optional<array> of_logaddexp(const Point& p) {
  const array lead = p.operand == 0 ? p.a - p.b : p.b - p.a;
  return p.t * sigmoid(where(isinf(p.a) && p.a == p.b, p.zero(), lead));
}

std::optional<array> of_arctan2(const Point& p) {
  // Scaled, so that the squares neither overflow nor vanish.
  const array larger = maximum(abs(p.a), abs(p.b));
  const array scale = stop_gradient(where(isinf(larger), array(1, larger.dtype()), larger));
  const array a = p.a / scale, b = p.b / scale;
  return p.t * ((p.operand == 0 ? b : -a) / (a * a + b * b) / scale);
}

std::optional<array> of_where(const Point& p) {
  return p.operand == 1 ? where(p.a, p.t, p.zero()) : where(p.a, p.zero(), p.t);
}

/// Between a complex number and one of its parts.
array across_part(const array& t, bool imaginary) {
  if (t.dtype() == complex64) return imaginary ? imag(t) : real(t);
  return imaginary ? ops::make_complex(array(0.0F), t, {}) : astype(t, complex64);
}

#define WOOTZ_FORMULA(op, formula) \
  table[static_cast<size_t>(Op::op)] = [](const Point& p) -> std::optional<array> { return formula; }

constexpr auto kDerivatives = [] {
  std::array<Derivative, std::size(kOps)> table{};
  for (const Op op :
       {Op::Sign, Op::Ceil, Op::Floor, Op::Trunc, Op::Rint, Op::FloorDivide, Op::Threefry, Op::Bitcast})
    table[static_cast<size_t>(op)] = flat;
  for (size_t op = 0; op < table.size(); ++op) {
    if (kOps[op].rule == DtypeRule::Compare || kOps[op].rule == DtypeRule::Bits) table[op] = flat;
  }
  WOOTZ_FORMULA(Abs, p.t * sign(p.a));
  WOOTZ_FORMULA(Negative, -p.t);
  WOOTZ_FORMULA(Sqrt, p.t / (p.y * 2));
  WOOTZ_FORMULA(Rsqrt, p.t * -0.5 * p.y * (p.y * p.y));
  WOOTZ_FORMULA(Exp, p.t * p.y);
  WOOTZ_FORMULA(Expm1, p.t * exp(p.a));
  WOOTZ_FORMULA(Log, p.t / p.a);
  WOOTZ_FORMULA(Log2, p.t / p.a * std::numbers::log2e);
  WOOTZ_FORMULA(Log10, p.t / p.a * std::numbers::log10e);
  WOOTZ_FORMULA(Log1p, p.t / (p.a + 1));
  WOOTZ_FORMULA(Sin, p.t * cos(p.a));
  WOOTZ_FORMULA(Cos, -p.t * sin(p.a));
  WOOTZ_FORMULA(Tan, p.t * (p.y * p.y + 1));
  WOOTZ_FORMULA(Arcsin, p.t * rsqrt((1 - p.a) * (1 + p.a)));
  WOOTZ_FORMULA(Arccos, -p.t * rsqrt((1 - p.a) * (1 + p.a)));
  WOOTZ_FORMULA(Arctan, p.t / (p.a * p.a + 1));
  WOOTZ_FORMULA(Sinh, p.t * cosh(p.a));
  WOOTZ_FORMULA(Cosh, p.t * sinh(p.a));
  WOOTZ_FORMULA(Tanh, p.t * (1 - p.y * p.y));
  WOOTZ_FORMULA(Arcsinh, p.t / cosh(p.y));
  WOOTZ_FORMULA(Arccosh, p.t * rsqrt(p.a - 1) * rsqrt(p.a + 1));
  WOOTZ_FORMULA(Arctanh, p.t / ((1 - p.a) * (1 + p.a)));
  WOOTZ_FORMULA(Erf, p.t * (exp(-(p.a * p.a)) * (2 * inv_sqrtpi)));
  WOOTZ_FORMULA(Erfinv, p.t * (exp(p.y * p.y) * (0.5 / inv_sqrtpi)));
  WOOTZ_FORMULA(Sigmoid, p.t * (p.y * (1 - p.y)));
  WOOTZ_FORMULA(Add, p.t);
  WOOTZ_FORMULA(Subtract, p.operand == 0 ? p.t : -p.t);
  WOOTZ_FORMULA(Multiply, p.t * (p.operand == 0 ? p.b : p.a));
  WOOTZ_FORMULA(Divide, p.operand == 0 ? p.t / p.b : -(p.t / p.b) * p.y);
  WOOTZ_FORMULA(Remainder, p.operand == 0 ? p.t : -p.t * floor_divide(p.a, p.b));
  WOOTZ_FORMULA(Power, of_power(p));
  WOOTZ_FORMULA(Maximum, of_extreme(p, p.y > p.b));
  WOOTZ_FORMULA(Minimum, of_extreme(p, p.y < p.b));
  WOOTZ_FORMULA(LogAddExp, of_logaddexp(p));
  WOOTZ_FORMULA(Arctan2, of_arctan2(p));
  WOOTZ_FORMULA(Cast, p.t);
  WOOTZ_FORMULA(Where, of_where(p));
  WOOTZ_FORMULA(Real, across_part(p.t, false));
  WOOTZ_FORMULA(Imag, across_part(p.t, true));
  WOOTZ_FORMULA(Complex, across_part(p.t, p.operand == 1));
  return table;
}();

std::optional<array> derivative(Op op, const ArrayList& inputs, const array& y, const array& t,
                                size_t operand) {
  // Formulas of several steps round a half type once, as the op itself does.
  constexpr int kLeastCostOfFormula = 5;
  const bool widen = is_half(y.dtype()) && info(op).cost >= kLeastCostOfFormula;
  const auto wide = [&](const array& x) { return widen ? astype(x, float32) : x; };
  const array a = wide(inputs[0]);
  return kDerivatives[static_cast<size_t>(op)](
      {a, inputs.size() > 1 ? wide(inputs[1]) : a, wide(y), wide(t), operand});
}

void pull(const Backward& at) {
  const Op op = at.primitive<primitive::Elementwise>().op;
  const bool square = op == Op::Multiply && at.wants(0) && at.targets[0] == at.targets[1];
  for (size_t i = 0; i < (square ? 1 : at.inputs.size()); ++i) {
    if (!at.wants(i)) continue;
    // Doubling the cotangent, not the product, does less work where that is a broadcast.
    const array t = square ? at.cotangent() * 2 : at.cotangent();
    if (const auto term = derivative(op, at.inputs, at.outputs[0], t, i)) at.give(i, *term);
  }
}

MaybeArrays push(const Forward& at) {
  const Op op = at.primitive<primitive::Elementwise>().op;
  std::optional<array> sum;
  for (size_t i = 0; i < at.inputs.size(); ++i) {
    if (!at.tangents[i]) continue;
    if (const auto term = derivative(op, at.inputs, at.outputs[0], *at.tangents[i], i))
      accumulate(sum, *term);
  }
  return {sum};
}

ArrayList batch(const Batch& at) {
  ArrayList inputs = at.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (at.batched[i]) inputs[i] = at.aligned(inputs[i]);
  }
  return {make(at.node.primitive, at.node.dtype, at.with_axis(at.node.shape), inputs)};
}

}  // namespace

const Rules kElementwiseRules{pull, push, batch};

bool has_derivative(Op op) { return kDerivatives[static_cast<size_t>(op)] != nullptr; }

array holomorphic(Op op, const ArrayList& operands, const array& result) {
  if (!runtime::Trace::active() || op == Op::Sign) return result;
  const auto slope = [op](const ArrayList& inputs, size_t operand) {
    const array y = ops::complex_op(op, inputs[0], inputs.size() > 1 ? &inputs[1] : nullptr, to_stream({}));
    return *derivative(op, inputs, y, array(1, complex64), operand);
  };
  const auto backward = [slope](const ArrayList& primals, const ArrayList& cotangents, const ArrayList&) {
    ArrayList results;
    for (size_t i = 0; i < primals.size(); ++i) {
      Cotangent sum(primals[i]);
      sum.add(cotangents[0] * conjugate(slope(primals, i)));
      results.push_back(sum.take().value_or(primals[i]));
    }
    return results;
  };
  const auto forward = [slope](const ArrayList& primals, const ArrayList& tangents) {
    std::optional<array> sum;
    for (size_t i = 0; i < primals.size(); ++i) accumulate(sum, tangents[i] * slope(primals, i));
    return ArrayList{*sum};
  };
  return with_rules(operands, {result}, {backward, forward, {}})[0];
}

}  // namespace wootz::transforms
