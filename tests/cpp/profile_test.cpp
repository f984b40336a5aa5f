#include <doctest/doctest.h>

#include <thread>

#include "wootz/wootz.h"

using namespace wootz;

TEST_CASE("a profile has the kernels of all threads, until it is stopped") {
  const array x = ones({64, 32});
  eval(x);
  Profile profile;
  const auto work = [&] {
    for (int i = 0; i < 10; ++i) eval(matmul(x, transpose(x)));
  };
  std::thread other(work);
  work();
  CHECK(profile.table().find("matmul") != std::string::npos);
  other.join();
  profile.stop();
  work();
  const std::vector<ProfiledKernel> kernels = profile.kernels();
  REQUIRE(kernels.size() == 1);
  CHECK(kernels[0].calls == 20);
  CHECK(kernels[0].flops == 2 * 64 * 64 * 32);
  CHECK(kernels[0].gigaflops_per_second() > 0);
}
