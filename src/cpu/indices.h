#pragma once

#include "core/error.h"
#include "kernel/kernel.h"

namespace wootz::cpu {

/// Element `at` of an array of 32- or 64-bit integers. A uint64 that int64 cannot hold saturates.
inline int64_t integer_at(const char* data, Dtype dtype, int64_t at) {
  switch (dtype) {
    case int32: return reinterpret_cast<const int32_t*>(data)[at];
    case uint32: return reinterpret_cast<const uint32_t*>(data)[at];
    case int64: return reinterpret_cast<const int64_t*>(data)[at];
    default:
      return static_cast<int64_t>(std::min<uint64_t>(reinterpret_cast<const uint64_t*>(data)[at], INT64_MAX));
  }
}

/// `index` counted from the front. Throws if it is out of range.
inline int64_t checked_index(std::string_view op, int64_t index, int64_t size) {
  if (index < -size || index >= size) fail_index(op, index, size);
  return index < 0 ? index + size : index;
}

}  // namespace wootz::cpu
