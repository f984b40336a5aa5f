#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>

#include "wootz/dtype.h"
#include "wootz/shape.h"

namespace wootz {

inline std::string_view format_as(Dtype dtype) { return to_string(dtype); }

/// Throws `Error`. In Python, std::invalid_argument is ValueError and std::out_of_range IndexError.
template <class Error = std::invalid_argument, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

[[noreturn]] inline void fail_index(std::string_view op, int64_t index, int64_t size) {
  fail<std::out_of_range>("{}: index {} is out of range for an axis of size {}", op, index, size);
}

}  // namespace wootz
