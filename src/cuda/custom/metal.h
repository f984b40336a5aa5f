#pragma once

// Metal's shading language as the C++ that `kernels/metal.cuh` expects. No token leaves its line.

#include "cuda/custom/tokens.h"

namespace wootz::cuda {

/// What a kernel's arrays and template arguments hold.
struct TypesInUse {
  bool halves = false;
  bool doubles = false;
};

/// Rewrites address spaces, attributes, literals, swizzles and directives. Throws std::runtime_error,
/// after `title`, for what has no counterpart.
void rewrite_metal_words(std::string_view title, const Tokens& header, const Tokens& body, TypesInUse types);

/// Then, where the GPU might not, has the kernel keep track of the threads that are together. Returns
/// whether it does. `body` is in its braces.
bool track_metal_lanes(std::string_view title, const Tokens& header, const Tokens& body);

/// Metal overloads on address spaces, so a header often has one function for `device` and for `constant`.
/// This comes last.
void drop_equal_overloads(const Tokens& header);

}  // namespace wootz::cuda
