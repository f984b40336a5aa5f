// Dense, masked, gathered and quantized products, and factorizations.

#include <bit>

#include "support.h"

using namespace wootz;
using namespace wootz::testing;

namespace {

Values product(const Values& a, const Values& b) {
  const int64_t rows = a.shape[0], depth = a.shape[1], columns = b.shape[1];
  Values c({rows, columns});
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t k = 0; k < depth; ++k) {
      const double factor = a.data[i * depth + k], *from = &b.data[k * columns];
      double* to = &c.data[i * columns];
      for (int64_t j = 0; j < columns; ++j) to[j] += factor * from[j];
    }
  }
  return c;
}

Values transposed(const Values& a) {
  return {{a.shape[1], a.shape[0]}, [&](const Shape& i) { return a[{i[1], i[0]}]; }};
}

Values times_blocks(const Values& a, const Values& mask) {
  return {a.shape, [&](const Shape& i) { return a[i] * mask[{i[0] / 32, i[1] / 32}]; }};
}

struct Format {
  std::string mode;
  int group_size, bits;
};

/// Random codes, and the numbers that they stand for.
struct Quantized {
  Quantized(const Format& format, const Shape& shape, Dtype dtype) : values(shape) {
    const bool affine = format.mode == "affine", floats = !affine && format.bits == 8;
    const Shape groups{shape[0], shape[1] / format.group_size};
    // Exponents from -1 to 1, and for E4M3 codes from -2 to 2, keep every sum exact in float32.
    const Values exponents = whole_numbers(groups, -1, 1), offsets = whole_numbers(groups, -8, 0);
    const Values drawn =
        floats ? whole_numbers(shape, 40, 79) : whole_numbers(shape, 0, (1 << format.bits) - 1);
    Values words({shape[0], shape[1] * format.bits / 32});
    for (int64_t i = 0; i < values.size(); ++i) {
      constexpr double kE2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
      const auto code = static_cast<int>(drawn.data[i]);
      for (int64_t bit = 0, at = i * format.bits; bit < format.bits; ++bit, ++at)
        words.data[at / 32] += static_cast<uint32_t>(code >> bit & 1) << at % 32;
      const double number = affine   ? code
                            : floats ? std::ldexp(8 + code % 8, code / 8 - 10)
                                     : kE2m1[code % 8] * (code < 8 ? 1 : -1);
      const int64_t group = i / format.group_size;
      values.data[i] =
          std::ldexp(number, static_cast<int>(exponents.data[group])) + (affine ? offsets.data[group] : 0);
    }
    codes = put(words, uint32);
    const auto scale = [&](double exponent) {
      return affine ? std::exp2(exponent) : format.mode == "nvfp4" ? 56 + 8 * exponent : 127 + exponent;
    };
    scales = put(mapped(exponents, scale), affine ? dtype : uint8);
    if (affine) biases = put(offsets, dtype);
  }

  Values values;
  array codes{0}, scales{0};
  std::optional<array> biases;
};

void check_quantized(const Format& format, Dtype dtype, const Shape& shape, const Shape& row_counts) {
  INFO(format.mode, " of ", format.bits, " bits in groups of ", format.group_size);
  const Quantized w(format, shape, dtype);
  CHECK_VALUES(
      dequantize(w.codes, w.scales, w.biases, format.group_size, format.bits, format.mode, {}, dtype),
      w.values);
  for (const bool transpose : {true, false}) {
    CAPTURE(transpose);
    const Values b = transpose ? transposed(w.values) : w.values;
    for (const int64_t rows : row_counts) {
      const Values a = whole_numbers({rows, b.shape[0]}, -1, 1);
      const array x = put(a, dtype);
      // A kernel may round the weights to a half type, as `dequantize` does.
      CHECK_VALUES(quantized_matmul(x, w.codes, w.scales, w.biases, transpose, format.group_size, format.bits,
                                    format.mode),
                   product(a, b), is_half(dtype) ? 1.0 : 0.0);
    }
  }
}

}  // namespace

TEST_CASE("dense products of each kind of shape and layout") {
  const auto check = [](const Shape& sides, Dtype dtype, std::span<const Order> orders) {
    const Values a = whole_numbers({sides[0], sides[1]}), b = whole_numbers({sides[1], sides[2]});
    const Values c = product(a, b);
    for (const Order left : orders) {
      for (const Order right : orders) {
        INFO(sides, " in orders ", left, " and ", right);
        const array x = put(a, dtype, left), y = put(b, dtype, right);
        CHECK_VALUES(matmul(x, y), c);
      }
    }
  };
  const std::span<const Order> orders = kOrders;
  for (const Dtype dtype : {float16, bfloat16, float32, float64, complex64}) {
    for (const Shape& sides : {Shape{1, 1, 1},
                               {1, 67, 35},
                               {35, 67, 1},
                               {4, 33, 70},
                               {70, 3, 3},
                               {5, 31, 5},
                               {17, 65, 33},
                               {9, 257, 35},
                               {1, 258, 35},
                               {35, 259, 3}})
      check(sides, dtype, orders.first(dtype == float32 ? 4 : 2));
  }
  for (const Shape& sides : {Shape{1, 40001, 1}, {6, 9001, 7}, {2, 700, 900}, {75, 290, 101}}) {
    for (const Dtype dtype : {bfloat16, float32}) check(sides, dtype, orders.first(1));
  }
}

TEST_CASE("batches, epilogues, indices and segments of products") {
  const Values a = whole_numbers({3, 9, 21}), b = whole_numbers({3, 21, 35}), bias = whole_numbers({35});
  const auto element = [&](int64_t left, int64_t right, const Shape& i, int64_t first = 0,
                           int64_t last = 21) {
    double sum = 0;
    for (int64_t k = first; k < last; ++k) sum += a[{left, i[1], k}] * b[{right, k, i[2]}];
    return sum;
  };
  for (const Dtype dtype : kFloats) {
    const array x = put(a, dtype), y = put(b, dtype), z = put(bias, dtype);
    CHECK_VALUES(abs(matmul(x, y) + z), Values({3, 9, 35}, [&](const Shape& i) {
                   return std::abs(element(i[0], i[0], i) + bias.data[i[2]]);
                 }));
    CHECK_VALUES(gather_mm(x, y, arange(5) % 3, arange(5) % 2),
                 Values({5, 9, 35}, [&](const Shape& i) { return element(i[0] % 3, i[0] % 2, i); }));
    CHECK_VALUES(segmented_mm(unstack(x)[2], unstack(y)[2], array({0, 0, 0, 7, 7, 21}, Shape{3, 2})),
                 Values({3, 9, 35}, [&](const Shape& i) {
                   return element(2, 2, i, i[0] / 2 * 7, i[0] * (i[0] + 1) / 2 * 7);
                 }));
  }
}

TEST_CASE("masked products") {
  for (const Shape& sides : {Shape{70, 99, 45}, {1, 99, 70}, {70, 99, 2}}) {
    const auto mask = [](int64_t rows, int64_t columns) {
      return whole_numbers({(rows + 31) / 32, (columns + 31) / 32}, 0, 2);
    };
    const Values a = whole_numbers({sides[0], sides[1]}), b = whole_numbers({sides[1], sides[2]});
    const Values out = mask(sides[0], sides[2]), left = mask(sides[0], sides[1]),
                 right = mask(sides[1], sides[2]);
    const Values expected = times_blocks(product(times_blocks(a, left), times_blocks(b, right)), out);
    const Values skipped = product(times_blocks(a, mapped(left, [](double each) { return each != 0; })), b);
    for (const Dtype dtype : kFloats) {
      const array x = put(a, dtype),
                  y = put(b, dtype, dtype == float32 ? Order::ColumnMajor : Order::RowMajor);
      CHECK_VALUES(block_masked_mm(x, y, 32, put(out, dtype), put(left, dtype), put(right, dtype)), expected);
      CHECK_VALUES(block_masked_mm(x, y, 32, {}, put(left, bool_)), skipped);
    }
  }
}

TEST_CASE("quantized products of each format") {
  const Format formats[] = {{"affine", 32, 2}, {"affine", 32, 3}, {"affine", 32, 4},  {"affine", 64, 4},
                            {"affine", 64, 5}, {"affine", 32, 6}, {"affine", 128, 8}, {"mxfp4", 32, 4},
                            {"mxfp8", 32, 8},  {"nvfp4", 16, 4}};
  for (const Format& format : formats) {
    for (const Dtype dtype : {float16, bfloat16, float32}) {
      const Shape shape{19, (128 / format.group_size + 1) * format.group_size};
      check_quantized(format, dtype, shape, dtype == float16 ? Shape{2, 17} : Shape{1, 3, 9, 49});
    }
  }
  check_quantized({"affine", 64, 4}, bfloat16, {259, 1088}, {1, 7});
}

TEST_CASE("quantizing keeps the numbers that a format holds") {
  const Values levels({5, 96}, [](const Shape& i) { return (i[0] + i[1]) % 16; });
  const auto restored = [x = put(levels)] {
    const std::vector<array> parts = quantize(x, 32, 4);
    return dequantize(parts[0], parts[1], parts[2], 32, 4);
  };
  CHECK_VALUES(restored(), levels);
  CHECK_VALUES(from_fp8(to_fp8(put(levels))), levels);
}

TEST_CASE("Hadamard transforms") {
  for (const Dtype dtype : kFloats) {
    for (const int64_t length : {2, 8, 32, 256}) {
      const Values a = whole_numbers({3, length});
      const Values signs({length, length},
                         [](const Shape& i) { return 1 - std::popcount<uint64_t>(i[0] & i[1]) % 2 * 2; });
      const array x = put(a, dtype);
      CHECK_VALUES(hadamard_transform(x, 1), product(a, signs));
    }
  }
  for (const int64_t length : {12, 40, 112}) {
    const auto matrix = [&] { return hadamard_transform(eye(length, length), 1); };
    CHECK_VALUES(matmul(matrix(), transpose(matrix())),
                 Values({length, length}, [&](const Shape& i) { return i[0] == i[1] ? length : 0; }));
  }
}

TEST_CASE("factors multiply back to their matrix") {
  const StreamContext on_cpu(Device::cpu);
  for (const Dtype dtype : {float32, float64, complex64}) {
    for (const int64_t side : {3, 9, 33}) {
      const Values root = fractions({side, side});
      Values a = product(root, transposed(root));
      for (int64_t i = 0; i < side; ++i) a[{i, i}] += side;
      const array x = put(a, dtype, Order::Reversed), lower = linalg::cholesky(x);
      const auto [q, r] = linalg::qr(x);
      const auto [u, s, v] = linalg::svd(x);
      const auto [values, vectors] = linalg::eigh(x);
      const auto adjoint = [](const array& each) { return conjugate(transpose(each)); };
      for (const array& back : {matmul(lower, adjoint(lower)), matmul(q, r), matmul(u * s, v),
                                matmul(vectors * values, adjoint(vectors)), matmul(x, linalg::solve(x, x))})
        CHECK(mismatch(back, {a, 64}) == "");
      CHECK(mismatch(sort(real(linalg::eigvals(x))), {values_of(values), 64}) == "");
    }
  }
}
