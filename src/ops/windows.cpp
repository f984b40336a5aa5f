#include <numbers>

#include "ops/common.h"
#include "runtime/runtime.h"
#include "wootz/algebra.h"

namespace wootz {
namespace {

/// `shape` of evenly spaced points from -1 to 1, computed in float64.
template <class Function>
array window(int64_t length, Where s, Function shape) {
  if (length <= 1) return ones({std::max<int64_t>(length, 0)}, float32, s);
  const Stream stream = to_stream(s);
  const runtime::StreamOverride here(stream);
  return astype(shape(arange(1 - length, length, 2, float64) / static_cast<double>(length - 1)), float32);
}

array cosines(int64_t length, double constant, double first, double second, Where s) {
  return window(length, s, [&](const array& x) {
    return constant + first * cos(std::numbers::pi * x) + second * cos(2 * std::numbers::pi * x);
  });
}

}  // namespace

array bartlett(int64_t length, Where s) {
  return window(length, s, [](const array& x) { return 1 - abs(x); });
}
array blackman(int64_t length, Where s) { return cosines(length, 0.42, 0.5, 0.08, s); }
array hamming(int64_t length, Where s) { return cosines(length, 0.54, 0.46, 0, s); }
array hanning(int64_t length, Where s) { return cosines(length, 0.5, 0.5, 0, s); }

}  // namespace wootz
