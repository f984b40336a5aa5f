#pragma once

#include <fmt/format.h>
#include <nanobind/nanobind.h>

namespace wootz::python {

/// Raises ValueError, or what `kError` makes, such as `nb::type_error`.
template <nanobind::builtin_exception (*kError)(const char*) = nanobind::value_error, class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw kError(fmt::format(message, std::forward<Args>(args)...).c_str());
}

}  // namespace wootz::python
