// Reading and writing at positions that are in arrays.

#include "support.h"

using namespace wootz;
using namespace wootz::testing;

namespace {

void check_picks(const Shape& shape, int64_t count, Dtype dtype, Dtype index_dtype, Order order) {
  const Values a = whole_numbers(shape, dtype);
  const array x = put(a, dtype, order);
  for (const int axis : {0, 1}) {
    INFO(shape, " of ", dtype, " in order ", order, " along ", axis);
    const int64_t length = shape[axis];
    const Values picks = whole_numbers({count}, is_signed(index_dtype) ? -length : 0, length - 1);
    const array indices = put(picks, index_dtype, order);
    const auto source = [&](Shape i) {
      i[axis] = (static_cast<int64_t>(picks.data[i[axis]]) + length) % length;
      return i;
    };
    Shape picked = shape;
    picked[axis] = count;
    CHECK_VALUES(take(x, indices, axis), Values(picked, [&](const Shape& i) { return a[source(i)]; }));

    Values assigned = a, added = a, largest = a;
    const Values random = whole_numbers(picked, dtype);
    const Values updates(picked, [&](const Shape& i) {
      const Shape to = source(i);
      added[to] += random[i];
      largest[to] = std::max(largest[to], random[i]);
      return assigned[to] = random[i];
    });
    const array y = put(updates, dtype, order);
    CHECK_VALUES(scatter(x, {indices}, y, {axis}, Update::Assign, axis), assigned);
    CHECK_VALUES(scatter(x, {indices}, y, {axis}, Update::Add, axis), added);
    if (dtype != complex64) CHECK_VALUES(scatter(x, {indices}, y, {axis}, Update::Maximum, axis), largest);
  }
}

}  // namespace

TEST_CASE("gathers and scatters, with repeated and negative indices") {
  for (const Dtype dtype : kDtypes) check_picks({7, 35}, 19, dtype, int32, Order::RowMajor);
  for (const Dtype index_dtype : {uint8, int16, uint32, int64, uint64}) {
    for (const Order order : kOrders) check_picks({40, 3}, 257, float32, index_dtype, order);
  }
  check_picks({300, 257}, 310, float32, int32, Order::RowMajor);
  check_picks({40000, 1}, 2, float64, int64, Order::RowMajor);
  check_picks({1, 1}, 70001, float32, int64, Order::RowMajor);
}

TEST_CASE("an index out of range is found in any lane, and touches nothing") {
  const array x = put(whole_numbers({5, 3}));
  for (Targets targets; targets.next();) {
    for (const int64_t place : {0, 15, 299}) {
      for (const double bad : {5.0, -6.0, 0x1p32, -0x1p62}) {
        Values picks({300});
        picks.data[place] = bad;
        const array indices = put(picks, int64),
                    start = put(Values({1}, [&](const Shape&) { return bad; }), int64);
        CHECK_THROWS_AS(eval(take(x, indices, 0)), std::out_of_range);
        CHECK_THROWS_AS(eval(scatter(x, {indices}, array(1), {0}, Update::Add)), std::out_of_range);
        CHECK_THROWS_AS(eval(slice(x, start, {0}, {1, 3})), std::out_of_range);
      }
    }
  }
}

TEST_CASE("blocks at offsets that are in an array") {
  const Values a = whole_numbers({6, 40});
  const array x = put(a, bfloat16), starts = array({2, 21});
  CHECK_VALUES(slice(x, starts, {0, 1}, {4, 19}),
               Values({4, 19}, [&](const Shape& i) { return a[{i[0] + 2, i[1] + 21}]; }));
  CHECK_VALUES(slice_update(x, zeros({4, 19}), starts, {0, 1}),
               Values(a.shape, [&](const Shape& i) { return i[0] >= 2 && i[1] >= 21 ? 0 : a[i]; }));
}

TEST_CASE("the positions and counts of elements") {
  for (const int64_t length : {1, 63, 65, 150001}) {
    Values a = whole_numbers({length}, 0, 2), counts({3}), positions({0});
    a.data.back() = 2;
    for (int64_t i = 0; i < length; ++i) {
      ++counts.data[static_cast<int>(a.data[i])];
      if (a.data[i] != 0) positions.data.push_back(i);
    }
    positions.shape = {positions.size()};
    const array x = put(a, uint8);
    CHECK_VALUES(nonzero(x)[0], positions);
    CHECK_VALUES(bincount(x), counts);
  }
}
