#pragma once

#include "kernel/backend.h"

namespace wootz::cpu {

/// Walks a gather's index space in picks: the longest runs, at its end, over which no index changes.
class Picker {
 public:
  /// Offsets are found this many at a time, so that what uses them can look ahead.
  static constexpr int64_t kBatch = 256;

  /// `op` names the operation in errors. `beside` lays another array over the same index space.
  Picker(std::string_view op, GatherKernel kernel, Layout beside);

  /// The offsets in the indexed array of `count` picks from `first` on. Throws for a bad index.
  void locate(const Arguments& arguments, int64_t first, int64_t count, int64_t* offsets) const;
  void locate_beside(int64_t first, int64_t count, int64_t* offsets) const;
  int64_t count() const { return element_count(kernel_.shape); }
  std::string listing() const;

  /// The elements of one pick, and the steps between them in the two arrays.
  int64_t run = 1;
  int64_t run_stride;
  int64_t beside_stride;

 private:
  std::string_view op_;
  GatherKernel kernel_;
  Layout beside_;
};

}  // namespace wootz::cpu
