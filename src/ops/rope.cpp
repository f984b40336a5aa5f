#include <cmath>
#include <numbers>

#include "ops/families.h"
#include "wootz/norms.h"

namespace wootz {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

void check_rope(const array& a, int64_t dims, std::optional<double> base, const array& offset,
                const std::optional<array>& freqs) {
  if (a.ndim() < 3) fail("rope: expected at least 3 axes, got shape {}", to_string(a.shape()));
  if (!is_floating(a.dtype())) fail("rope: expected a real floating-point dtype, got {}", a.dtype());
  if (dims <= 0 || dims % 2 != 0 || dims > a.shape(-1))
    fail("rope: expected even dims from 2 to the {} features, got {}", a.shape(-1), dims);
  if (base.has_value() == freqs.has_value())
    fail("rope: expected either base or freqs, got {}", base ? "both" : "neither");
  if (freqs && freqs->shape() != Shape{dims / 2})
    fail("rope: expected freqs of shape ({},), got {}", dims / 2, to_string(freqs->shape()));
  if (!is_integer(offset.dtype()) || offset.ndim() > 1 ||
      (offset.size() != 1 && offset.size() != a.shape(0))) {
    fail("rope: expected one integer offset, or one for each of {} batches, got {} of shape {}", a.shape(0),
         offset.dtype(), to_string(offset.shape()));
  }
}

}  // namespace

array fast::rope(const array& a, int64_t dims, bool traditional, std::optional<double> base, double scale,
                 const array& offset, const std::optional<array>& freqs, Where s) {
  check_rope(a, dims, base, offset, freqs);
  const Dtype wide = widened(a.dtype());
  const int64_t half = dims / 2;
  const auto exact = [](double value) { return array(value, float64); };
  const auto count = [&](int64_t n) { return astype(ops::iota(n, s), float64, s); };

  // The features become two axes: the pairs, and the two sides of each.
  const int side_axis = traditional ? -1 : -2;
  const array rates =
      freqs ? divide(exact(scale / kTurn), *freqs, s)
            : multiply(exact(scale / kTurn),
                       exp(multiply(count(half), exact(-std::log(*base) / static_cast<double>(half)), s), s),
                       s);
  Shape for_batches(a.ndim() + 1, 1);
  for_batches[0] = offset.size();
  const array positions = add(reshape(offset, for_batches, s), reshape(count(a.shape(-2)), {-1, 1, 1}, s), s);
  // Whole turns are dropped in float64, or far positions would lose most of their digits.
  const array turns = multiply(positions, expand_dims(rates, {side_axis}, s), s);
  const array angles = astype(multiply(subtract(turns, rint(turns, s), s), exact(kTurn), s), wide, s);
  const array signs = reshape(arange(-1, 2, 2, wide, s), traditional ? Shape{2} : Shape{2, 1}, s);

  const array head = ops::slice_axis(a, a.ndim() - 1, 0, dims, s);
  const array x = unflatten(astype(head, wide, s), -1, traditional ? Shape{half, 2} : Shape{2, half}, s);
  const array turned = add(multiply(x, cos(angles, s), s),
                           multiply(flip(x, Axes{side_axis}, s), multiply(sin(angles, s), signs, s), s), s);
  return concatenate({reshape(astype(turned, a.dtype(), s), head.shape(), s),
                      ops::slice_axis(a, a.ndim() - 1, dims, a.shape(-1), s)},
                     -1, s);
}

}  // namespace wootz
