#include "cpu/indexing/picker.h"

#include "cpu/copy.h"
#include "cpu/indices.h"
#include "cpu/pages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/indexing/picker.cpp"
#include <hwy/foreach_target.h>
//
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<int64_t> d;
constexpr int64_t kLanes = hn::MaxLanes(d);

/// Calls `f(at, done, lines, length)` for each block of the picks that is whole lines, or a part of one.
template <class F>
HWY_INLINE void each_block(const Picker::Walk& walk, int64_t first, int64_t count, F f) {
  const int64_t width = walk.shape.back(), height = walk.shape[walk.shape.size() - 2];
  for (int64_t done = 0; done < count;) {
    const int64_t length = std::min(count - done, width - (first + done) % width);
    const int64_t lines =
        length < width ? 1 : std::min((count - done) / width, height - (first + done) / width % height);
    f(walk.layout.offset + offset_of(first + done, walk.shape, walk.layout.strides), done, lines, length);
    done += lines * length;
  }
}

TileStrides steps_of(const Picker::Walk& walk) {
  return {walk.layout.strides[walk.shape.size() - 2], walk.layout.strides.back()};
}

/// `count` of an array's indices side by side: where they lie, or else copied to `room`.
template <class T>
const T* adjacent_indices(const T* data, const Picker::Walk& walk, int64_t first, int64_t count, T* room) {
  if (const auto at = walk.line(first, count); at && steps_of(walk).lane == 1) return data + *at;
  const TileCopy copy = tile_copy(sizeof(T));
  each_block(walk, first, count, [&](int64_t at, int64_t done, int64_t lines, int64_t length) {
    copy(room + done, {length, 1}, data + at, steps_of(walk), lines, length);
  });
  return room;
}

/// Throws for the first index that is out of range.
template <class T>
void find_fault(std::string_view op, const T* indices, int64_t count, int64_t size) {
  for (int64_t i = 0; i < count; ++i)
    checked_index(op, integer_at(reinterpret_cast<const char*>(indices), dtype_of<T>(), i), size);
}

template <class T>
void add_indices(std::string_view op, const IndexOperand& operand, const char* bytes,
                 const Picker::Walk& walk, int64_t first, int64_t count, std::optional<int64_t> start,
                 int64_t* offsets) {
  const hn::Rebind<T, decltype(d)> dt;
  const hn::RebindToUnsigned<decltype(d)> du;
  T room[Picker::kBatch];
  const T* data = adjacent_indices(reinterpret_cast<const T*>(bytes), walk, first, count, room);
  const auto size = hn::Set(d, operand.axis_size), stride = hn::Set(d, operand.axis_stride);
  const auto base = hn::Set(d, start.value_or(0));
  auto highest = hn::Zero(du);
  const auto add = [&](int64_t i, auto given) HWY_ATTR {
    hn::Vec<decltype(d)> index;
    if constexpr (sizeof(T) == 4)
      index = hn::PromoteTo(d, given);
    else
      index = hn::BitCast(d, given);
    if (std::is_signed_v<T>) index = hn::MaskedAddOr(index, hn::IsNegative(index), index, size);
    highest = hn::Max(highest, hn::BitCast(du, index));
    hn::StoreU(hn::MulAdd(index, stride, start ? base : hn::LoadU(d, offsets + i)), d, offsets + i);
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    // The hardware's prefetcher rests while a batch is used.
    prefetch_to_l2(data + i + count);
    add(i, hn::LoadU(dt, data + i));
  }
  if (i < count) add(i, hn::LoadN(dt, data + i, count - i));
  if (!hn::AllTrue(du, hn::Lt(highest, hn::BitCast(du, size)))) {
    find_fault(op, data, count, operand.axis_size);
    // Shared memory has changed meanwhile.
    fail_index(op, static_cast<int64_t>(hn::ReduceMax(du, highest)), operand.axis_size);
  }
}

template <class T>
Reach bound_indices(std::string_view op, const char* bytes, const Picker::Walk& walk, int64_t size) {
  const hn::ScalableTag<T> dt;
  auto lows = hn::Set(dt, hwy::LimitsMax<T>()), highs = hn::Set(dt, hwy::LimitsMin<T>());
  const int64_t total = element_count(walk.shape);
  for (int64_t first = 0; first < total; first += Picker::kBatch) {
    const int64_t count = std::min(Picker::kBatch, total - first);
    T room[Picker::kBatch];
    const T* data = adjacent_indices(reinterpret_cast<const T*>(bytes), walk, first, count, room);
    constexpr int64_t kStep = hn::MaxLanes(dt);
    for (int64_t i = 0; i < count; i += kStep) {
      const auto some = i + kStep <= count ? hn::LoadU(dt, data + i)
                                           : hn::LoadNOr(hn::Set(dt, data[0]), dt, data + i, count - i);
      lows = hn::Min(lows, some), highs = hn::Max(highs, some);
    }
  }
  const T ends[] = {hn::ReduceMin(dt, lows), hn::ReduceMax(dt, highs)};
  find_fault(op, ends, 2, size);
  return std::cmp_less(ends[0], 0) ? Reach{0, size - 1}
                                   : Reach{static_cast<int64_t>(ends[0]), static_cast<int64_t>(ends[1])};
}

template <class F>
auto with_index_type(Dtype dtype, F f) {
  return dtype == int32    ? f(int32_t{})
         : dtype == uint32 ? f(uint32_t{})
         : dtype == int64  ? f(int64_t{})
                           : f(uint64_t{});
}

}  // namespace

void walk_picks(const Picker::Walk& walk, int64_t first, int64_t count, int64_t* offsets) {
  const TileStrides steps = steps_of(walk);
  const auto along = hn::Mul(hn::Iota(d, 0), hn::Set(d, steps.lane));
  // A line's last vector overruns it, into the place of the next.
  each_block(walk, first, count, [&](int64_t at, int64_t done, int64_t lines, int64_t length) HWY_ATTR {
    for (; lines > 0; --lines, at += steps.line, done += length) {
      for (int64_t i = 0; i < length; i += kLanes)
        hn::StoreU(hn::Add(along, hn::Set(d, at + i * steps.lane)), d, offsets + done + i);
    }
  });
}

auto choose_adding(Dtype dtype) {
  return with_index_type(dtype, []<class T>(T) { return &add_indices<T>; });
}
auto choose_bounding(Dtype dtype) {
  return with_index_type(dtype, []<class T>(T) { return &bound_indices<T>; });
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(walk_picks);
HWY_EXPORT(choose_adding);
HWY_EXPORT(choose_bounding);

Picker::Walk::Walk(Shape picks, Layout given) : shape(std::move(picks)), layout(std::move(given)) {
  collapse(shape, std::array{&layout.strides});
  while (shape.size() < 2) {
    shape.insert_at(0, 1);
    layout.strides.insert_at(0, 0);
  }
}

std::optional<int64_t> Picker::Walk::line(int64_t first, int64_t count) const {
  if (first % shape.back() + count > shape.back()) return std::nullopt;
  return layout.offset + offset_of(first, shape, layout.strides);
}

Picker::Picker(std::string_view op, GatherKernel kernel, Layout beside)
    : run_stride(kernel.source.layout.strides.back()),
      beside_stride(beside.strides.back()),
      op_(op),
      indices_(kernel.indices.begin(), kernel.indices.end()) {
  Shape& picks = kernel.shape;
  const auto is_constant = [](const IndexOperand& each) { return each.indices.layout.strides.back() == 0; };
  if (std::ranges::all_of(indices_, is_constant)) run = std::exchange(picks.back(), 1);
  count = element_count(picks);
  row = count / std::max<int64_t>(picks[0], 1);
  shape_ = picks;
  source_ = kernel.source.layout;
  for (const IndexOperand& each : indices_) walks_.emplace_back(picks, each.indices.layout);
  walks_.emplace_back(picks, std::move(kernel.source.layout));
  walks_.emplace_back(picks, std::move(beside));
}

void Picker::locate(const Arguments& arguments, int64_t first, int64_t batch, int64_t* offsets) const {
  const Walk& source = walks_[indices_.size()];
  // Where only indices move the picks, the first of them starts the offsets.
  std::optional<int64_t> start =
      source.layout.strides.back() == 0 && !indices_.empty() ? source.line(first, batch) : std::nullopt;
  if (!start) HWY_DYNAMIC_DISPATCH(walk_picks)(source, first, batch, offsets);
  for (size_t i = 0; i < indices_.size(); ++i, start.reset()) {
    const Operand& given = indices_[i].indices;
    HWY_DYNAMIC_DISPATCH(choose_adding)(given.dtype)(op_, indices_[i], arguments.buffers[given.buffer],
                                                     walks_[i], first, batch, start, offsets);
  }
}

Reach Picker::check(const Arguments& arguments, int64_t first, int64_t last) const {
  Shape shape = shape_;
  shape[0] = last - first;
  const auto from_first = [&](const Layout& layout) {
    return Layout{layout.strides, layout.offset + first * layout.strides[0]};
  };
  Reach reach = reach_of(shape, from_first(source_));
  for (const auto& [given, size, stride] : indices_) {
    Shape distinct = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      distinct[axis] = given.layout.strides[axis] == 0 ? 1 : shape[axis];
    const Reach bounds = HWY_DYNAMIC_DISPATCH(choose_bounding)(given.dtype)(
        op_, arguments.buffers[given.buffer], Walk(distinct, from_first(given.layout)), size);
    reach.lowest += std::min(bounds.lowest * stride, bounds.highest * stride);
    reach.highest += std::max(bounds.lowest * stride, bounds.highest * stride);
  }
  return reach;
}

void Picker::locate_beside(int64_t first, int64_t batch, int64_t* offsets) const {
  HWY_DYNAMIC_DISPATCH(walk_picks)(walks_.back(), first, batch, offsets);
}

std::string Picker::listing() const { return fmt::format("  {} picks of {} elements\n", count, run); }

}  // namespace wootz::cpu
#endif
