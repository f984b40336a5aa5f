// What a call from C++ costs on the default device, from arrays so small that overhead is all of
// it to arrays that are bound by memory.

#include <wootz/wootz.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

using namespace wootz;

namespace {

/// The median of nine runs of about 20 ms.
template <class Call>
double microseconds(Call call) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> runs;
  call();
  while (runs.size() < 9) {
    const Clock::time_point start = Clock::now();
    int calls = 0;
    for (; Clock::now() - start < std::chrono::milliseconds(20); calls += 4) call(), call(), call(), call();
    runs.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count() / calls);
  }
  std::ranges::sort(runs);
  return runs[4];
}

}  // namespace

int main() {
  std::printf("%-12s%12s%12s%12s%12s%12s\n", "microseconds", "record a+b", "a + b", "sum", "softmax",
              "matmul");
  for (const int64_t side : {4, 37, 300, 1500}) {
    const array a = sin(reshape(arange(side * side, float32), {side, side}));
    const array b = cos(a);
    eval(a, b);
    const auto softmax = [&] {
      const array e = exp(a - max(a, Axes{1}, true));
      return e / sum(e, Axes{1}, true);
    };
    std::printf("%5ld x %-4ld%12.2f%12.2f%12.2f%12.2f%12.2f\n", side, side,
                microseconds([&] { return a + b; }), microseconds([&] { eval(a + b); }),
                microseconds([&] { eval(sum(a)); }), microseconds([&] { eval(softmax()); }),
                microseconds([&] { eval(matmul(a, b)); }));
  }
}
