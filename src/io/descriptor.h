#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "wootz/io.h"

namespace wootz::io {

/// Throws a FileError for the system call that has just failed.
[[noreturn]] inline void fail_to(std::string_view verb, const std::filesystem::path& path, int code = errno) {
  throw FileError(fmt::format("cannot {} {}: {}", verb, path.native(), std::generic_category().message(code)),
                  code);
}

/// An open file, closed when it dies.
struct Descriptor {
  explicit Descriptor(int number = -1) : number(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }

  int number;
};

}  // namespace wootz::io
