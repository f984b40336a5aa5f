#pragma once

#include "wootz/dtype.h"

namespace wootz {

/// Calls `f` with a zero of the C++ type that stores `dtype`.
template <class F>
decltype(auto) with_element_type(Dtype dtype, F&& f) {
  switch (dtype) {
    case bool_: return f(bool{});
    case uint8: return f(uint8_t{});
    case uint16: return f(uint16_t{});
    case uint32: return f(uint32_t{});
    case uint64: return f(uint64_t{});
    case int8: return f(int8_t{});
    case int16: return f(int16_t{});
    case int32: return f(int32_t{});
    case int64: return f(int64_t{});
    case float16: return f(float16_t{});
    case float32: return f(float{});
    case float64: return f(double{});
    case bfloat16: return f(bfloat16_t{});
    default: return f(complex64_t{});
  }
}

/// Calls `f` with a zero of the unsigned type of `bytes` bytes.
template <class F>
decltype(auto) with_word_type(size_t bytes, F&& f) {
  switch (bytes) {
    case 1: return f(uint8_t{});
    case 2: return f(uint16_t{});
    case 4: return f(uint32_t{});
    default: return f(uint64_t{});
  }
}

/// The type of at least 32 bits in which values of `dtype` are computed and accumulated.
constexpr Dtype widened(Dtype dtype) {
  if (size_of(dtype) >= 4) return dtype;
  if (is_half(dtype)) return float32;
  return is_unsigned(dtype) ? uint32 : int32;
}

}  // namespace wootz
