#pragma once

#include <fmt/format.h>
#include <nanobind/nanobind.h>

namespace wootz::python {

/// Raises ValueError, or what `kError` makes, such as `nb::type_error`.
template <nanobind::builtin_exception (*kError)(const char*) = nanobind::value_error, class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw kError(fmt::format(message, std::forward<Args>(args)...).c_str());
}

/// `nb::cast`, with an error that says what `op` expected.
template <class T>
T cast_for(std::string_view op, std::string_view expected, nanobind::handle value) {
  try {
    return nanobind::cast<T>(value);
  } catch (const nanobind::cast_error&) {
    refuse<nanobind::type_error>("{}: expected {}, got {}", op, expected, nanobind::repr(value).c_str());
  }
}

}  // namespace wootz::python
