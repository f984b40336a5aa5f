#include "cpu/gemm/epilogue.h"

#include "core/dtype.h"

namespace wootz::cpu {

using Kind = Instruction::Kind;

Epilogue::Epilogue(const MatmulKernel& kernel, int64_t columns, int64_t pitch, ScratchPlan& scratch, bool named)
    : kernel_(with_product_from(kernel.epilogue, std::array{Instruction{.kind = Kind::Product, .dtype = widened(kernel.a.dtype)}})),
      setup_(kernel_),
      batch_(kernel.batch),
      row_bytes_(pitch * static_cast<int64_t>(size_of(widened(kernel.a.dtype)))) {
  constexpr int64_t kTileElements = 4096;
  const int row_axis = static_cast<int>(batch_.size());
  columns = std::min(columns, kernel.n);
  lines_ = std::clamp(kTileElements / columns, int64_t{1}, kernel.m);
  const bool packed = columns == kernel.n && columns <= pitch && columns < setup_.width / 4;
  SweepBuilder builder(kernel_, setup_, {row_axis, row_axis + 1, lines_, columns, packed}, scratch, named);
  builder.provide(0, {Place::Home::Product, kernel_.code[0].dtype, {pitch, 1}});
  for (const Store& store : kernel_.stores) builder.store(store, false);
  sweep_ = std::move(builder).build();
}

Tile Epilogue::start(const Arguments& arguments, const void* scalars, char* scratch) const {
  sweep_.forget_staged(scratch);
  return {arguments.buffers, scalars, scratch};
}

void Epilogue::run(Tile tile, const char* sums, int64_t batch, int64_t row, int64_t rows, int64_t column, int64_t columns) const {
  for (int64_t done = 0; done < rows; done += lines_) {
    SmallVector<int64_t, 8> offsets;
    for (const Strides& strides : kernel_.strides) {
      offsets.push_back(offset_of(batch, batch_, strides) + (row + done) * strides[batch_.size()] + column * strides.back());
    }
    tile.offsets = offsets.data();
    tile.lines = std::min(lines_, rows - done);
    tile.lanes = columns;
    tile.product = sums + done * row_bytes_;
    sweep_.run(tile);
  }
}

}  // namespace wootz::cpu
