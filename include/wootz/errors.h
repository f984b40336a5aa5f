#pragma once

#include <stdexcept>
#include <string>

// Any other bad argument throws std::invalid_argument, and an index out of range std::out_of_range.
namespace wootz {

/// An axis that the array does not have.
class AxisError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// A file that cannot be opened, read or written, or that is not what it claims to be.
class FileError : public std::runtime_error {
 public:
  explicit FileError(const std::string& message, int code = 0) : std::runtime_error(message), code_(code) {}
  /// The system's `errno`, or 0 if the fault is in the contents.
  int code() const { return code_; }

 private:
  int code_;
};

}  // namespace wootz
