#pragma once

#include <cstdint>

#include "wootz/dtype.h"

namespace wootz::cpu::conv {

/// The changes of basis of Winograd's F(2x2, 3x3), each on `count` adjacent channels of every point
/// of a square. Those that return to an array say whether all that they made is finite.
struct WinogradTransforms {
  /// Points in the widened dtype, `step` bytes apart.
  struct Evenly {
    char* first;
    int64_t step;
    char* operator[](int point) const { return first + point * step; }
  };
  /// Points of an array, each at `offset` bytes from its address.
  struct Listed {
    char* const* points;
    int64_t offset;
    char* operator[](int point) const { return points[point] + offset; }
  };

  bool (*from_input)(Evenly to, Listed from, int64_t count);
  bool (*from_weight)(Evenly to, Evenly from, int64_t count);
  bool (*to_output)(Listed to, Evenly from, int64_t count);
  /// The transposes of the last two, for a weight's gradient.
  bool (*to_weight)(Evenly to, Evenly from, int64_t count);
  bool (*from_output)(Evenly to, Listed from, int64_t count);
};

WinogradTransforms winograd_transforms(Dtype dtype);

}  // namespace wootz::cpu::conv
