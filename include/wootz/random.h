#pragma once

#include "wootz/ops.h"

// MLX's Threefry streams. A key is two uint32 words. A function that is given none splits one off
// the calling thread's own key. Parameters broadcast to the shape.
namespace wootz::random {

using Key = const std::optional<array>&;

array key(uint64_t seed);
/// `count` new keys, as rows.
array split(const array& key, int64_t count = 2, Where s = {});

/// The calling thread's own key. Until it is set, it comes from the system's entropy.
array state();
void set_state(const array& key);
void seed(uint64_t seed);

/// Words of 32 random bits.
array bits(const Shape& shape, Key key = {}, Where s = {});
/// From `low` to below `high`.
array uniform(const array& low, const array& high, const Shape& shape = {}, Dtype dtype = float32,
              Key key = {}, Where s = {});
array randint(const array& low, const array& high, const Shape& shape = {}, Dtype dtype = int32, Key key = {},
              Where s = {});
array normal(const Shape& shape = {}, Dtype dtype = float32, const std::optional<array>& loc = {},
             const std::optional<array>& scale = {}, Key key = {}, Where s = {});
/// Standard normal values between the bounds, whose shape is the default.
array truncated_normal(const array& lower, const array& upper, const std::optional<Shape>& shape = {},
                       Dtype dtype = float32, Key key = {}, Where s = {});
/// `mean` is (..., n) and `cov` (..., n, n), symmetric and positive semidefinite. `shape` is the
/// shape of the draws, without n.
array multivariate_normal(const array& mean, const array& cov, const Shape& shape = {}, Dtype dtype = float32,
                          Key key = {}, Where s = {});
/// True with probability `p`, whose shape is the default.
array bernoulli(const array& p, const std::optional<Shape>& shape = {}, Key key = {}, Where s = {});
array gumbel(const Shape& shape = {}, Dtype dtype = float32, Key key = {}, Where s = {});
array laplace(const Shape& shape = {}, Dtype dtype = float32, double loc = 0, double scale = 1, Key key = {},
              Where s = {});
/// Positions along `axis`, drawn with the probabilities `softmax(logits)`. The other axes of
/// `logits` broadcast to `shape`; or `samples` adds a last axis of that many draws.
array categorical(const array& logits, int axis = -1, const std::optional<Shape>& shape = {},
                  std::optional<int64_t> samples = {}, Key key = {}, Where s = {});
/// 0 to `count - 1`, shuffled.
array permutation(int64_t count, Key key = {}, Where s = {});
array permutation(const array& a, int axis = 0, Key key = {}, Where s = {});

}  // namespace wootz::random
