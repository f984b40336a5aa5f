// Reductions, row kernels, scans and sorts.

#include <cmath>
#include <numeric>

#include "support.h"

using namespace wootz;
using namespace wootz::testing;

namespace {

using Line = std::vector<double>;

/// Calls `check` for each axis of short and odd shapes in every dtype and layout, and of long ones in a few.
void for_each_line(const std::function<void(const Values& a, const array& x, int axis)>& check) {
  const auto each_axis = [&](const Shape& shape, Dtype dtype, Order order) {
    const Values a = whole_numbers(shape, dtype);
    const array x = put(a, dtype, order);
    for (int axis = 0; axis < x.ndim(); ++axis) {
      INFO(shape, " of ", dtype, " in order ", order, " along ", axis);
      check(a, x, axis);
    }
  };
  for (const Dtype dtype : kDtypes) each_axis({5, 131}, dtype, Order::RowMajor);
  for (const Order order : kOrders) {
    each_axis({37, 3}, float32, order);
    each_axis({3, 17, 16}, float16, order);
  }
  for (const int64_t length : {1, 2, 8, 15, 33, 64, 257}) each_axis({19, length}, float32, Order::RowMajor);
  each_axis({2, 2049}, int64, Order::RowMajor);
  each_axis({70001}, float32, Order::RowMajor);
  each_axis({530, 130}, int32, Order::RowMajor);
}

double total(const Line& line) { return std::accumulate(line.begin(), line.end(), 0.0); }

/// NaN comes last.
bool before(double a, double b) { return a < b || (!std::isnan(a) && std::isnan(b)); }

void to_positions(Line& line) {
  std::vector<int> positions(line.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, before, [&](int i) { return line[i]; });
  line.assign(positions.begin(), positions.end());
}

void to_softmax(Line& line) {
  for (double& each : line) each = std::exp(each);
  const double sum = total(line);
  for (double& each : line) each /= sum;
}

}  // namespace

TEST_CASE("reductions") {
  for_each_line([](const Values& a, const array& x, int axis) {
    const auto reduced = [&](double (*fold)(const Line&)) {
      return along(a, axis, [fold](Line& line) { line = {fold(line)}; });
    };
    CHECK_VALUES(sum(x, Axes{axis}, true), reduced(total));
    CHECK_VALUES(min(x, Axes{axis}, true), reduced([](const Line& line) { return std::ranges::min(line); }));
    CHECK_VALUES(argmax(x, axis, true), reduced([](const Line& line) -> double {
                   return std::ranges::max_element(line) - line.begin();
                 }));
    CHECK_VALUES(prod(where(x == 1, array(-1), array(1)), Axes{axis}, true),
                 reduced([](const Line& line) { return std::ranges::count(line, 1) % 2 == 0 ? 1.0 : -1.0; }));
  });
}

TEST_CASE("a reduction that threads share") {
  const Values a = whole_numbers({3, 300007});
  const array x = put(a);
  CHECK_VALUES(sum(x), Values({}, [&](const Shape&) { return total(a.data); }));
  CHECK_VALUES(sum(reshape(x, {300007, 3}), Axes{0}), Values({3}, [&](const Shape& i) {
                 double sum = 0;
                 for (int64_t at = i[0]; at < a.size(); at += 3) sum += a.data[at];
                 return sum;
               }));
}

TEST_CASE("NaN wins extremes and sorts last, in any lane") {
  for (const Dtype dtype : kFloats) {
    Values a = whole_numbers({70, 70});
    for (int64_t i = 0; i < 70; ++i) a[{i, i}] = NAN;
    const array x = put(a, dtype);
    for (const int axis : {0, 1}) {
      CHECK_VALUES(max(x, Axes{axis}), Values({70}, [](const Shape&) { return NAN; }));
      CHECK_VALUES(argmin(x, axis), Values({70}, [](const Shape& i) { return i[0]; }));
      CHECK_VALUES(isnan(cummin(x, axis)),
                   Values(a.shape, [&](const Shape& i) { return i[axis] >= i[1 - axis]; }));
      CHECK_VALUES(argsort(x, axis), along(a, axis, to_positions));
    }
  }
}

TEST_CASE("softmax and norms") {
  for (const Dtype dtype : kFloats) {
    for (const Shape& shape : {Shape{37, 3}, {21, 16}, {5, 131}, {1, 33001}}) {
      const Values a = fractions(shape);
      const array x = put(a, dtype, shape[0] == 5 ? Order::ColumnMajor : Order::RowMajor);
      // The reference's own sum rounds at each term.
      const double roundings = dtype == float64 ? 1024 : 4;
      for (const int axis : {0, 1})
        CHECK_VALUES(softmax(x, Axes{axis}), along(a, axis, to_softmax), roundings);
      CHECK_VALUES(fast::rms_norm(x, {}, 0.5),
                   along(a, 1,
                         [](Line& line) {
                           const double squares =
                               std::inner_product(line.begin(), line.end(), line.begin(), 0.0);
                           for (double& each : line) each /= std::sqrt(squares / line.size() + 0.5);
                         }),
                   4);
    }
  }
}

TEST_CASE("scans") {
  for_each_line([](const Values& a, const array& x, int axis) {
    CHECK_VALUES(cumsum(x, axis, true, false), along(a, axis, [](Line& line) {
                   std::exclusive_scan(line.rbegin(), line.rend(), line.rbegin(), 0.0);
                 }));
    CHECK_VALUES(cummax(x, axis), along(a, axis, [](Line& line) {
                   std::partial_sum(line.begin(), line.end(), line.begin(), std::ranges::max);
                 }));
  });
  const Values a = fractions({9, 35});
  const array x = put(a);
  for (const int axis : {0, 1}) {
    CHECK_VALUES(cumprod(x, axis),
                 along(a, axis,
                       [](Line& line) {
                         std::partial_sum(line.begin(), line.end(), line.begin(), std::multiplies());
                       }),
                 2, true);
    CHECK_VALUES(logcumsumexp(x, axis),
                 along(a, axis,
                       [](Line& line) {
                         double sum = 0;
                         for (double& each : line) each = std::log(sum += std::exp(each));
                       }),
                 8);
  }
}

TEST_CASE("sorts") {
  for_each_line([](const Values& a, const array& x, int axis) {
    const Values sorted = along(a, axis, [](Line& line) { std::ranges::sort(line); });
    const int64_t kth = a.shape[axis] / 3, k = std::min<int64_t>(a.shape[axis], 2);
    CHECK_VALUES(sort(x, axis), sorted);
    CHECK_VALUES(argsort(x, axis), along(a, axis, to_positions));
    CHECK_VALUES(take(partition(x, kth, axis), array({kth}), axis),
                 along(sorted, axis, [&](Line& line) { line = {line[kth]}; }));
    CHECK_VALUES(topk(x, k, axis),
                 along(sorted, axis, [&](Line& line) { line.erase(line.begin(), line.end() - k); }));
  });
}

TEST_CASE("searches of a sorted sequence") {
  for (const Dtype dtype : {uint8, float16, float32, int64}) {
    Values sequence = whole_numbers({131}, 5, 90);
    std::ranges::sort(sequence.data);
    const Values wanted = whole_numbers({2100}, 0, 100);
    const array x = put(sequence, dtype), y = put(wanted, dtype, Order::Reversed);
    CHECK_VALUES(searchsorted(x, y, "right"), mapped(wanted, [&](double each) {
                   return std::ranges::upper_bound(sequence.data, each) - sequence.data.begin();
                 }));
  }
}
