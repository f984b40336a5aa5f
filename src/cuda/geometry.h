#pragma once

// How threads are laid over a fused kernel. These are pure functions of the description.

#include <span>

#include "kernel/fused.h"

namespace wootz::cuda {

/// Division by a run-time constant as a multiply: n / value is (high(n * magic) + n) >> shift,
/// for n from 0 to 2^31 - 1.
struct Divisor {
  int32_t value;
  uint32_t magic;
  uint32_t shift;
};
Divisor make_divisor(int32_t value);

/// Whether sizes or offsets need 64 bits, allowing for the threads that run beyond an end.
bool needs_wide_index(const Shape& shape, std::span<const Strides> strides);

/// The most adjacent elements that a thread can move at once for every access, up to `most`.
int vector_width(const FusedKernel& kernel, int most);

/// Where threads take single elements, the loads that together fill an aligned 16 bytes are made as
/// one. Gives each such load the first of its pack, and other instructions -1.
std::vector<int> neighbouring_loads(const FusedKernel& kernel, int vector);

/// `lanes` threads share each row, and a block has `rows` rows. In one round a thread takes
/// `packs` runs of `vector` adjacent elements.
struct RowGeometry {
  int lanes = 1, rows = 1, vector = 1, packs = 1;
  /// Neighbouring threads take neighbouring rows, not neighbouring elements of one row.
  bool across = false;
  /// Then, if this is set, a run has one element of each of `vector` rows, which count as one row.
  bool abreast = false;
  /// One round covers all that a block has of a row, so values stay in registers between passes.
  bool one_round = false;
  /// Blocks that share a row, and how much of it each one has.
  int64_t splits = 1, split_length = 0;
  int64_t row_tiles = 1;
  /// They form a cluster, and join their totals after every pass.
  bool clustered = false;
  /// Elements beyond the end are computed and dropped, since a branch around each would keep them from
  /// overlapping.
  bool masked = false;

  int threads() const { return lanes * rows; }
  int64_t round() const { return int64_t{lanes} * vector * packs; }
  int64_t blocks() const { return row_tiles * splits; }
};

/// Makes a map's last axis its row, and puts last among the outer axes the one that neighbouring
/// threads should follow. Of the device, the result depends only on whether it has `clusters`.
RowGeometry choose_rows(FusedKernel& kernel, bool clusters = false);
/// For rows that run abreast: makes those of one thread the last axis along the row.
void fold_abreast(FusedKernel& kernel, int vector);
/// The power of two from `at_least` up, but at most `most`.
int power_of_two(int64_t at_least, int most);

/// For a map whose stores run along its last axis and some of whose loads run along another:
/// moves that axis next to the last, and returns true.
bool arrange_transpose(FusedKernel& kernel);

}  // namespace wootz::cuda
