// Each of these is composed, and becomes one row kernel with whatever surrounds it.

#include "wootz/norms.h"

#include "ops/common.h"
#include "wootz/transforms.h"

namespace wootz {
namespace {

Dtype inexact_dtype(const array& a) { return is_inexact(a.dtype()) ? a.dtype() : float32; }

/// What is taken off so that no power overflows. It cancels, so it has no derivative.
array shift_of(const array& x, const std::optional<Axes>& axes, Where s) {
  return stop_gradient(max(real(x, s), axes, true, s));
}

/// The dtype of a norm's result. Its weight and bias, where given, have one element for each feature.
Dtype norm_dtype(std::string_view op, const array& x, const std::optional<array>& weight,
                 const std::optional<array>& bias) {
  if (x.ndim() == 0) fail("{}: expected at least one axis, got a 0-d array", op);
  Dtype dtype = x.dtype();
  for (const auto& [role, given] : {std::pair{"weight", &weight}, {"bias", &bias}}) {
    if (!*given) continue;
    if ((*given)->shape() != Shape{x.shape(-1)}) {
      fail("{}: expected a {} of shape ({},) for x of shape {}, got {}", op, role, x.shape(-1),
           to_string(x.shape()), to_string((*given)->shape()));
    }
    dtype = promote_types(dtype, (*given)->dtype());
  }
  if (!is_floating(dtype)) fail("{}: expected a real floating-point dtype, got {}", op, dtype);
  return dtype;
}

array normalized(const array& x, const std::optional<array>& weight, double eps, Where s) {
  const array spread = add(mean(square(x, s), Axes{-1}, true, s), array(eps, x.dtype()), s);
  const array unit = multiply(x, rsqrt(spread, s), s);
  return weight ? multiply(unit, *weight, s) : unit;
}

}  // namespace

array softmax(const array& a, const std::optional<Axes>& axes, Where s) {
  ops::axis_bits("softmax", axes, a.ndim());
  const Dtype dtype = inexact_dtype(a);
  if (a.size() == 0) return astype(a, dtype, s);
  const array x = astype(a, widened(dtype), s);
  const array powers = exp(subtract(x, shift_of(x, axes, s), s), s);
  return astype(multiply(powers, reciprocal(sum(powers, axes, true, s), s), s), dtype, s);
}

array logsumexp(const array& a, const std::optional<Axes>& axes, bool keepdims, Where s) {
  ops::axis_bits("logsumexp", axes, a.ndim());
  const Dtype dtype = inexact_dtype(a);
  const array x = astype(a, widened(dtype), s);
  if (a.size() == 0) return astype(log(sum(x, axes, keepdims, s), s), dtype, s);
  const array largest = shift_of(x, axes, s);
  const array shift = where(isfinite(largest, s), largest, array(0.0F), s);
  const array result = add(log(sum(exp(subtract(x, shift, s), s), axes, true, s), s), shift, s);
  return astype(keepdims ? result : squeeze(result, axes, s), dtype, s);
}

array fast::cross_entropy(const array& logits, const array& targets, Where s) {
  if (logits.ndim() == 0 || logits.shape(-1) == 0 || logits.dtype() == complex64)
    fail("cross_entropy: expected real logits of at least one class, got {} of shape {}", logits.dtype(),
         to_string(logits.shape()));
  const Shape examples(logits.shape().begin(), logits.shape().end() - 1);
  if (targets.shape() != examples)
    fail("cross_entropy: expected targets of shape {}, got {}", to_string(examples),
         to_string(targets.shape()));
  const array x = astype(logits, widened(inexact_dtype(logits)), s);
  const array shifted = subtract(x, shift_of(x, Axes{-1}, s), s);
  // The gather only checks and wraps the targets. A comparison picks, since its gradient fuses.
  const array classes = ops::iota(x.shape(-1), s);
  const array checked = take(classes, ops::index_array("cross_entropy", targets, s), 0, s);
  const array picked = where(equal(classes, expand_dims(checked, {-1}, s), s), shifted, array(0.0F), s);
  return subtract(log(sum(exp(shifted, s), Axes{-1}, false, s), s), sum(picked, Axes{-1}, false, s), s);
}

array fast::rms_norm(const array& x, const std::optional<array>& weight, double eps, Where s) {
  const Dtype dtype = norm_dtype("rms_norm", x, weight, {});
  return astype(normalized(astype(x, widened(dtype), s), weight, eps, s), dtype, s);
}

array fast::layer_norm(const array& x, const std::optional<array>& weight, const std::optional<array>& bias,
                       double eps, Where s) {
  const Dtype dtype = norm_dtype("layer_norm", x, weight, bias);
  const array wide = astype(x, widened(dtype), s);
  const array scaled = normalized(subtract(wide, mean(wide, Axes{-1}, true, s), s), weight, eps, s);
  return astype(bias ? add(scaled, *bias, s) : scaled, dtype, s);
}

}  // namespace wootz
