#include "cpu/indexing/picker.h"

#include "cpu/indices.h"

namespace wootz::cpu {
namespace {

/// Calls `f(at, done, length)` for each stretch of the picks that lies along the last axis.
template <class F>
void each_line(const Shape& shape, const Layout& layout, int64_t first, int64_t count, F f) {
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
void add_indices(std::string_view op, const IndexOperand& operand, const T* data, const Shape& shape,
                 int64_t first, int64_t count, int64_t* __restrict offsets) {
  const int64_t size = operand.axis_size;
  const int64_t stride = operand.axis_stride;
  const int64_t step = operand.indices.layout.strides.back();
  const auto offset_at = [&](int64_t at) {
    const T given = data[at];
    const uint64_t index = std::is_signed_v<T> && static_cast<int64_t>(given) < 0 ? given + size : given;
    if (index >= static_cast<uint64_t>(size)) [[unlikely]]
      fail_index(op, integer_at(reinterpret_cast<const char*>(data), operand.indices.dtype, at), size);
    return static_cast<int64_t>(index) * stride;
  };
  each_line(shape, operand.indices.layout, first, count, [&](int64_t at, int64_t done, int64_t length) {
    if (step == 0) {
      const int64_t same = offset_at(at);
      for (int64_t i = done; i < done + length; ++i) offsets[i] += same;
    } else {
      for (int64_t i = done; i < done + length; ++i, at += step) offsets[i] += offset_at(at);
    }
  });
}

}  // namespace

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

void Picker::walk(const Layout& layout, int64_t first, int64_t count, int64_t* offsets) const {
  const int64_t step = layout.strides.back();
  each_line(kernel_.shape, layout, first, count, [&](int64_t at, int64_t done, int64_t length) {
    for (int64_t i = done; i < done + length; ++i, at += step) offsets[i] = at;
  });
}

void Picker::locate(const Arguments& arguments, int64_t first, int64_t count, int64_t* offsets) const {
  walk(kernel_.source.layout, first, count, offsets);
  for (const IndexOperand& each : kernel_.indices) {
    const auto add = [&]<class T>(T) {
      add_indices(op_, each, reinterpret_cast<const T*>(arguments.buffers[each.indices.buffer]),
                  kernel_.shape, first, count, offsets);
    };
    switch (each.indices.dtype) {
      case int32: add(int32_t{}); break;
      case uint32: add(uint32_t{}); break;
      case int64: add(int64_t{}); break;
      default: add(uint64_t{});
    }
  }
}

std::string Picker::listing() const { return fmt::format("  {} picks of {} elements\n", count(), run); }

}  // namespace wootz::cpu
