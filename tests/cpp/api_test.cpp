// The public C++ API. The Python tests cover the ops' values through the same functions.

#include <doctest/doctest.h>

#include "wootz/wootz.h"

using namespace wootz;

TEST_CASE("arrays are made from C++ values and read back") {
  const array a({1, 2, 3, 4, 5, 6}, {2, 3});
  CHECK(a.dtype() == int32);
  CHECK(a.shape(-1) == 3);
  CHECK(transpose(a).to_vector<double>() == std::vector<double>{1, 4, 2, 5, 3, 6});
  CHECK(array(0.5).dtype() == float32);
  CHECK(array(std::vector<double>{0.1}, {1}).item<double>() == 0.1);
  CHECK(array({1.5F, 300.0F}, bfloat16).to_vector<float>() == std::vector<float>{1.5F, 300.0F});
  CHECK(array({complex64_t(1, 2)}).item<complex64_t>() == complex64_t(1, 2));
  CHECK(to_string(a > 4) == "array([[False, False, False],\n       [False, True, True]], dtype=bool)");
  CHECK_THROWS_WITH_AS(array({1, 2, 3}, Shape{2, 2}), "array: shape (2, 2) does not hold 3 values",
                       std::invalid_argument);
}

TEST_CASE("numbers beside arrays are weak") {
  const array x = ones({2}, float16);
  CHECK((1 - x * 0.25).dtype() == float16);
  CHECK(sum(1 - x * 0.25).item<float>() == 1.5F);
  CHECK_THROWS_AS(ones({1}, uint8) + 300, std::invalid_argument);
}

TEST_CASE("a program fuses, and evaluates several results at once") {
  const array x = reshape(arange(12, float32), {3, 4});
  const array centred = x - mean(x, Axes{1}, true);
  const array spread = sum(centred * centred, Axes{1});
  CHECK(planned_kernels(std::vector{centred, spread}).size() == 1);
  eval(centred, spread);
  CHECK(spread.to_vector<float>() == std::vector<float>{5, 5, 5});
}

TEST_CASE("a masked product skips its blocks") {
  const array mask({true, false, false, true}, {2, 2});
  const array product = block_masked_mm(ones({64, 64}), ones({64, 8}), 32, {}, mask);
  CHECK(all(product == 32).item<bool>());
}

TEST_CASE("an index out of range throws at evaluation") {
  const array picked = take(arange(4), array({1, 4}));
  CHECK_THROWS_AS(eval(picked), std::out_of_range);
}

TEST_CASE("memory is shared both ways") {
  auto values = std::make_shared<std::vector<float>>(std::vector<float>{1, 2, 3});
  const array backwards = from_shared({&values->back(), float32, {3}, {-1}, Device::cpu, values});
  values->front() = 7;
  array doubled = backwards * 2;
  const SharedMemory memory = share(doubled, Device::cpu);
  static_cast<float*>(memory.data)[0] = 0;
  CHECK(doubled.to_vector<float>() == std::vector<float>{0, 4, 14});
}
