#pragma once

#include <memory>

#include "kernel/backend.h"

namespace wootz::cuda {

/// Unscaled transforms of `count` lines of `n`. A real inverse one overwrites its input.
struct LibraryTransform {
  bool inverse, real;
  int64_t n, count;
  /// Whether the lines are the columns of a matrix, and not its rows.
  bool columns;
  /// Each starts on a multiple of 8 bytes.
  Operand from, to;
  /// Where its own part of the workspace starts.
  int64_t scratch_offset;
};

std::unique_ptr<Executable> prepare_transform(const LibraryTransform& transform);

}  // namespace wootz::cuda
