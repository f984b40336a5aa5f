#pragma once

// Forms of a kernel that the machine runs faster than the one that the planner gives.

#include <optional>

#include "kernel/fused.h"

namespace wootz::cpu {

/// Complex sums, differences and products come as real ops on their parts. This makes each one op on
/// complex64 again, with no need to split and join its operands. Elementwise, the bits are the same.
FusedKernel with_complex_ops(FusedKernel kernel);

/// Writes out a few trailing elements, such as a pooling window or a pixel's channels, as values of
/// their own, where that pays. The result is then a map, which does once what those elements share.
FusedKernel with_short_rows_unrolled(FusedKernel kernel);

/// An index that only counts, and stays in range, needs no check. Such are those beside a `take_along_axis`.
FusedKernel with_counters_located(FusedKernel kernel);

/// Has extremes read bytes that were widened for them, if all the work along a row fits lanes of a byte.
std::optional<FusedKernel> with_byte_folds(FusedKernel kernel);

/// Without the values that no store needs.
FusedKernel without_unused(FusedKernel kernel);

}  // namespace wootz::cpu
