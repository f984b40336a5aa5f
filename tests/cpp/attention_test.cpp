#include <cmath>

#include "support.h"

using namespace wootz;
using namespace wootz::testing;

namespace {

constexpr double kScale = 0.25;

struct Case {
  int64_t heads, shared_heads, queries, keys, features;
  bool causal = false;
  int64_t window = -1;
  bool masked = false;
  bool sinks = false;
};

/// One example, with the gradients that `cotangent` gives.
struct Reference {
  explicit Reference(const Case& sizes)
      : sizes(sizes),
        q(fractions({1, sizes.heads, sizes.queries, sizes.features})),
        k(fractions({1, sizes.shared_heads, sizes.keys, sizes.features})),
        v(fractions(k.shape)),
        cotangent(fractions(q.shape)),
        mask(whole_numbers({sizes.queries, sizes.keys}, sizes.masked ? 0 : 1, 1)),
        sinks(fractions({sizes.heads})),
        output(q.shape),
        gradients{Values(q.shape), Values(k.shape), Values(v.shape)} {
    for (int64_t head = 0; head < sizes.heads; ++head) {
      for (int64_t query = 0; query < sizes.queries; ++query) attend(head, query);
    }
  }

  double dot(const Values& a, int64_t from, const Values& b, int64_t other) const {
    double sum = 0;
    for (int64_t i = 0; i < sizes.features; ++i) sum += a.data[from + i] * b.data[other + i];
    return sum;
  }
  void add(Values& to, int64_t at, double factor, const Values& a, int64_t from) const {
    for (int64_t i = 0; i < sizes.features; ++i) to.data[at + i] += factor * a.data[from + i];
  }

  void attend(int64_t head, int64_t query) {
    const int64_t row = q.position({0, head, query, 0});
    std::vector<std::pair<int64_t, double>> seen;
    double total = sizes.sinks ? std::exp(sinks.data[head]) : 0;
    for (int64_t key = 0; key < sizes.keys; ++key) {
      const int64_t back = query + sizes.keys - sizes.queries - key;
      if ((sizes.causal && back < 0) || (sizes.window >= 0 && std::abs(back) >= sizes.window) ||
          mask[{query, key}] == 0)
        continue;
      const int64_t at = k.position({0, head / (sizes.heads / sizes.shared_heads), key, 0});
      total += seen.emplace_back(at, std::exp(kScale * dot(q, row, k, at))).second;
    }
    for (const auto& [at, weight] : seen) add(output, row, weight / total, v, at);
    const double mean = dot(cotangent, row, output, row);
    for (const auto& [at, weight] : seen) {
      const double slope = kScale * weight / total * (dot(cotangent, row, v, at) - mean);
      add(gradients[0], row, slope, k, at);
      add(gradients[1], at, slope, q, row);
      add(gradients[2], at, weight / total, cotangent, row);
    }
  }

  Case sizes;
  Values q, k, v, cotangent, mask, sinks, output;
  std::array<Values, 3> gradients;
};

}  // namespace

TEST_CASE("attention and its gradients") {
  const Case cases[] = {
      {.heads = 4, .shared_heads = 1, .queries = 1, .keys = 1100, .features = 16},
      {.heads = 2, .shared_heads = 2, .queries = 3, .keys = 65, .features = 7, .masked = true, .sinks = true},
      {.heads = 2, .shared_heads = 1, .queries = 67, .keys = 70, .features = 33, .causal = true},
      {.heads = 1,
       .shared_heads = 1,
       .queries = 35,
       .keys = 131,
       .features = 8,
       .window = 20,
       .masked = true},
      // The first queries see no key.
      {.heads = 1, .shared_heads = 1, .queries = 19, .keys = 15, .features = 64, .causal = true},
  };
  for (const Case& sizes : cases) {
    const Reference loops(sizes);
    for (const Dtype dtype : kFloats) {
      fast::AttentionOptions options{sizes.causal, sizes.window};
      if (sizes.masked) options.mask = put(loops.mask, bool_);
      if (sizes.sinks) options.sinks = put(loops.sinks, dtype);
      const ArrayFunction attend = [&](const ArrayList& x) {
        return ArrayList{fast::scaled_dot_product_attention(x[0], x[1], x[2], kScale, options)};
      };
      const Order order = dtype == float16 ? Order::ColumnMajor : Order::RowMajor;
      const ArrayList inputs{put(loops.q, dtype, order), put(loops.k, dtype, order), put(loops.v, dtype)};
      const double roundings = is_half(dtype) ? 2 : 32;
      for (Targets targets; targets.next();) {
        const auto [outputs, gradients] = vjp(attend, inputs, {put(loops.cotangent, dtype)});
        CHECK(mismatch(outputs[0], {loops.output, roundings}) == "");
        for (int i = 0; i < 3; ++i) CHECK(mismatch(gradients[i], {loops.gradients[i], roundings}) == "");
      }
    }
  }
}

TEST_CASE("rotary encoding turns each pair of features") {
  const Values a = fractions({1, 2, 5, 38});
  for (const bool traditional : {false, true}) {
    const Values expected(a.shape, [&](Shape i) {
      const int64_t feature = i[3], pair = traditional ? feature / 2 : feature % 18;
      if (feature >= 36) return a[i];
      const bool first = traditional ? feature % 2 == 0 : feature < 18;
      const double angle = (i[2] + 3) / std::pow(100, pair / 18.0), own = a[i];
      i[3] += (first ? 1 : -1) * (traditional ? 1 : 18);
      return own * std::cos(angle) + (first ? -a[i] : a[i]) * std::sin(angle);
    });
    for (const Dtype dtype : {bfloat16, float32})
      CHECK_VALUES(fast::rope(put(a, dtype), 36, traditional, 100, 1, array(3)), expected,
                   is_half(dtype) ? 1.0 : 16.0);
  }
}
