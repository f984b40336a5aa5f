#include "transforms/cotangent.h"

#include <algorithm>

#include "transforms/rules.h"

namespace wootz::transforms {
namespace {

/// A region as a range of columns, when the value is read as a matrix of `rows`.
struct Columns {
  int64_t rows, first, count;
};

std::optional<Columns> as_columns(Shape shape, Layout region, int64_t size) {
  collapse(shape, std::array{&region.strides});
  int64_t count = 1;
  if (!shape.empty() && region.strides.back() == 1) {
    count = shape.back();
    shape.pop_back();
  }
  if (shape.empty()) return Columns{1, region.offset, count};
  if (shape.size() > 1 || shape[0] * region.strides[0] != size) return std::nullopt;
  return Columns{shape[0], region.offset, count};
}

}  // namespace

void Cotangent::add(const array& term) {
  const Shape& shape = value_->shape();
  if (term.shape() == shape) return accumulate(whole_, astype(term, value_->dtype()));
  const array spread = broadcast_to(term, broadcast_shapes(term.shape(), shape));
  add(spread, {broadcast_strides(shape, spread.shape())});
}

void Cotangent::add(const array& term, const Layout& layout) {
  if (term.size() == value_->size() && layout.offset == 0 && is_row_major(term.shape(), layout.strides))
    return add(reshape(term, value_->shape()));

  Axes repeated, moving;
  for (int axis = 0; axis < term.ndim(); ++axis) {
    if (term.shape(axis) > 1) (layout.strides[axis] == 0 ? repeated : moving).push_back(axis);
  }
  const array summed = astype(repeated.empty() ? term : sum(term, repeated, true), value_->dtype());
  std::ranges::stable_sort(moving, {}, [&](int axis) { return -std::abs(layout.strides[axis]); });
  const Strides own = row_major_strides(summed.shape());
  Shape shape;
  Layout from, to{{}, layout.offset};
  for (const int axis : moving) {
    const int64_t direction = layout.strides[axis] < 0 ? -1 : 1;
    shape.push_back(term.shape(axis));
    from.strides.push_back(direction * own[axis]);
    to.strides.push_back(direction * layout.strides[axis]);
    if (direction > 0) continue;
    from.offset += (shape.back() - 1) * own[axis];
    to.offset += (shape.back() - 1) * layout.strides[axis];
  }
  add_sorted(ops::make_view(summed, std::move(shape), std::move(from), {}), to);
}

void Cotangent::add_sorted(const array& term, const Layout& layout) {
  if (term.size() == value_->size() && layout.offset == 0 && is_row_major(term.shape(), layout.strides))
    return add(reshape(term, value_->shape()));

  // Where windows overlap, one of the two axes is cut into pieces that do not.
  int64_t extent = 1;
  for (int inner = term.ndim() - 1; inner > 0; --inner) {
    const int64_t step = layout.strides[inner], room = layout.strides[inner - 1];
    const int64_t fitting = std::max<int64_t>((room - extent) / step + 1, 1);
    extent += (term.shape(inner) - 1) * step;
    if (extent <= room) continue;
    const bool cut_outer = term.shape(inner - 1) * fitting < term.shape(inner);
    const int axis = cut_outer ? inner - 1 : inner;
    const int64_t length = cut_outer ? 1 : fitting;
    Shape start(term.ndim(), 0), stop = term.shape();
    for (; start[axis] < term.shape(axis); start[axis] += length) {
      stop[axis] = start[axis] + length;
      add(slice(term, start, stop), {layout.strides, layout.offset + start[axis] * layout.strides[axis]});
    }
    return;
  }
  patches_.push_back({term, layout});
}

/// The patches and the gaps between them as one concatenation, if they are ranges of one axis.
std::optional<array> Cotangent::side_by_side() {
  std::ranges::stable_sort(patches_, {}, [](const Patch& patch) { return patch.region.offset; });
  const int64_t size = value_->size();
  ArrayList pieces;
  int64_t rows = 0, filled = 0;
  const auto fill_to = [&](int64_t column) {
    if (column > filled) pieces.push_back(zeros({rows, column - filled}, value_->dtype()));
  };
  for (const auto& [term, region] : patches_) {
    const std::optional<Columns> columns = as_columns(term.shape(), region, size);
    if (!columns || columns->first < filled || (rows != 0 && columns->rows != rows)) return std::nullopt;
    rows = columns->rows;
    fill_to(columns->first);
    pieces.push_back(reshape(term, {rows, columns->count}));
    filled = columns->first + columns->count;
  }
  fill_to(size / rows);
  return reshape(concatenate(pieces, 1), value_->shape());
}

std::optional<array> Cotangent::take() {
  if (const std::optional<array> joined = patches_.empty() ? std::nullopt : side_by_side()) {
    accumulate(whole_, *joined);
    patches_.clear();
  }
  for (const auto& [term, region] : std::exchange(patches_, {})) {
    const array update = whole_ ? ops::make_view(*whole_, term.shape(), region, {}) + term : term;
    whole_ = make(primitive::SliceUpdate{region}, value_->dtype(), value_->shape(),
                  {whole_ ? *whole_ : zeros_like(*value_), update});
  }
  return std::exchange(whole_, std::nullopt);
}

}  // namespace wootz::transforms
