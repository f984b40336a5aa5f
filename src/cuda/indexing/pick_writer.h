#pragma once

#include "cuda/launches.h"

namespace wootz::cuda {

/// Writes a kernel in which each thread moves a few elements between an indexed array, `picked`, and
/// one that lies over the gather's index space, `beside`.
class PickWriter {
 public:
  static constexpr int kSharedBytes = 32 << 10;

  /// With `as_words`, runs of adjacent elements move as single words of up to 16 bytes.
  PickWriter(GatherKernel kernel, Operand beside, bool as_words);

  /// `load` and then `store` are written for each element `k`. They see its offsets in `at[k]` and
  /// `to[k]`, and leave it in `value[k]` meanwhile.
  Launch write(std::string_view name, std::string_view header, std::string_view load,
               std::string_view store) &&;
  /// Has only those elements stored whose number under `numbers` is in their entry of `winners`, a
  /// table in the workspace that is row-major over the indexed axes.
  void store_only_winners(Strides numbers, Dtype dtype);
  /// For sums into a small array of `size` elements, where the threads would queue for each: a block
  /// has `picked` in its shared memory, and adds that to the real one at the end.
  void sum_in_shared_memory(int64_t size) { shared_size_ = size; }

 private:
  void widen_elements();

  GatherKernel kernel_;
  Operand beside_;
  int64_t item_;
  std::string type_;
  std::optional<Operand> winners_;
  int64_t shared_size_ = 0;
};

}  // namespace wootz::cuda
