#include "plan/indexing.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace wootz::plan {
namespace {

/// The index in `shape` of a row-major position. The first axis takes all that is left over.
Shape unravel(int64_t position, const Shape& shape) {
  Shape index(shape.size(), 0);
  for (size_t axis = shape.size(); axis-- > 1 && position != 0;) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  index[0] = position;
  return index;
}

}  // namespace

Mapping::Mapping(Shape shape, Layout layout) : shape_(std::move(shape)), layout_(std::move(layout)) {
  collapse(shape_, std::array{&layout_.strides});
  if (shape_.empty()) {
    shape_ = {1};
    layout_.strides = {0};
  }
}

std::optional<Layout> Mapping::after(const Shape& space, const Layout& positions) const {
  // Each step in `space` is a fixed step in `shape_`, as long as no axis of that carries over.
  Shape lowest = unravel(positions.offset, shape_);
  Shape highest = lowest;
  Layout result{Strides(space.size(), 0), layout_.offset};
  for (size_t j = 0; j < shape_.size(); ++j) result.offset += lowest[j] * layout_.strides[j];
  for (size_t axis = 0; axis < space.size(); ++axis) {
    if (space[axis] == 1 || positions.strides[axis] == 0) continue;
    const Shape step = unravel(positions.strides[axis], shape_);
    for (size_t j = 0; j < shape_.size(); ++j) {
      result.strides[axis] += step[j] * layout_.strides[j];
      (step[j] < 0 ? lowest : highest)[j] += step[j] * (space[axis] - 1);
    }
  }
  for (size_t j = 0; j < shape_.size(); ++j) {
    if (lowest[j] < 0 || highest[j] >= shape_[j]) return std::nullopt;
  }
  return result;
}

std::optional<Mapping::Split> Mapping::split_for(const Shape& space, const Layout& positions) const {
  for (size_t axis = 0; axis < space.size(); ++axis) {
    const Shape step = unravel(std::abs(positions.strides[axis]), shape_);
    for (size_t j = shape_.size(); j-- > 1;) {
      if (step[j] == 0) continue;
      const int64_t period = shape_[j] / step[j];
      if (shape_[j] % step[j] == 0 && space[axis] > period && space[axis] % period == 0) {
        return Split{axis, period};
      }
      break;
    }
  }
  return std::nullopt;
}

bool covers_once(const Shape& space, const Layout& positions, int64_t size) {
  if (distinct_elements(space, positions.strides) != size) return false;
  // The strides, in rising order, must each be the span of those before.
  for (int64_t covered = 1; covered < size;) {
    const auto* next =
        std::ranges::find_if(positions.strides, [&](int64_t s) { return std::abs(s) == covered; });
    if (next == positions.strides.end()) return false;
    covered *= space[next - positions.strides.begin()];
  }
  return true;
}

}  // namespace wootz::plan
