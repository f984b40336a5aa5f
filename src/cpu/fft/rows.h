#pragma once

#include <memory>
#include <string>

#include "cpu/fft/kernels.h"

namespace wootz::cpu::fft {

/// What a transform of one row works with.
struct Bench {
  /// `RowTransform::memory_bytes` that all its steps share.
  char* memory;
  /// Each step takes its points from the start of `scratch` of this size.
  int64_t scratch_bytes;
  /// Whether its steps are shared among the threads.
  bool parallel;
  /// Whether the result is best written around the cache.
  bool past_cache;
  Ahead& ahead;
};

/// A transform that fills the lanes from one row, for rows that are long or few.
class RowTransform {
 public:
  virtual ~RowTransform() = default;
  /// A complex row may be transformed in place.
  virtual void run(Complex* to, const Complex* from, const Bench& bench) const = 0;

  std::string name;
  int64_t memory_bytes = 0, point_bytes = 0, table_bytes = 0;
  /// Whether it heeds `past_cache`, for a row that is aligned.
  bool streams = false;
};

/// Roughly the cycles for a complex row.
double row_cost(int64_t n);
/// Real rows need this many elements.
inline constexpr int64_t kShortestRow = 64;
std::unique_ptr<RowTransform> row_transform(int64_t n, bool inverse, bool real, float scale);

}  // namespace wootz::cpu::fft
