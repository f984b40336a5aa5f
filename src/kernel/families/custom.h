#pragma once

#include "kernel/call.h"
#include "wootz/custom_kernel.h"

namespace wootz {

/// A user's kernel, as it was given.
struct CustomCode {
  enum class Language : uint8_t { Metal, Cuda, Compiled };

  /// How errors name it: "metal_kernel 'scale'".
  std::string title() const;

  Language language;
  std::string name;
  /// Compiled code has no names for its arrays, and no header.
  std::vector<std::string> input_names, output_names;
  std::string source, header;
  bool row_contiguous = true, atomic_outputs = false, fast_math = false;
  int shared_bytes = 0;
  /// Of all the above, so that a kernel that is made again for each call finds its plans.
  std::array<int64_t, 2> digest{};
};

/// `code` with its digest.
std::shared_ptr<const CustomCode> sealed(CustomCode code);

}  // namespace wootz

namespace wootz::family {

/// Inputs: the user's arrays, with one zero in place of an empty one. For compiled code, its
/// scalars follow, as constants of 64 bits. If that makes none, there is one bool that nothing reads.
struct Custom {
  std::string_view name() const { return code->name; }
  Need need(size_t input) const;
  Shape key() const;
  /// No larger than the grid.
  std::array<int64_t, 3> threadgroup() const;

  std::shared_ptr<const CustomCode> code;
  fast::KernelCall call;
  /// Of the user's arrays.
  std::vector<Shape> input_shapes;
};

}  // namespace wootz::family
