// The transforms' C++ API. The Python tests cover the rules' values.

#include <doctest/doctest.h>

#include "transforms/rules.h"
#include "wootz/wootz.h"

using namespace wootz;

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
