#include "ops/attention.h"

#include <limits>
#include <utility>

#include "kernel/attention.h"
#include "kernel/families.h"
#include "ops/call.h"
#include "wootz/attention.h"

namespace wootz {
namespace {

constexpr std::string_view kOp = "scaled_dot_product_attention";

void check_shapes(const array& q, const array& k, const array& v) {
  const auto expect = [&](bool holds, std::string_view what) {
    if (holds) return;
    fail("{}: expected {}, got q of shape {}, k of shape {} and v of shape {}", kOp, what,
         to_string(q.shape()), to_string(k.shape()), to_string(v.shape()));
  };
  expect(q.ndim() == 4 && k.ndim() == 4 && v.ndim() == 4, "the axes (batch, heads, positions, features)");
  expect(q.shape(0) == k.shape(0) && q.shape(0) == v.shape(0), "one batch size");
  expect(q.shape(3) == k.shape(3), "as many features in q as in k");
  expect(k.shape(1) == v.shape(1) && k.shape(2) == v.shape(2), "the same heads and positions in k and v");
  expect(q.shape(1) == 0 || (k.shape(1) > 0 && q.shape(1) % k.shape(1) == 0),
         "the heads of q to be a multiple of those of k");
}

/// Scores that are given as an array, in the dtype of the result.
array scores_as(std::string_view role, const array& scores, Dtype dtype, Where s) {
  if (promote_types(scores.dtype(), dtype) != dtype)
    fail("{}: the dtype of {} must promote to that of the result, {}, got {}", kOp, role, dtype,
         scores.dtype());
  return astype(scores, dtype, s);
}

}  // namespace

array fast::scaled_dot_product_attention(const array& q, const array& k, const array& v, double scale,
                                         const AttentionOptions& options, Where s) {
  check_shapes(q, k, v);
  const Dtype dtype = promote_types(promote_types(q.dtype(), k.dtype()), v.dtype());
  if (!is_floating(dtype))
    fail("{}: expected real floats, got {}, {} and {}", kOp, q.dtype(), k.dtype(), v.dtype());
  if (options.window_size < 1 && options.window_size != -1)
    fail("{}: window_size must be positive, or -1 for no window, got {}", kOp, options.window_size);
  const int64_t batch = q.shape(0), heads = q.shape(1), queries = q.shape(2), keys = k.shape(2);

  std::vector<array> inputs{astype(q, dtype, s), astype(k, dtype, s), astype(v, dtype, s)};
  if (const std::optional<array>& mask = options.mask) {
    inputs.push_back(ops::broadcast_for(
        kOp, "the mask", mask->dtype() == bool_ ? *mask : scores_as("the mask", *mask, dtype, s),
        {batch, heads, queries, keys}, s));
  }
  if (const std::optional<array>& sinks = options.sinks) {
    if (sinks->shape() != Shape{heads})
      fail("{}: expected a sink for each of {} heads, got shape {}", kOp, heads, to_string(sinks->shape()));
    inputs.push_back(broadcast_to(scores_as("the sinks", *sinks, dtype, s), {batch, heads}, s));
  }
  if (v.size() == 0 || heads == 0 || queries == 0)
    return zeros({batch, heads, queries, v.shape(3)}, dtype, s);
  if (q.shape(3) == 0) {
    inputs[0] = zeros({batch, heads, queries, 1}, dtype, s);
    inputs[1] = zeros({batch, k.shape(1), keys, 1}, dtype, s);
  }

  // Kernels find the largest score and hide keys before they scale, so the scale must keep order.
  if (scale < 0) inputs[0] = negative(inputs[0], s);
  scale = std::abs(scale);
  if (!std::isnormal(static_cast<float>(scale)))
    inputs[0] = multiply(inputs[0], weak_scalar(std::exchange(scale, 1), dtype), s);
  return ops::attention({.scale = scale,
                         .window = options.window_size,
                         .causal = options.causal,
                         .masked = options.mask.has_value(),
                         .sinks = options.sinks.has_value()},
                        inputs, s)[0];
}

std::vector<array> ops::attention(const family::Attention& parameters, const std::vector<array>& inputs,
                                  Where s) {
  const Dtype dtype = inputs[0].dtype();
  Shape out = inputs[0].shape(), statistics = out;
  out[3] = inputs[2].shape(3);
  statistics[3] = 2;
  return call(kOp, std::make_shared<Family>(Family{parameters}), inputs,
              {{dtype, std::move(out)}, {widened(dtype), std::move(statistics)}}, s);
}

std::vector<array> ops::attention_backward(const family::Attention& parameters,
                                           const std::vector<array>& inputs, const array& out,
                                           const array& statistics, const array& cotangent, Where s) {
  const Dtype dtype = out.dtype(), wide = widened(dtype);
  family::Attention backward = parameters;
  backward.backward = true;
  std::vector<array> all = inputs;
  all.insert(all.end(), {out, statistics, astype(cotangent, dtype, s)});
  std::vector<array> gradients =
      call(kOp, std::make_shared<Family>(Family{backward}), all,
           {{dtype, inputs[0].shape()}, {dtype, inputs[1].shape()}, {dtype, inputs[2].shape()}}, s);
  if (parameters.sinks) {
    const std::vector<array> largest_and_factor = split(statistics, 2, 3, s);
    const array sinks = expand_dims(astype(inputs.back(), wide, s), {2, 3}, s);
    const array weights =
        multiply(exp(subtract(sinks, largest_and_factor[0], s), s), largest_and_factor[1], s);
    const array terms = multiply(multiply(astype(out, wide, s), astype(cotangent, wide, s), s), weights, s);
    gradients.push_back(astype(negative(sum(terms, Axes{2, 3}, false, s), s), dtype, s));
  }
  return gradients;
}

array ops::composed_attention(const family::Attention& parameters, const std::vector<array>& inputs,
                              Where s) {
  const Dtype dtype = inputs[0].dtype(), wide = widened(dtype);
  const auto widen = [&](const array& a) { return astype(a, wide, s); };
  const auto number = [&](double value) { return weak_scalar(value, wide); };
  const auto with_shared_heads = [&](const array& grouped, const array& shared) {
    const array product = matmul(reshape(grouped, {shared.shape(0), shared.shape(1), -1, shared.shape(2)}, s),
                                 widen(shared), s);
    return reshape(product, {grouped.shape(0), grouped.shape(1), grouped.shape(2), -1}, s);
  };
  const array hidden = number(-std::numeric_limits<double>::infinity());

  array scores = multiply(with_shared_heads(widen(inputs[0]), swapaxes(inputs[1], 2, 3, s)),
                          number(parameters.scale), s);
  const int64_t queries = scores.shape(2), keys = scores.shape(3);
  if (parameters.masked)
    scores = inputs[3].dtype() == bool_ ? where(inputs[3], scores, hidden, s) : add(scores, inputs[3], s);
  if (parameters.causal || parameters.window > 0) {
    const Band band(parameters, queries, keys);
    const array seen =
        greater(tri(queries, keys, band.highest, bool_, s), tri(queries, keys, band.lowest - 1, bool_, s), s);
    scores = where(seen, scores, hidden, s);
  }

  const array sinks = parameters.sinks ? expand_dims(widen(inputs.back()), {2, 3}, s) : hidden;
  array largest = maximum(max(scores, Axes{3}, true, s), sinks, s);
  largest = where(equal(largest, hidden, s), number(0), largest, s);
  const array weights = exp(subtract(scores, largest, s), s);
  const array total = add(sum(weights, Axes{3}, true, s), exp(subtract(sinks, largest, s), s), s);
  const array divisor = where(equal(total, number(0), s), number(1), total, s);
  return astype(divide(with_shared_heads(weights, inputs[2]), divisor, s), dtype, s);
}

}  // namespace wootz
