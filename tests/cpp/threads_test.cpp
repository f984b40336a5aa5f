// Threads that share arrays, functions and caches.

#include <thread>

#include "parsers.h"
#include "support.h"

using namespace wootz;
using namespace wootz::testing;

namespace {

void on_threads(int count, const std::function<void(int number)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
}

}  // namespace

TEST_CASE("eight threads evaluate one graph") {
  for (int round = 0; round < 20; ++round) {
    const array shared = arange(100000, int64) * 2;
    on_threads(8, [&](int i) { CHECK(sum(shared + i).item<int64_t>() == int64_t{100000} * (99999 + i)); });
  }
}

TEST_CASE("threads differentiate, batch and compile over arrays that others are evaluating") {
  for (int round = 0; round < 10; ++round) {
    const array weights = arange(8, float32) * 2;
    // Long enough to be run as a bound plan.
    const ArrayFunction loss = [&](const ArrayList& x) {
      array total = sum(x[0] * x[0] * weights);
      for (int i = 0; i < 40; ++i) total = total + sum(x[0]);
      return ArrayList{total};
    };
    const ArrayFunction slope = grad(loss), compiled = compile(slope);
    on_threads(6, [&](int i) {
      const ArrayFunction function = i % 3 == 0 ? slope : compiled;
      const array x = full({2 + i % 2, 8}, i, float32);
      for (int call = 0; call < 3; ++call) {
        const array gradient = (i < 3 ? function : vmap(function))({x})[0];
        if (i == call) eval(weights);
        CHECK(gradient.to_vector<float>().back() == 28 * i + 40);
      }
    });
  }
}

TEST_CASE("each thread has its own random key and default stream") {
  random::seed(5);
  const std::vector<uint32_t> first = random::bits({9}).to_vector<uint32_t>();
  on_threads(4, [&](int) {
    const Stream stream = new_stream(default_device());
    set_default_stream(stream);
    for (int round = 0; round < 20; ++round) {
      random::seed(5);
      CHECK(random::bits({9}).to_vector<uint32_t>() == first);
      CHECK(to_stream({}) == stream);
    }
  });
}

TEST_CASE("threads load, share, explain and fail while caches are emptied") {
  Bytes file;
  save_npz(file, {{"a", arange(1000)}, {"b", arange(1000) * 2}}, true);
  for (int round = 0; round < 20; ++round) {
    const NamedArrays loaded = load_npz(file.source());
    const array both = loaded.at("a") + loaded.at("b"), spoiled = take(both, array({1000}));
    on_threads(6, [&](int i) {
      array own = i % 2 == 0 ? both : loaded.at("a") * 3;
      if (i == 0) clear_cache();
      if (i == 1) CHECK(get_active_memory() <= get_peak_memory());
      if (i == 2) CHECK_NOTHROW(explain(std::vector{own}));
      if (i == 3) CHECK_THROWS_AS(eval(spoiled), std::out_of_range);
      CHECK(static_cast<const int*>(share(own, Device::cpu).data)[999] == 2997);
    });
  }
}
