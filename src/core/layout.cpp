#include "core/layout.h"

#include <fmt/ranges.h>

#include "core/error.h"

namespace wootz {

std::string to_string(const Shape& shape) {
  return fmt::format("({}{})", fmt::join(shape.begin(), shape.end(), ", "), shape.size() == 1 ? "," : "");
}

int64_t checked_element_count(std::string_view op, const Shape& shape) {
  // Leaves room to count bytes, and to add two offsets, in an int64_t.
  constexpr int64_t kMaxElements = int64_t{1} << 58;
  if (shape.size() > kMaxRank) {
    fail("{}: an array has at most {} axes, got {}", op, kMaxRank, shape.size());
  }
  int64_t nonzero = 1;
  for (const int64_t length : shape) {
    if (length < 0) fail("{}: lengths cannot be negative, got shape {}", op, to_string(shape));
    if (__builtin_mul_overflow(nonzero, std::max<int64_t>(length, 1), &nonzero) || nonzero > kMaxElements) {
      fail("{}: shape {} has too many elements", op, to_string(shape));
    }
  }
  return element_count(shape);
}

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

bool is_row_major(const Shape& shape, const Strides& strides) {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

Reach reach_of(const Shape& shape, const Layout& layout) {
  Reach reach{layout.offset, layout.offset};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t span = (shape[axis] - 1) * layout.strides[axis];
    (span < 0 ? reach.lowest : reach.highest) += span;
  }
  return reach;
}

int64_t distinct_elements(const Shape& shape, const Strides& strides) {
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) count *= strides[axis] == 0 ? 1 : shape[axis];
  return count;
}

std::optional<Shape> try_broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& length = result[result.size() - shorter.size() + axis];
    if (length == 1) {
      length = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != length) {
      return std::nullopt;
    }
  }
  return result;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  std::optional<Shape> result = try_broadcast(a, b);
  if (!result) fail("broadcast_shapes: {} and {} do not broadcast", to_string(a), to_string(b));
  return *std::move(result);
}

Strides broadcast_strides(const Shape& from, const Shape& to) {
  Strides strides(to.size(), 0);
  int64_t stride = 1;
  for (size_t axis = from.size(); axis-- > 0;) {
    if (from[axis] != 1) strides[to.size() - from.size() + axis] = stride;
    stride *= from[axis];
  }
  return strides;
}

size_t collapse(Shape& shape, std::span<Strides* const> strides, size_t boundary) {
  size_t kept = 0;
  size_t kept_before_boundary = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t length = shape[axis];
    if (length == 1) continue;
    const bool merges = kept > (axis < boundary ? 0 : kept_before_boundary) &&
                        std::ranges::all_of(strides, [&](const Strides* each) {
                          return (*each)[kept - 1] == (*each)[axis] * length;
                        });
    if (merges) {
      shape[kept - 1] *= length;
    } else {
      shape[kept++] = length;
    }
    for (Strides* each : strides) (*each)[kept - 1] = (*each)[axis];
    if (axis < boundary) kept_before_boundary = kept;
  }
  shape.resize(kept);
  for (Strides* each : strides) each->resize(kept);
  return kept_before_boundary;
}

}  // namespace wootz
