#include <cmath>

#include "kernel/families.h"
#include "ops/call.h"
#include "wootz/quantized.h"

namespace wootz {
namespace {

// The Hadamard matrices whose orders are not powers of two, as MLX applies them: for each row, a bit
// for each element that is -1.
constexpr uint32_t kOrder12[] = {0x002, 0xAAB, 0x3C8, 0x96E, 0xF20, 0x5BA,
                                 0xC8C, 0x6E6, 0x23C, 0xB96, 0x8F0, 0xE5A};
constexpr uint32_t kOrder20[] = {0x933DE, 0x2E3BD, 0x5477B, 0xA0EF7, 0x499EF, 0x637C1, 0xC6BA2,
                                 0x8D764, 0x1AEE8, 0x359F0, 0x0FA53, 0x174A7, 0x26D4E, 0x45E9C,
                                 0x83D39, 0xF7A6D, 0xEF4FA, 0xDEDD5, 0xBDF8B, 0x7BF36};
constexpr uint32_t kOrder28[] = {0xCD69E7E, 0x9AD7C7D, 0x37AB8FB, 0x6D571F7, 0xD8AE3EF, 0xB3587DF, 0x66B4F3F,
                                 0xB467F43, 0x6ACBE87, 0xD593D8E, 0xAB27B9C, 0x564F7B8, 0xAC9AFF0, 0x5B31FE1,
                                 0x87FB325, 0x0FF66CA, 0x1DECD95, 0x39DDB2A, 0x71BF654, 0xE17ECA9, 0xC2FD9D2,
                                 0xFCF1299, 0xFBE2532, 0xF7C4AE4, 0xEF8D549, 0xDF1EA13, 0xBE3D4A6, 0x7E7A94C};

/// Multiplies the matrix into the second last axis of `runs`.
array mixed(const array& runs, std::span<const uint32_t> rows, Where s) {
  const auto order = static_cast<int64_t>(rows.size());
  std::vector<float> signs;
  for (const uint32_t row : rows) {
    for (int64_t column = 0; column < order; ++column) signs.push_back((row >> column & 1) != 0 ? -1 : 1);
  }
  return matmul(array(signs, {order, order}, runs.dtype()), runs, s);
}

array transformed(const array& a, double scale, Dtype dtype, Where s) {
  const auto by_kernel = [&](const array& rows, Dtype result) {
    return ops::call("hadamard_transform", std::make_shared<Family>(family::Hadamard{scale}), {rows}, result,
                     rows.shape(), s);
  };
  // The matrix is the Kronecker product of one of order `outer` and one that the kernel can take.
  const Dtype wide = widened(a.dtype());
  const int64_t length = a.shape(-1);
  const int64_t power = length & -length;
  const int64_t inner = std::min(power == length ? power : power / 4,
                                 family::Hadamard::kMostRowBytes / static_cast<int64_t>(size_of(wide)));
  const int64_t outer = length / inner;
  if (outer == 1) return by_kernel(a, dtype);
  const array runs = by_kernel(reshape(a, {-1, outer, inner}, s), wide);
  const array whole = outer == 12   ? mixed(runs, kOrder12, s)
                      : outer == 20 ? mixed(runs, kOrder20, s)
                      : outer == 28 ? mixed(runs, kOrder28, s)
                                    : swapaxes(transformed(swapaxes(runs, 1, 2, s), 1, wide, s), 1, 2, s);
  return astype(reshape(whole, a.shape(), s), dtype, s);
}

}  // namespace

array hadamard_transform(const array& a, std::optional<double> scale, Where s) {
  if (a.dtype() == complex64) fail("hadamard_transform: expected real values, got complex64");
  array values = is_floating(a.dtype()) ? a : astype(a, float32, s);
  if (a.size() == 0) return values;
  const int64_t length = a.ndim() == 0 ? 1 : a.shape(-1);
  const int64_t odd = length / (length & -length);
  if (odd > 7 || (odd > 1 && length % 4 != 0)) {
    fail("hadamard_transform: the last axis must be a power of two times 1, 12, 20 or 28, got shape {}",
         to_string(a.shape()));
  }
  const double factor = scale.value_or(1 / std::sqrt(static_cast<double>(length)));
  return reshape(transformed(reshape(values, {-1, length}, s), factor, values.dtype(), s), a.shape(), s);
}

}  // namespace wootz
