// A softmax written by hand, which Wootz runs as one kernel.

#include <wootz/wootz.h>

#include <iostream>

namespace wz = wootz;

int main() {
  const wz::array x({1.0F, 2.0F, 3.0F, 0.0F, 0.0F, 0.0F}, {2, 3});
  const wz::Axes rows{-1};
  const wz::array e = wz::exp(x - wz::max(x, rows, true));
  const wz::array y = e / wz::sum(e, rows, true);
  std::cout << wz::explain({&y, 1}) << '\n' << y << '\n';
  return wz::allclose(wz::sum(y, rows), wz::ones({2})).item<bool>() ? 0 : 1;
}
