#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "wootz/shape.h"

namespace wootz {

/// An affine map from an index to an element: offset + sum(index[i] * strides[i]).
struct Layout {
  Strides strides;
  int64_t offset = 0;
  friend bool operator==(const Layout&, const Layout&) = default;
};

/// The least and the greatest element that a layout reaches.
struct Reach {
  int64_t lowest;
  int64_t highest;
};

inline int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t length : shape) count *= length;
  return count;
}

/// `element_count` for a shape that a user gave: rejects negative lengths, overflow and high rank.
int64_t checked_element_count(std::string_view op, const Shape& shape);

Reach reach_of(const Shape& shape, const Layout& layout);
/// How many indices differ along the axes that `strides` does not broadcast.
int64_t distinct_elements(const Shape& shape, const Strides& strides);

std::optional<Shape> try_broadcast(const Shape& a, const Shape& b);
/// The strides that read a row-major array of shape `from` as one of shape `to`.
Strides broadcast_strides(const Shape& from, const Shape& to);

/// Drops axes of length 1 and merges neighbours that every one of `strides` walks as one.
/// Axes on different sides of `boundary` stay apart; returns where the boundary is afterwards.
size_t collapse(Shape& shape, std::span<Strides* const> strides, size_t boundary = 0);

/// The offset of the element at row-major `position`.
inline int64_t offset_of(int64_t position, const Shape& shape, const Strides& strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0 && position != 0;) {
    offset += position % shape[axis] * strides[axis];
    position /= shape[axis];
  }
  return offset;
}

}  // namespace wootz
