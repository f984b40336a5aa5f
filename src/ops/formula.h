#pragma once

#include "ops/common.h"

namespace wootz::ops {

/// An array that knows the stream to work on, so that a long formula can be written with operators.
struct Formula {
  Formula with(array other) const { return {std::move(other), stream}; }
  /// A number of this dtype.
  Formula number(Scalar value) const { return with(array(value, values.dtype())); }
  Formula as(Dtype dtype) const { return with(astype(values, dtype, stream)); }

#define WOOTZ_UNARY(name, function) \
  friend Formula name(const Formula& a) { return a.with(wootz::function(a.values, a.stream)); }
#define WOOTZ_BINARY(name, function)                                                     \
  friend Formula name(const Formula& a, const Formula& b) {                              \
    return a.with(wootz::function(a.values, b.values, a.stream));                        \
  }                                                                                      \
  friend Formula name(const Formula& a, Element auto b) { return name(a, a.number(b)); } \
  friend Formula name(Element auto a, const Formula& b) { return name(b.number(a), b); }

  // clang-format off
  WOOTZ_UNARY(operator-, negative)     WOOTZ_UNARY(abs, abs)                WOOTZ_UNARY(square, square)
  WOOTZ_UNARY(rint, rint)              WOOTZ_UNARY(floor, floor)            WOOTZ_UNARY(ceil, ceil)
  WOOTZ_UNARY(log, log)                WOOTZ_UNARY(log1p, log1p)            WOOTZ_UNARY(expm1, expm1)
  WOOTZ_UNARY(sqrt, sqrt)
  WOOTZ_UNARY(log2, log2)              WOOTZ_BINARY(minimum, minimum)       WOOTZ_BINARY(maximum, maximum)
  WOOTZ_BINARY(operator+, add)         WOOTZ_BINARY(operator-, subtract)    WOOTZ_BINARY(operator*, multiply)
  WOOTZ_BINARY(operator/, divide)      WOOTZ_BINARY(operator<, less)        WOOTZ_BINARY(operator>, greater)
  WOOTZ_BINARY(equal, equal)           WOOTZ_BINARY(operator&, bitwise_and) WOOTZ_BINARY(operator|, bitwise_or)
  WOOTZ_BINARY(operator<<, left_shift) WOOTZ_BINARY(operator>>, right_shift)
  // clang-format on
#undef WOOTZ_UNARY
#undef WOOTZ_BINARY

                                  friend Formula
      where(const Formula& condition, const Formula& a, const Formula& b) {
    return a.with(wootz::where(condition.values, a.values, b.values, a.stream));
  }

  array values;
  Stream stream;
};

}  // namespace wootz::ops
