// CUDA's half types for a user's kernel, with the functions that would else be ambiguous for them.

#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace wootz {

// clang-format off
template <class T> constexpr bool kIsHalf = false;
template <> constexpr bool kIsHalf<__half> = true;
template <> constexpr bool kIsHalf<__nv_bfloat16> = true;

}  // namespace wootz

#define WOOTZ_THROUGH_FLOAT(name)                                                    \
  template <class T, class... More>                                                  \
    requires(wootz::kIsHalf<T> && (wootz::kIsHalf<More> && ...))                     \
  __forceinline__ T name(T x, More... more) { return T(name(float(x), float(more)...)); }
#define WOOTZ_FOUR(a, b, c, d) \
  WOOTZ_THROUGH_FLOAT(a) WOOTZ_THROUGH_FLOAT(b) WOOTZ_THROUGH_FLOAT(c) WOOTZ_THROUGH_FLOAT(d)
WOOTZ_FOUR(abs, fabs, min, max) WOOTZ_FOUR(ceil, floor, rint, trunc) WOOTZ_FOUR(exp, exp2, expm1, erf)
WOOTZ_FOUR(log, log2, log10, log1p) WOOTZ_FOUR(sqrt, rsqrt, pow, fma) WOOTZ_FOUR(sin, cos, tan, atan2)
WOOTZ_FOUR(asin, acos, atan, fmod) WOOTZ_FOUR(sinh, cosh, tanh, round) WOOTZ_FOUR(asinh, acosh, atanh, copysign)
    // clang-format on
