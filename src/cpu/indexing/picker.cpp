#include "cpu/indexing/picker.h"

#include "cpu/indices.h"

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

/// Calls `f(at, done, length)` for each stretch of the picks that lies along the last axis.
template <class F>
HWY_INLINE void each_line(const Picker::Walk& walk, int64_t first, int64_t count, F f) {
  const size_t last = walk.shape.size() - 1;
  const int64_t width = walk.shape[last], height = walk.shape[last - 1];
  const int64_t step = walk.layout.strides[last], pitch = walk.layout.strides[last - 1];
  // Lines may be short, so the divisions are made only when the axis before them wraps.
  for (int64_t done = 0; done < count;) {
    const int64_t skipped = (first + done) % width;
    const int64_t end = std::min(count, done - skipped + (height - (first + done) / width % height) * width);
    int64_t at = walk.layout.offset + offset_of(first + done, walk.shape, walk.layout.strides);
    f(at, done, std::min(end - done, width - skipped));
    at -= skipped * step;
    for (done += width - skipped; done < end; done += width)
      f(at += pitch, done, std::min(end - done, width));
  }
}

/// `count` of an array's indices side by side: where they lie, or else copied to `room`.
template <class T>
const T* adjacent_indices(const T* data, const Picker::Walk& walk, int64_t first, int64_t count, T* room) {
  const hn::Rebind<T, decltype(d)> dt;
  const int64_t step = walk.layout.strides.back(), width = walk.shape.back();
  if (step == 1 && first % width + count <= width)
    return data + walk.layout.offset + offset_of(first, walk.shape, walk.layout.strides);
  // A line's last vector overruns it, into the place of the next.
  each_line(walk, first, count, [=](int64_t at, int64_t done, int64_t length) HWY_ATTR {
    if (step == 0) {
      for (int64_t i = 0; i < length; i += kLanes) hn::StoreU(hn::Set(dt, data[at]), dt, room + done + i);
    } else if (step == 1) {
      for (int64_t i = 0; i < length; i += kLanes)
        hn::StoreU(hn::LoadN(dt, data + at + i, length - i), dt, room + done + i);
    } else {
      for (int64_t i = 0; i < length; ++i) room[done + i] = data[at + i * step];
    }
  });
  return room;
}

template <class T>
void add_indices(std::string_view op, const IndexOperand& operand, const char* bytes,
                 const Picker::Walk& walk, int64_t first, int64_t count, int64_t* offsets) {
  const int64_t size = operand.axis_size, stride = operand.axis_stride;
  int64_t i = 0;
  if (const int64_t width = walk.shape.back();
      walk.layout.strides.back() == 0 && first % width + count <= width) {
    const int64_t at = walk.layout.offset + offset_of(first, walk.shape, walk.layout.strides);
    const int64_t same = checked_index(op, integer_at(bytes, dtype_of<T>(), at), size) * stride;
    for (; i + kLanes <= count; i += kLanes)
      hn::StoreU(hn::Add(hn::LoadU(d, offsets + i), hn::Set(d, same)), d, offsets + i);
    for (; i < count; ++i) offsets[i] += same;
    return;
  }
  T room[Picker::kBatch + kLanes];
  const T* data = adjacent_indices(reinterpret_cast<const T*>(bytes), walk, first, count, room);
  for (; i + kLanes <= count; i += kLanes) {
    const auto given = hn::LoadU(hn::Rebind<T, decltype(d)>(), data + i);
    hn::Vec<decltype(d)> index;
    if constexpr (sizeof(T) == 4)
      index = hn::PromoteTo(d, given);
    else
      index = hn::BitCast(d, given);
    if (std::is_signed_v<T>) index = hn::MaskedAddOr(index, hn::IsNegative(index), index, hn::Set(d, size));
    // The loop below says which one is out of range.
    if (!hn::AllFalse(d, hn::Or(hn::IsNegative(index), hn::Ge(index, hn::Set(d, size))))) break;
    hn::StoreU(hn::MulAdd(index, hn::Set(d, stride), hn::LoadU(d, offsets + i)), d, offsets + i);
  }
  for (; i < count; ++i)
    offsets[i] +=
        checked_index(op, integer_at(reinterpret_cast<const char*>(data), dtype_of<T>(), i), size) * stride;
}

}  // namespace

void walk_picks(const Picker::Walk& walk, int64_t first, int64_t count, int64_t* offsets) {
  const int64_t step = walk.layout.strides.back();
  const auto steps = hn::Mul(hn::Iota(d, 0), hn::Set(d, step));
  each_line(walk, first, count, [&](int64_t at, int64_t done, int64_t length) HWY_ATTR {
    int64_t i = 0;
    for (; i < length && done + i + kLanes <= count; i += kLanes)
      hn::StoreU(hn::Add(steps, hn::Set(d, at + i * step)), d, offsets + done + i);
    for (; i < length; ++i) offsets[done + i] = at + i * step;
  });
}

void add_picks(std::string_view op, const IndexOperand& operand, const char* bytes, const Picker::Walk& walk,
               int64_t first, int64_t count, int64_t* offsets) {
  const Dtype dtype = operand.indices.dtype;
  const auto add = dtype == int32    ? add_indices<int32_t>
                   : dtype == uint32 ? add_indices<uint32_t>
                   : dtype == int64  ? add_indices<int64_t>
                                     : add_indices<uint64_t>;
  add(op, operand, bytes, walk, first, count, offsets);
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(walk_picks);
HWY_EXPORT(add_picks);

Picker::Walk::Walk(Shape picks, Layout given) : shape(std::move(picks)), layout(std::move(given)) {
  collapse(shape, std::array{&layout.strides});
  while (shape.size() < 2) {
    shape.insert_at(0, 1);
    layout.strides.insert_at(0, 0);
  }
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
  for (const IndexOperand& each : indices_) walks_.emplace_back(picks, each.indices.layout);
  walks_.emplace_back(picks, std::move(kernel.source.layout));
  walks_.emplace_back(picks, std::move(beside));
}

void Picker::locate(const Arguments& arguments, int64_t first, int64_t batch, int64_t* offsets) const {
  HWY_DYNAMIC_DISPATCH(walk_picks)(walks_[indices_.size()], first, batch, offsets);
  for (size_t i = 0; i < indices_.size(); ++i) {
    HWY_DYNAMIC_DISPATCH(add_picks)(op_, indices_[i], arguments.buffers[indices_[i].indices.buffer],
                                    walks_[i], first, batch, offsets);
  }
}

void Picker::locate_beside(int64_t first, int64_t batch, int64_t* offsets) const {
  HWY_DYNAMIC_DISPATCH(walk_picks)(walks_.back(), first, batch, offsets);
}

std::string Picker::listing() const { return fmt::format("  {} picks of {} elements\n", count, run); }

}  // namespace wootz::cpu
#endif
