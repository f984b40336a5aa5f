// The pure choices of the CUDA back end, which need no GPU.

#include "cuda/geometry.h"

#include <doctest/doctest.h>

#include "cuda/target.h"

using namespace wootz;
using namespace wootz::cuda;
using Kind = Instruction::Kind;

namespace {

FusedKernel copy_of(const Shape& shape, const Strides& from, int64_t offset = 0) {
  return {shape,
          shape.size(),
          {from, row_major_strides(shape)},
          {{.kind = Kind::Load, .dtype = float32, .access = {0, 0, offset}}},
          {{0, {1, 1, 0}}}};
}

FusedKernel sum_of(int64_t rows, int64_t length, bool columns) {
  FusedKernel kernel = copy_of({rows, length}, columns ? Strides{1, rows} : Strides{length, 1});
  kernel.outer_rank = 1;
  kernel.strides[1] = {1, 0};
  kernel.code.push_back(
      {.kind = Kind::Reduce, .dtype = float32, .reducer = Reducer::Sum, .args = {0, -1, -1}});
  kernel.stores[0].value = 1;
  return kernel;
}

}  // namespace

TEST_CASE("a divisor's multiply gives the true quotient") {
  for (const int32_t value : {1, 2, 3, 7, 641, 4096, 65537, 1 << 30, INT32_MAX}) {
    const Divisor divisor = make_divisor(value);
    for (const uint64_t n : {0, 1, value - 1, value, 123456789, INT32_MAX - 1, INT32_MAX}) {
      CHECK((((n * divisor.magic >> 32) + n) >> divisor.shift) == n / value);
    }
  }
}

TEST_CASE("blocks cover every element, within CUDA's limits, at any size") {
  for (const int64_t rows : {1L, 3L, 70000L, 1L << 33}) {
    for (const int64_t length : {2L, 100L, 4097L, 1L << 33}) {
      if (rows > (int64_t{1} << 36) / length) continue;
      for (FusedKernel kernel : {sum_of(rows, length, false), sum_of(rows, length, true),
                                 copy_of({rows, length}, {length + 1, 1})}) {
        const bool map = kernel.is_map();
        const RowGeometry geometry = choose_rows(kernel);
        CHECK(geometry.row_tiles * geometry.rows >= rows);
        CHECK(geometry.splits * geometry.split_length >= length);
        CHECK((geometry.splits - 1) * geometry.split_length < length);
        CHECK(geometry.blocks() <= INT32_MAX);
        CHECK(geometry.threads() <= 1024);
        CHECK((map || geometry.splits == 1 || geometry.row_tiles <= kCounters));
        CHECK(needs_wide_index(kernel.shape, kernel.strides) == (rows * length > 1 << 30));
      }
    }
  }
}

TEST_CASE("vectors are as wide as the least aligned access allows") {
  CHECK(vector_width(copy_of({8, 64}, {128, 1}), 16) == 4);
  CHECK(vector_width(copy_of({8, 64}, {128, 1}, 2), 16) == 2);
  CHECK(vector_width(copy_of({8, 64}, {129, 1}), 16) == 1);
  CHECK(vector_width(copy_of({8, 64}, {128, 2}), 16) == 1);
}

TEST_CASE("a transposed load gets a tiled kernel") {
  FusedKernel transposed = copy_of({64, 5, 64}, {1, 4096, 64});
  CHECK(arrange_transpose(transposed));
  CHECK(transposed.shape == Shape{5, 64, 64});
  FusedKernel plain = copy_of({64, 64}, {128, 1});
  CHECK(!arrange_transpose(plain));
}
