#pragma once

#include "kernel/backend.h"

namespace wootz::cpu {

/// Walks a gather's index space in picks: the longest runs, at its end, over which no index changes.
class Picker {
 public:
  /// Offsets are found this many at a time, so that what uses them can look ahead.
  static constexpr int64_t kBatch = 1024;
  /// With room for a last vector to run over.
  using Offsets = int64_t[kBatch + 8];

  /// One array's way through the picks. Its axes are merged for it alone, so that short lines in
  /// another array cost it nothing. It has at least two.
  struct Walk {
    Walk(Shape picks, Layout given);
    /// Where the first of these picks is, if they lie on one line.
    std::optional<int64_t> line(int64_t first, int64_t count) const;

    Shape shape;
    Layout layout;
  };

  /// `op` names the operation in errors. `beside` lays another array over the same index space.
  Picker(std::string_view op, GatherKernel kernel, Layout beside);

  /// The offsets in the indexed array of a `batch` of picks from `first` on. Throws for a bad index.
  void locate(const Arguments& arguments, int64_t first, int64_t batch, int64_t* offsets) const;
  void locate_beside(int64_t first, int64_t batch, int64_t* offsets) const;
  /// The offset of the first in the array beside it, if the others follow at `beside_step`.
  std::optional<int64_t> line_beside(int64_t first, int64_t batch) const {
    return walks_.back().line(first, batch);
  }
  int64_t beside_step() const { return walks_.back().layout.strides.back(); }
  /// Bounds on the offsets of the picks at positions `first` to before `last` of the first axis. It reads
  /// each index once however often that repeats, and throws for a bad one.
  Reach check(const Arguments& arguments, int64_t first, int64_t last) const;
  std::string listing() const;

  /// The picks in all, and for each position on their first axis.
  int64_t count, row;
  /// The elements of one pick, and the steps between them in the two arrays.
  int64_t run = 1;
  int64_t run_stride;
  int64_t beside_stride;

 private:
  std::string_view op_;
  Shape shape_;
  Layout source_;
  std::vector<IndexOperand> indices_;
  /// Of each of those, then of the indexed array, and last of the one beside it.
  std::vector<Walk> walks_;
};

}  // namespace wootz::cpu
