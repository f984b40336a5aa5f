// The value of every elementwise op, in every dtype that takes it.

#include <cmath>
#include <map>

#include "support.h"

using namespace wootz;
using namespace wootz::testing;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Op {
  std::string name;
  std::string_view rule;
  array (*function)(const array&, const array&);
};

#define WOOTZ_GIVEN_1 a
#define WOOTZ_GIVEN_2 a, b
#define WOOTZ_OP(Name, name, arity, rule, cost, summary) \
  {#name, #rule,                                         \
   [](const array& a, [[maybe_unused]] const array& b) { return wootz::name(WOOTZ_GIVEN_##arity); }},
const Op kOps[] = {
#include "wootz/elementwise.def"
};

double inverse_erf(double a) {
  if (!(std::abs(a) < 1)) return std::abs(a) == 1 ? a * kInfinity : kNan;
  double x = 0;
  for (int step = 0; step < 50; ++step) x -= (std::erf(x) - a) * std::exp(x * x) / M_2_SQRTPI;
  return x;
}

double floored_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double floored_quotient(double a, double b) {
  const double rest = std::fmod(a, b);
  return b == 0 ? a / b : std::rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
}

#define FORMULA(name, Number, ...) \
  {#name, [](Number a, [[maybe_unused]] Number b) -> Number { return __VA_ARGS__; }}
#define ANY_NUMBER(Number)                                                                                  \
  FORMULA(abs, Number, a < 0 ? -a : a), FORMULA(negative, Number, -a),                                      \
      FORMULA(sign, Number, a < 0 ? -1 : (a > 0 ? 1 : a)), FORMULA(add, Number, a + b),                     \
      FORMULA(subtract, Number, a - b), FORMULA(equal, Number, a == b), FORMULA(not_equal, Number, a != b), \
      FORMULA(less, Number, a < b), FORMULA(less_equal, Number, a <= b)
#define REAL(name, ...) FORMULA(name, double, __VA_ARGS__)
#define STANDARD(name) REAL(name, std::name(a))

// clang-format off
const std::map<std::string, double (*)(double, double)> kReal = {
    ANY_NUMBER(double), STANDARD(ceil), STANDARD(floor), STANDARD(trunc), STANDARD(rint), STANDARD(sqrt),
    STANDARD(exp), STANDARD(expm1), STANDARD(log), STANDARD(log2), STANDARD(log10), STANDARD(log1p),
    STANDARD(sin), STANDARD(cos), STANDARD(tan), STANDARD(sinh), STANDARD(cosh), STANDARD(tanh), STANDARD(erf),
    REAL(arcsin, std::asin(a)), REAL(arccos, std::acos(a)), REAL(arctan, std::atan(a)),
    REAL(arcsinh, std::asinh(a)), REAL(arccosh, std::acosh(a)), REAL(arctanh, std::atanh(a)),
    REAL(rsqrt, 1 / std::sqrt(a)), REAL(erfinv, inverse_erf(a)), REAL(sigmoid, 1 / (1 + std::exp(-a))),
    REAL(multiply, a * b), REAL(divide, a / b), REAL(power, std::pow(a, b)), REAL(arctan2, std::atan2(a, b)),
    REAL(floor_divide, floored_quotient(a, b)), REAL(remainder, floored_remainder(a, b)),
    REAL(maximum, std::isnan(a) || a > b ? a : b), REAL(minimum, std::isnan(a) || a < b ? a : b),
    REAL(logaddexp, a == b ? a + M_LN2 : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b))))};
// clang-format on

/// Holds every value of every integer dtype. Results are right in their low 64 bits.
using Wide = __int128_t;

Wide floored_remainder(Wide a, Wide b) { return b == 0 ? 0 : (a % b + b) % b; }

Wide wrapped_power(Wide a, Wide b) {
  if (b < 0) return a == 1 || a == -1 ? (b % 2 == 0 ? 1 : a) : 0;
  const auto half = static_cast<uint64_t>(b == 0 ? 1 : wrapped_power(a, b / 2));
  return half * half * static_cast<uint64_t>(b % 2 == 0 ? 1 : a);
}

#define WHOLE(name, ...) FORMULA(name, Wide, __VA_ARGS__)
// clang-format off
const std::map<std::string, Wide (*)(Wide, Wide)> kWhole = {
    ANY_NUMBER(Wide), WHOLE(ceil, a), WHOLE(floor, a), WHOLE(trunc, a), WHOLE(rint, a),
    WHOLE(multiply, static_cast<uint64_t>(a) * static_cast<uint64_t>(b)), WHOLE(power, wrapped_power(a, b)),
    WHOLE(floor_divide, b == 0 ? 0 : (a - floored_remainder(a, b)) / b), WHOLE(remainder, floored_remainder(a, b)),
    WHOLE(maximum, std::max(a, b)), WHOLE(minimum, std::min(a, b)), WHOLE(bitwise_invert, ~a),
    WHOLE(bitwise_and, a & b), WHOLE(bitwise_or, a | b), WHOLE(bitwise_xor, a ^ b),
    WHOLE(left_shift, b < 0 || b > 63 ? 0 : a << b), WHOLE(right_shift, a >> (b < 0 || b > 64 ? 64 : b))};
// clang-format on

Wide wrapped(Wide value, Dtype dtype) {
  const Wide modulus = Wide{1} << 8 * size_of(dtype), low = value & (modulus - 1);
  return is_signed(dtype) && low >= modulus / 2 ? low - modulus : low;
}

}  // namespace

TEST_CASE("each op of floats, on every pair of ordinary and special values") {
  const std::vector<double> points{0,    -0.0, 1,   -1,   0.5, -0.75, 0x1p-12, 0.9375,    1.5,       -2.5,
                                   3.25, 7,    -11, 40.5, -80, 200,   kNan,    kInfinity, -kInfinity};
  const Shape shape{std::ssize(points), std::ssize(points)};
  const Values a(shape, [&](const Shape& i) { return points[i[1]]; });
  const Values b(shape, [&](const Shape& i) { return points[i[0]]; });
  for (const Op& op : kOps) {
    if (op.rule == "Bits") continue;
    CAPTURE(op.name);
    const Values expected(shape,
                          [&, formula = kReal.at(op.name)](const Shape& i) { return formula(a[i], b[i]); });
    for (const Dtype dtype : kFloats) {
      const array x = put(a, dtype), y = put(b, dtype);
      // A logaddexp near zero is a difference of larger numbers.
      CHECK_VALUES(op.function(x, y), expected, is_half(dtype) ? 1.0 : 4.0, op.name != "logaddexp");
    }
  }
}

TEST_CASE("each op of integers, on every pair of small and extreme values") {
  for (const Dtype dtype : kDtypes) {
    if (!is_integer(dtype)) continue;
    CAPTURE(dtype);
    const Wide bits = 8 * size_of(dtype), top = Wide{1} << (bits - 1);
    const Wide points[] = {0, 1, -1, 2, -2, 5, -7, bits - 1, bits, 100, top, top - 1, top / 3};
    std::vector<int64_t> left, right;
    for (const Wide first : points) {
      for (const Wide second : points) left.push_back(first), right.push_back(second);
    }
    const array x(left, {std::ssize(left)}, dtype), y(right, {std::ssize(right)}, dtype);
    for (const Op& op : kOps) {
      if (op.rule == "Float") continue;
      CAPTURE(op.name);
      std::vector<int64_t> expected(left.size());
      for (size_t i = 0; i < left.size(); ++i)
        expected[i] = wrapped(kWhole.at(op.name)(wrapped(left[i], dtype), wrapped(right[i], dtype)), dtype);
      for (Targets targets; targets.next();) CHECK(op.function(x, y).to_vector<int64_t>() == expected);
    }
  }
}

TEST_CASE("complex numbers multiply, divide and have functions") {
  const Values a = fractions({67}), b = whole_numbers({67}, 1, 3);
  const array z = put(a) + put(b) * complex64_t(0, 1);
  const Values expected({67, 2}, [&](const Shape& i) {
    const std::complex w(a.data[i[0]], b.data[i[0]]), result = std::exp(w) * std::conj(w) / std::sqrt(w);
    return i[1] == 0 ? result.real() : result.imag();
  });
  CHECK_VALUES(reshape(view(exp(z) * conjugate(z) / sqrt(z), float32), {67, 2}), expected, 8);
}

TEST_CASE("every dtype converts to every other") {
  for (const Dtype from : kDtypes) {
    const Values values = whole_numbers({133}, 0, from == bool_ ? 1 : 100);
    const array x = put(values, from);
    CAPTURE(from);
    for (const Dtype to : kDtypes) CHECK_VALUES(astype(x, to), values);
  }
}

TEST_CASE("floats become integers by truncation, and saturate") {
  Values values({9});
  values.data = {-1.75, 2.75, kNan, kInfinity, -kInfinity, 0x1p31, -0x1p40, 0x1p63, 0x1p70};
  for (Targets targets; targets.next();) {
    for (const Dtype from : {float32, float64}) {
      const array x = put(values, from);
      CHECK(astype(x, int32).to_vector<int32_t>() ==
            std::vector{-1, 2, 0, INT32_MAX, INT32_MIN, INT32_MAX, INT32_MIN, INT32_MAX, INT32_MAX});
      CHECK(astype(x, uint64).to_vector<uint64_t>() ==
            std::vector<uint64_t>{0, 2, 0, UINT64_MAX, 0, 1UL << 31, 0, 1UL << 63, UINT64_MAX});
    }
  }
}

TEST_CASE("halves widen exactly, and round to the nearest even") {
  for (const Dtype half : {float16, bfloat16}) {
    // An odd step meets every exponent, and both neighbours of a tie.
    const Values bits({(1 << 16) / 7}, [](const Shape& i) { return 7.0 * i[0]; });
    const auto value_of = [half](double pattern) {
      const auto word = static_cast<uint16_t>(pattern);
      return Scalar::read(&word, half).as<double>();
    };
    const array patterns = put(bits, uint16);
    CHECK_VALUES(astype(view(patterns, half), float32), mapped(bits, value_of));
    for (const double share : {0.25, 0.5, 0.5 + 0x1p-40}) {
      const Values between =
          mapped(bits, [&](double at) { return std::lerp(value_of(at), value_of(at + 1), share); });
      for (const Dtype from : {float32, float64}) {
        const array x = put(between, from);
        CHECK_VALUES(astype(x, half), values_of(x));
      }
    }
  }
}

TEST_CASE("random bits are Threefry's") {
  // The answer for a zero key and counter that is published with the generator.
  for (Targets targets; targets.next();)
    CHECK(random::bits({1}, random::key(0)).item<uint32_t>() == 0x6B200159);
  const auto draws = [] { return random::normal({5001}, float32, {}, {}, random::key(1)); };
  CHECK_VALUES(draws(), values_of(draws()), 4);
  CHECK(wootz::std(draws()).item<double>() == doctest::Approx(1).epsilon(0.02));
}
