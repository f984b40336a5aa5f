#pragma once

#include <optional>

#include "core/layout.h"

namespace wootz::plan {

/// A map from an array's row-major positions to somewhere else: to a view's input, or to memory.
/// Composing it with a layout over a kernel's index space is how views become index arithmetic.
class Mapping {
 public:
  /// Axis `axis` of the index space must become two, the inner of length `inner_length`.
  struct Split {
    size_t axis;
    int64_t inner_length;
  };

  Mapping(Shape shape, Layout layout);

  /// `positions` followed by this map, if that is affine over `space`.
  std::optional<Layout> after(const Shape& space, const Layout& positions) const;
  /// A split that brings `after` closer to success, if there is one.
  std::optional<Split> split_for(const Shape& space, const Layout& positions) const;

 private:
  Shape shape_;
  Layout layout_;
};

/// Whether `positions` reaches each of `size` elements, once for each index of its moving axes.
bool covers_once(const Shape& space, const Layout& positions, int64_t size);

}  // namespace wootz::plan
