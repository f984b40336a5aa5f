#pragma once

#include "wootz/ops.h"

namespace wootz {

// A plain number beside an array is weak, as in Python: `x * 0.5` has the dtype of a float `x`.
#define WOOTZ_OPERATOR(symbol, function)                                                  \
  inline array operator symbol(const array& a, const array& b) { return function(a, b); } \
  template <Element T>                                                                    \
  array operator symbol(const array& a, T b) {                                            \
    return function(a, weak_scalar(b, a.dtype()));                                        \
  }                                                                                       \
  template <Element T>                                                                    \
  array operator symbol(T a, const array& b) {                                            \
    return function(weak_scalar(a, b.dtype()), b);                                        \
  }

WOOTZ_OPERATOR(+, add)
WOOTZ_OPERATOR(-, subtract)
WOOTZ_OPERATOR(*, multiply)
WOOTZ_OPERATOR(/, divide)
WOOTZ_OPERATOR(%, remainder)
WOOTZ_OPERATOR(==, equal)
WOOTZ_OPERATOR(!=, not_equal)
WOOTZ_OPERATOR(<, less)
WOOTZ_OPERATOR(<=, less_equal)
WOOTZ_OPERATOR(>, greater)
WOOTZ_OPERATOR(>=, greater_equal)
WOOTZ_OPERATOR(&, bitwise_and)
WOOTZ_OPERATOR(|, bitwise_or)
WOOTZ_OPERATOR(^, bitwise_xor)
WOOTZ_OPERATOR(<<, left_shift)
WOOTZ_OPERATOR(>>, right_shift)
WOOTZ_OPERATOR(&&, logical_and)
WOOTZ_OPERATOR(||, logical_or)
#undef WOOTZ_OPERATOR

inline array operator-(const array& a) { return negative(a); }
inline array operator~(const array& a) { return bitwise_invert(a); }
inline array operator!(const array& a) { return logical_not(a); }

}  // namespace wootz
