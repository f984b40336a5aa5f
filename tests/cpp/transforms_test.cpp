// The transforms' C++ API, and one use of each rule. The Python tests cover the rules' options.

#include "support.h"
#include "transforms/rules.h"

using namespace wootz;
using namespace wootz::testing;

TEST_CASE("every primitive, elementwise op and kernel family has its rules") {
  for (const std::string& name : transforms::primitives_without_rules()) FAIL_CHECK(name, " has no rules");
}

TEST_CASE("the transforms compose") {
  const auto cube = [](const array& x) { return x * x * x; };
  CHECK(grad(grad(cube))(array(2.0)).item<float>() == 12);

  int calls = 0;
  const ArrayFunction loss = [&](const ArrayList& x) {
    ++calls;
    return ArrayList{sum(cube(x[0]) * x[1])};
  };
  const ArrayFunction slopes = compile(vmap(grad(checkpoint(loss), Axes{0}), {0, std::nullopt}));
  const array x({1.0F, 2.0F});
  CHECK(slopes({x, array(1.0)})[0].to_vector<float>() == std::vector<float>{3, 12});
  CHECK(slopes({x, array(2.0)})[0].to_vector<float>() == std::vector<float>{6, 24});
  CHECK(calls == 1);
  CHECK(jvp(loss, {x, x}, {x, zeros({2})}).second[0].item<float>() == 51);
  CHECK_THROWS_AS(grad(loss, Axes{2})({x, x}), std::invalid_argument);
}

TEST_CASE("a function may have its own derivative") {
  const ArrayFunction rounded = custom_function(
      [](const ArrayList& x) { return ArrayList{rint(x[0])}; },
      {.vjp = [](const ArrayList&, const ArrayList& cotangents, const ArrayList&) { return cotangents; }});
  const auto [values, gradients] = value_and_grad(rounded)({array(1.25)});
  CHECK(values[0].item<float>() == 1);
  CHECK(gradients[0].item<float>() == 1);
}

TEST_CASE("a tangent that no output wants needs no rule") {
  const ArrayFunction refusing = custom_function(
      [](const ArrayList& x) { return ArrayList{exp(x[0])}; },
      {.jvp = [](const ArrayList&, const ArrayList&) -> ArrayList { throw std::runtime_error("asked"); }});
  const ArrayFunction function = [&](const ArrayList& x) {
    return ArrayList{x[0] * stop_gradient(refusing(x)[0])};
  };
  CHECK(jvp(function, {array(0.0)}, {array(3.0)}).second[0].item<float>() == 3);
}

TEST_CASE("derivatives agree with differences, batches with a loop, and replays with calls") {
  const StreamContext on_cpu(Device::cpu);
  const array picks({2, 0, 2}), mask({true}, Shape{1, 1});
#define CASE(...)                                                          \
  std::pair<std::string, std::function<array(const array&)>>(#__VA_ARGS__, \
                                                             [&](const array& x) { return __VA_ARGS__; })
  for (const auto& [text, function] : {
           CASE(tanh(x) * exp(x) / (2 + x * x)),
           CASE(softmax(x, Axes{0}) * prod(x, Axes{1}, true) + max(x)),
           CASE(concatenate({flip(x), slice_update(x, array(1.0), Shape{0, 1}, {4, 3})})),
           CASE(scatter(x, {picks}, take(x, picks, 0), {0}, Update::Add)),
           CASE(block_masked_mm(matmul(x, transpose(x)), x, 32, mask)),
           CASE(cumprod(x, 0) + logcumsumexp(x, 1) + sort(x)),
           CASE(hadamard_transform(x)),
           CASE(conv1d(expand_dims(x, {0}), reshape(x, {2, 2, 4}), 2, 1)),
           CASE(fast::scaled_dot_product_attention(reshape(x, {1, 2, 2, 4}), expand_dims(x, {0, 1}),
                                                   expand_dims(x, {0, 1}), 1)),
           CASE(linalg::solve(x + 4 * eye(4, 4), x) + linalg::svdvals(x)),
       }) {
    CAPTURE(text);
    const ArrayFunction listed = [&fun = function](const ArrayList& x) { return ArrayList{fun(x[0])}; };
    const array x = put(fractions({4, 4}), float64) + reshape(arange(16), {4, 4}) * 1e-4,
                v = put(fractions({4, 4}), float64);
    const array y = function(x), u = put(fractions(y.shape()), float64);
    constexpr double kStep = 1e-6;
    const array change = (function(x + kStep * v) - function(x - kStep * v)) / (2 * kStep);
    CHECK(allclose(jvp(listed, {x}, {v}).second[0], change, 0, 1e-7).item<bool>());
    CHECK(allclose(sum(vjp(listed, {x}, {u}).second[0] * v), sum(change * u), 0, 1e-7).item<bool>());
    CHECK(mismatch(vmap(listed)({stack({v, x})})[0], {values_of(stack({function(v), y})), 64}) == "");
    const ArrayFunction compiled = compile(listed);
    eval(compiled({v}));
    CHECK(mismatch(compiled({x})[0], {values_of(y), 64}) == "");
  }
}
