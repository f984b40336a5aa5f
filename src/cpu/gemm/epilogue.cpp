#include "cpu/gemm/epilogue.h"

#include "core/dtype.h"

namespace wootz::cpu {
namespace {

using Kind = Instruction::Kind;

/// The epilogue with a first instruction for the unrounded sum, which products are cast from.
FusedKernel from_sums(FusedKernel kernel, Dtype sum_dtype) {
  for (Instruction& each : kernel.code) {
    for (int& arg : each.args) arg += arg >= 0 ? 1 : 0;
    if (each.kind == Kind::Product && each.dtype != sum_dtype) each = {.kind = Kind::Apply, .dtype = each.dtype, .op = Op::Cast, .args = {0, -1, -1}};
  }
  for (Store& store : kernel.stores) ++store.value;
  kernel.code.insert(kernel.code.begin(), {.kind = Kind::Product, .dtype = sum_dtype});
  return kernel;
}

}  // namespace

Epilogue::Epilogue(const MatmulKernel& kernel, int64_t columns, int64_t pitch, ScratchPlan& scratch, bool named)
    : kernel_(from_sums(kernel.epilogue, widened(kernel.a.dtype))),
      setup_(kernel_),
      batch_(kernel.batch),
      row_bytes_(pitch * static_cast<int64_t>(size_of(widened(kernel.a.dtype)))) {
  constexpr int64_t kTileElements = 4096;
  const int row_axis = static_cast<int>(batch_.size());
  columns = std::min(columns, kernel.n);
  lines_ = std::clamp(kTileElements / columns, int64_t{1}, kernel.m);
  const bool packed = columns == kernel.n && columns <= pitch && columns < setup_.width / 4;
  SweepBuilder builder(kernel_, setup_, {row_axis, row_axis + 1, lines_, columns, packed}, scratch, named);
  for (size_t i = 0; i < kernel_.code.size(); ++i) {
    if (kernel_.code[i].kind == Kind::Product) builder.provide(static_cast<int>(i), {Place::Home::Product, kernel_.code[i].dtype, {pitch, 1}});
  }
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
