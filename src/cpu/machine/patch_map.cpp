#include "cpu/machine/patch_map.h"

#include "core/util.h"

namespace wootz::cpu {
namespace {

/// An epilogue touches short runs of large arrays, which the hardware's prefetcher never catches up with.
std::vector<Place> rows_ahead(const FusedKernel& kernel, int64_t lanes) {
  constexpr int64_t kSmallestArray = 1 << 20, kBytesAhead = 4 << 10;
  std::vector<Place> places;
  const auto ask = [&](const Access& access, Dtype dtype) {
    const Strides& strides = kernel.strides_of(access);
    const auto item = static_cast<int64_t>(size_of(dtype));
    const int64_t next_row = strides[strides.size() - 2];
    if (strides.back() == 1 && distinct_elements(kernel.shape, strides) * item >= kSmallestArray)
      places.push_back({Place::Home::Buffer,
                        dtype,
                        {next_row, 1},
                        ceil_div(kBytesAhead, lanes * item) * next_row * item,
                        access});
  };
  for (const Instruction& each : kernel.code) {
    if (each.kind == Instruction::Kind::Load) ask(each.access, each.dtype);
  }
  for (const Store& store : kernel.stores) ask(store.access, kernel.code[store.value].dtype);
  return places;
}

}  // namespace

PatchMap::PatchMap(FusedKernel kernel, const Options& options, ScratchPlan& scratch, bool named)
    : kernel_(std::move(kernel)),
      setup_(kernel_),
      batch_(kernel_.shape.begin(), kernel_.shape.end() - 2),
      sum_item_(static_cast<int64_t>(size_of(kernel_.code[0].dtype))),
      sum_pitch_(options.sum_pitch) {
  constexpr int64_t kTileElements = 8192;
  const int row_axis = static_cast<int>(batch_.size());
  lanes_ = std::min(options.columns, kernel_.shape.back());
  lines_ = std::clamp(kTileElements / lanes_, int64_t{1}, kernel_.shape[row_axis]);
  const bool packed = lanes_ == kernel_.shape.back() && lanes_ < setup_.width() / 4;
  SweepBuilder builder(kernel_, setup_, {row_axis, row_axis + 1, lines_, lanes_, packed}, scratch, named);
  if (sum_pitch_ > 0) builder.provide(0, {Place::Home::Given, kernel_.code[0].dtype, {sum_pitch_, 1}});
  if (sum_pitch_ > 0 && !packed) {
    for (const Place& each : rows_ahead(kernel_, lanes_)) builder.prefetch(each);
  }
  for (size_t i = 0; i < options.prefetches.size() && !packed; ++i) builder.prefetch(options.prefetches[i]);
  for (const Store& store : kernel_.stores)
    builder.store(store, store.access.buffer < options.streams_below && is_streamed(kernel_, store));
  sweep_ = std::move(builder).build();
}

void PatchMap::run(Tile tile, const Patch& patch, const char* sums) const {
  for (int64_t column = 0; column < patch.columns; column += lanes_) {
    for (int64_t row = 0; row < patch.rows; row += lines_) {
      SmallVector<int64_t, 8> offsets;
      for (const Strides& strides : kernel_.strides) {
        offsets.push_back(offset_of(patch.batch, batch_, strides) +
                          (patch.row + row) * strides[batch_.size()] +
                          (patch.column + column) * strides.back());
      }
      tile.offsets = offsets.data();
      tile.lines = std::min(lines_, patch.rows - row);
      tile.lanes = std::min(lanes_, patch.columns - column);
      if (sums != nullptr) tile.given = sums + (row * sum_pitch_ + column) * sum_item_;
      sweep_.run(tile);
    }
  }
}

}  // namespace wootz::cpu
