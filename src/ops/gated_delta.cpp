#include "ops/families.h"
#include "wootz/attention.h"

namespace wootz::fast {
namespace {

constexpr std::string_view kOp = "gated_delta_update";

void require_shape(std::string_view role, const array& a, const Shape& shape) {
  if (a.shape() != shape)
    fail("{}: expected {} of shape {}, got {}", kOp, role, to_string(shape), to_string(a.shape()));
}

}  // namespace

std::pair<array, array> gated_delta_update(const array& q, const array& k, const array& v, const array& gamma,
                                           const array& beta, const std::optional<array>& initial_state,
                                           const std::optional<array>& mask, Where s) {
  if (q.ndim() != 4 || v.ndim() != 4 || q.shape(2) == 0 || v.shape(2) % q.shape(2) != 0)
    fail("{}: expected q and v of 4 axes, with as many heads of v for each of q, got shapes {} and {}", kOp,
         to_string(q.shape()), to_string(v.shape()));
  const Dtype dtype = promote_types(promote_types(q.dtype(), k.dtype()), v.dtype()), wide = widened(dtype);
  if (!is_floating(dtype)) fail("{}: expected a real floating-point dtype, got {}", kOp, dtype);
  const int64_t batch = q.shape(0), positions = q.shape(1), key_features = q.shape(3), heads = v.shape(2);
  const Shape gates{batch, positions, heads}, state_shape{batch, heads, v.shape(3), key_features};
  require_shape("k", k, q.shape());
  require_shape("v", v, {batch, positions, heads, v.shape(3)});
  require_shape("gamma", gamma, gamma.ndim() == 4 ? Shape{batch, positions, heads, key_features} : gates);
  require_shape("beta", beta, gates);
  if (initial_state) require_shape("initial_state", *initial_state, state_shape);
  if (mask) require_shape("mask", *mask, {batch, positions});

  // The state has the heads of each key on an axis of their own, so that nothing is repeated.
  const int64_t key_heads = q.shape(2), sharing = heads / key_heads;
  const auto at = [&](const array& a, int64_t position, const Shape& shape, Dtype type) {
    return astype(reshape(ops::slice_axis(a, 1, position, position + 1, s), shape, s), type, s);
  };
  const Shape of_key{batch, key_heads, 1, 1, key_features},
      of_value{batch, key_heads, sharing, v.shape(3), 1};
  const Shape of_share{batch, key_heads, sharing, 1, 1},
      of_decay{batch, key_heads, sharing, 1, gamma.ndim() == 4 ? key_features : 1};
  const auto read = [&](const array& state, const array& key) {
    return sum(multiply(state, key, s), Axes{-1}, true, s);
  };

  array state = reshape(initial_state ? astype(*initial_state, wide, s) : zeros(state_shape, wide, s),
                        {batch, key_heads, sharing, v.shape(3), key_features}, s);
  std::vector<array> outputs;
  for (int64_t i = 0; i < positions; ++i) {
    const array key = at(k, i, of_key, wide);
    const array faded = multiply(state, at(gamma, i, of_decay, wide), s);
    const array error = subtract(at(v, i, of_value, wide), read(faded, key), s);
    const array next = add(faded, multiply(multiply(error, at(beta, i, of_share, wide), s), key, s), s);
    const auto if_shown = [&](const array& value, const array& other) {
      return mask ? where(at(*mask, i, {batch, 1, 1, 1, 1}, bool_), value, other, s) : value;
    };
    state = if_shown(next, state);
    const array output = if_shown(read(state, at(q, i, of_key, wide)), array(0.0F));
    outputs.push_back(reshape(astype(output, dtype, s), {batch, 1, heads, v.shape(3)}, s));
  }
  return {positions > 0 ? concatenate(outputs, 1, s) : zeros(v.shape(), dtype, s),
          reshape(state, state_shape, s)};
}

}  // namespace wootz::fast
