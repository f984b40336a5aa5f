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
HWY_INLINE void each_line(const Shape& shape, const Layout& layout, int64_t first, int64_t count, F f) {
  const size_t last = shape.size() - 1;
  int64_t at = 0, across = 0;
  for (int64_t done = 0, length = 0; done < count; done += length) {
    // Lines may be short, so the divisions are made only when the axis before them wraps.
    if (across == 0) {
      at = layout.offset + offset_of(first + done, shape, layout.strides);
      across = last == 0 ? 1 : shape[last - 1] - (first + done) / shape[last] % shape[last - 1];
    }
    const int64_t skipped = done == 0 ? first % shape[last] : 0;
    length = std::min(count - done, shape[last] - skipped);
    f(at, done, length);
    if (--across > 0) at += layout.strides[last - 1] - skipped * layout.strides[last];
  }
}

template <class T>
void add_indices(std::string_view op, const IndexOperand& operand, const char* bytes, const Shape& shape,
                 int64_t first, int64_t count, int64_t* offsets) {
  const auto* data = reinterpret_cast<const T*>(bytes);
  const int64_t size = operand.axis_size, stride = operand.axis_stride;
  const int64_t step = operand.indices.layout.strides.back();
  const auto offset_at = [&](int64_t at) {
    return checked_index(op, integer_at(bytes, dtype_of<T>(), at), size) * stride;
  };
  each_line(shape, operand.indices.layout, first, count,
            [&](int64_t at, int64_t done, int64_t length) HWY_ATTR {
              int64_t* to = offsets + done;
              int64_t i = 0;
              if (step == 0) {
                const int64_t same = offset_at(at);
                for (; i + kLanes <= length; i += kLanes)
                  hn::StoreU(hn::Add(hn::LoadU(d, to + i), hn::Set(d, same)), d, to + i);
                for (; i < length; ++i) to[i] += same;
              }
              for (; step == 1 && i + kLanes <= length; i += kLanes) {
                const auto given = hn::LoadU(hn::Rebind<T, decltype(d)>(), data + at + i);
                hn::Vec<decltype(d)> index;
                if constexpr (sizeof(T) == 4)
                  index = hn::PromoteTo(d, given);
                else
                  index = hn::BitCast(d, given);
                if (std::is_signed_v<T>)
                  index = hn::MaskedAddOr(index, hn::IsNegative(index), index, hn::Set(d, size));
                // The loop below says which one is out of range.
                if (!hn::AllFalse(d, hn::Or(hn::IsNegative(index), hn::Ge(index, hn::Set(d, size))))) break;
                hn::StoreU(hn::MulAdd(index, hn::Set(d, stride), hn::LoadU(d, to + i)), d, to + i);
              }
              for (; i < length; ++i) to[i] += offset_at(at + i * step);
            });
}

}  // namespace

void walk_picks(const Shape& shape, const Layout& layout, int64_t first, int64_t count, int64_t* offsets) {
  const int64_t step = layout.strides.back();
  const auto steps = hn::Mul(hn::Iota(d, 0), hn::Set(d, step));
  each_line(shape, layout, first, count, [&](int64_t at, int64_t done, int64_t length) HWY_ATTR {
    int64_t i = 0;
    for (; i + kLanes <= length; i += kLanes)
      hn::StoreU(hn::Add(steps, hn::Set(d, at + i * step)), d, offsets + done + i);
    for (; i < length; ++i) offsets[done + i] = at + i * step;
  });
}

void locate_picks(std::string_view op, const GatherKernel& kernel, const Arguments& arguments, int64_t first,
                  int64_t count, int64_t* offsets) {
  walk_picks(kernel.shape, kernel.source.layout, first, count, offsets);
  for (const IndexOperand& each : kernel.indices) {
    const Dtype dtype = each.indices.dtype;
    const auto add = dtype == int32    ? add_indices<int32_t>
                     : dtype == uint32 ? add_indices<uint32_t>
                     : dtype == int64  ? add_indices<int64_t>
                                       : add_indices<uint64_t>;
    add(op, each, arguments.buffers[each.indices.buffer], kernel.shape, first, count, offsets);
  }
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(walk_picks);
HWY_EXPORT(locate_picks);

Picker::Picker(std::string_view op, GatherKernel kernel, Layout beside)
    : run_stride(kernel.source.layout.strides.back()),
      beside_stride(beside.strides.back()),
      op_(op),
      kernel_(std::move(kernel)),
      beside_(std::move(beside)) {
  Shape& picks = kernel_.shape;
  const auto is_constant = [](const IndexOperand& each) { return each.indices.layout.strides.back() == 0; };
  if (std::ranges::all_of(kernel_.indices, is_constant)) run = std::exchange(picks.back(), 1);
  SmallVector<Strides*> all{&kernel_.source.layout.strides, &beside_.strides};
  for (IndexOperand& each : kernel_.indices) all.push_back(&each.indices.layout.strides);
  collapse(picks, all);
  picks.resize(std::max<size_t>(picks.size(), 1), 1);
  for (Strides* each : all) each->resize(picks.size(), 0);
}

void Picker::locate(const Arguments& arguments, int64_t first, int64_t count, int64_t* offsets) const {
  HWY_DYNAMIC_DISPATCH(locate_picks)(op_, kernel_, arguments, first, count, offsets);
}

void Picker::locate_beside(int64_t first, int64_t count, int64_t* offsets) const {
  HWY_DYNAMIC_DISPATCH(walk_picks)(kernel_.shape, beside_, first, count, offsets);
}

std::string Picker::listing() const { return fmt::format("  {} picks of {} elements\n", count(), run); }

}  // namespace wootz::cpu
#endif
