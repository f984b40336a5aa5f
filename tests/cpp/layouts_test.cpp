// Maps and copies over every layout, with lengths around the widths of vectors and tiles.

#include "support.h"

using namespace wootz;
using namespace wootz::testing;

TEST_CASE("a map's last elements, at each length") {
  for (const Dtype dtype : kDtypes) {
    for (const int64_t length :
         {1, 2, 3, 7, 8, 15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 511, 513, 1025}) {
      const Values a = whole_numbers({length}, dtype), b = whole_numbers({length}, dtype);
      const array x = put(a, dtype), y = put(b, dtype);
      CHECK_VALUES(where(x < y, x * y, y),
                   Values({length}, [&](const Shape& i) { return a[i] < b[i] ? a[i] * b[i] : b[i]; }));
    }
  }
}

TEST_CASE("copies and broadcast maps of each layout") {
  for (const Shape& shape : {Shape{67, 2}, {50, 3}, {3, 50}, {41, 4}, {19, 16}, {35, 67}, {2, 5, 3, 9}}) {
    Shape column = shape, row(shape.size(), 1);
    std::swap(column.back(), row.back());
    for (const Dtype dtype : {bool_, int8, bfloat16, float32, int64, complex64}) {
      const Values a = whole_numbers(shape, dtype), b = whole_numbers(column, dtype),
                   c = whole_numbers(row, dtype);
      const Values expected(shape, [&](const Shape& i) { return a[i] * b[i] + c[i]; });
      for (const Order order : kOrders) {
        CAPTURE(order);
        const array x = put(a, dtype, order), y = put(b, dtype, order), z = put(c, dtype, order);
        CHECK_VALUES(contiguous(x), a);
        CHECK_VALUES(x * y + z, expected);
      }
    }
  }
}

TEST_CASE("maps that are large enough for threads, prefetching and streaming stores") {
  const Values a = whole_numbers({1031, 1033});
  const Values expected = mapped(a, [](double each) { return each * each + 1; });
  for (const Order order : {Order::RowMajor, Order::ColumnMajor}) {
    const array x = put(a, float64, order);
    CHECK_VALUES(contiguous(x), a);
    CHECK_VALUES(contiguous(x * x + 1), expected);
  }
}

TEST_CASE("concatenation, rolls, padding and updates of slices") {
  for (const Dtype dtype : {uint8, float16, float32, float64}) {
    const Values a = whole_numbers({9, 37}, dtype), b = whole_numbers({9, 5}, dtype);
    for (const Order order : kOrders) {
      CAPTURE(order);
      const array x = put(a, dtype, order), y = put(b, dtype, order);
      CHECK_VALUES(concatenate({x, y * 2}, 1), Values({9, 42}, [&](const Shape& i) {
                     return i[1] < 37 ? a[i] : 2 * b[{i[0], i[1] - 37}];
                   }));
      CHECK_VALUES(roll(x, {2, -3}, Axes{0, 1}) + x, Values(a.shape, [&](const Shape& i) {
                     return a[{(i[0] + 7) % 9, (i[1] + 3) % 37}] + a[i];
                   }));
      CHECK_VALUES(pad(x, {{1, 2}}, "edge"), Values({12, 40}, [&](const Shape& i) {
                     return a[{std::clamp(i[0] - 1, 0L, 8L), std::clamp(i[1] - 1, 0L, 36L)}];
                   }));
      CHECK_VALUES(slice_update(x, y, {0, 30}, {9, 20}, {1, -2}), Values(a.shape, [&](const Shape& i) {
                     return i[1] > 20 && i[1] <= 30 && i[1] % 2 == 0 ? b[{i[0], (30 - i[1]) / 2}] : a[i];
                   }));
    }
  }
}

TEST_CASE("a chain of stencils") {
  constexpr int kSteps = 3;
  const auto steps = [](array x) {
    for (int step = 0; step < kSteps; ++step) {
      const int64_t rows = x.shape(0), columns = x.shape(1);
      x = slice(x, {0, 1}, {rows - 2, columns - 1}) + slice(x, {2, 1}, {rows, columns - 1}) +
          slice(x, {1, 0}, {rows - 1, columns - 2}) - slice(x, {1, 2}, {rows - 1, columns});
      x = x * array(0.1, float64);
    }
    return x;
  };
  const Values first = whole_numbers({521, 523});
  Values last = first;
  for (int step = 0; step < kSteps; ++step) {
    const int64_t width = last.shape[1];
    last = Values({last.shape[0] - 2, width - 2}, [&](const Shape& i) {
      const double* centre = &last.data[(i[0] + 1) * width + i[1] + 1];
      return (centre[-width] + centre[width] + centre[-1] - centre[1]) * 0.1;
    });
  }
  const array x = put(first, float64);
  const StreamContext on_cpu(Device::cpu);
  const std::vector result{steps(x)};
  CHECK(planned_kernels(result).at(0).kind == "chain");
  CHECK_VALUES(steps(x), last);
}
