// Products that read both operands where they lie, and run through a batch in one loop.

#include "cpu/gemm/direct.h"

#include <fmt/format.h>

#include "core/util.h"
#include "cpu/gemm/direct_kernels.h"
#include "cpu/gemm/vector_kernels.h"
#include "cpu/machine/patch_map.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

/// A piece is some rows of one product, or some whole products that are neighbours on the last batch axis.
class Direct final : public CpuKernel {
 public:
  Direct(const MatmulKernel& kernel, bool named)
      : kernel_(kernel),
        multiply_(direct_kernel(kernel.a.dtype)),
        item_(static_cast<int64_t>(size_of(kernel.a.dtype))),
        copy_(tile_copy(item_)),
        turns_b_(kernel.column_stride(kernel.b) != 1),
        neighbours_(kernel.batch.empty() ? 1 : kernel.batch.back()) {
    // A piece's sums stay in L1. A task is some 10 microseconds, in which a sum takes a vector at least.
    constexpr int64_t kPieceBytes = 16 << 10, kRowBlock = 6, kTaskWork = 1 << 21;
    // The epilogue may read a round of the machine beyond the sums.
    constexpr int64_t kOverrun = 1024;
    const int64_t row_bytes = kernel.n * item_, b_bytes = turns_b_ ? kernel.k * row_bytes : 0;
    rows_ = std::min(kernel.m, round_up(ceil_div(kPieceBytes, row_bytes), kRowBlock));
    together_ = std::clamp(kPieceBytes / std::max(kernel.m * row_bytes, b_bytes), int64_t{1}, neighbours_);
    pieces_per_task_ =
        ceil_div(kTaskWork, together_ * rows_ * round_up(row_bytes, kCacheLine) * (kernel.k + 2));
    turned_ = scratch_.add(together_ * b_bytes);
    if (kernel.stores_product()) return;
    sums_ = scratch_.add(together_ * rows_ * row_bytes + kOverrun);
    const Instruction sum{.kind = Instruction::Kind::Product, .dtype = kernel.product_dtype};
    epilogue_.emplace(with_product_from(kernel.epilogue, {&sum, 1}), PatchMap::Options{kernel.n, kernel.n},
                      scratch_, named);
  }

  std::string listing() const override {
    return fmt::format("  unpacked GEMM in pieces of {} by {} rows\n{}", together_, rows_,
                       epilogue_ ? "  for each element:\n" + epilogue_->listing() : "");
  }

  void run(const Arguments& arguments) const override {
    const auto scalars =
        epilogue_ ? epilogue_->setup().scalars(arguments.scalars) : SmallVector<uint64_t, 16>();
    const int64_t down = ceil_div(kernel_.m, rows_), runs = ceil_div(neighbours_, together_);
    const int64_t pieces = kernel_.batch_count() / neighbours_ * runs * down;
    parallel_for(ceil_div(pieces, pieces_per_task_), [&](int64_t task) {
      const Tile tile{arguments.buffers, scalars.data(), scratch(scratch_.size())};
      if (epilogue_) epilogue_->forget_staged(tile.scratch);
      const int64_t first = task * pieces_per_task_;
      for (int64_t i = first; i < std::min(pieces, first + pieces_per_task_); ++i) {
        const int64_t neighbour = i / down % runs * together_;
        run_piece(tile, i / down / runs * neighbours_ + neighbour,
                  std::min(together_, neighbours_ - neighbour), i % down * rows_, i == first);
      }
    });
  }

 private:
  /// Unless it is the `first` of its task, a piece that starts within a product finds `b` turned.
  void run_piece(const Tile& tile, int64_t batch, int64_t count, int64_t row, bool first) const {
    const MatmulKernel& k = kernel_;
    const auto start = [&](const Operand& matrix) {
      return tile.buffers[matrix.buffer] +
             (matrix.layout.offset + offset_of(batch, k.batch, matrix.layout.strides)) * item_;
    };
    const auto step = [&](const Operand& matrix) {
      return k.batch.empty() ? 0 : matrix.layout.strides[k.batch.size() - 1];
    };
    const Access& out = k.epilogue.stores[0].access;
    DirectWork work{.a = start(k.a) + row * k.row_stride(k.a) * item_,
                    .b = start(k.b),
                    .sums = epilogue_
                                ? tile.scratch + sums_
                                : tile.buffers[out.buffer] + (out.offset + (batch * k.m + row) * k.n) * item_,
                    .count = count,
                    .m = std::min(rows_, k.m - row),
                    .n = k.n,
                    .k = k.k,
                    .a_strides = {k.row_stride(k.a), k.column_stride(k.a)},
                    .b_pitch = k.row_stride(k.b),
                    .a_step = step(k.a),
                    .b_step = step(k.b)};
    if (turns_b_) {
      for (int64_t i = 0; i < count && (first || row == 0); ++i) {
        copy_(tile.scratch + turned_ + i * k.k * k.n * item_, {k.n, 1}, work.b + i * work.b_step * item_,
              {work.b_pitch, k.column_stride(k.b)}, k.k, k.n);
      }
      work.b = tile.scratch + turned_, work.b_pitch = k.n, work.b_step = k.k * k.n;
    }
    multiply_(work);
    for (int64_t i = 0; epilogue_ && i < count; ++i)
      epilogue_->run(tile, {batch + i, row, work.m, 0, k.n}, work.sums + i * work.m * k.n * item_);
  }

  MatmulKernel kernel_;
  DirectKernel multiply_;
  int64_t item_;
  TileCopy copy_;
  bool turns_b_;
  int64_t neighbours_, together_ = 0, rows_ = 0, pieces_per_task_ = 0;
  ScratchPlan scratch_;
  int64_t turned_ = 0, sums_ = 0;
  std::optional<PatchMap> epilogue_;
};

}  // namespace

std::unique_ptr<CpuKernel> direct_product(const MatmulKernel& kernel, bool named) {
  // Beyond this, unaligned loads of `b` from L2 cost more than packing it.
  constexpr int64_t kLargestB = 48 << 10, kLongestSum = 256;
  // With few columns most lanes idle, which only short sums, or very few, make up for.
  constexpr int64_t kShortSum = 8, kFewTerms = 512;
  const Dtype dtype = kernel.a.dtype;
  if ((dtype != float32 && dtype != float64) || kernel.product_dtype != dtype || kernel.masked() ||
      kernel.a_index || kernel.b_index || kernel.segments || kernel.quantized || kernel.k > kLongestSum ||
      kernel.k * kernel.n * static_cast<int64_t>(size_of(dtype)) > kLargestB)
    return nullptr;
  const bool is_gemm = kernel.m > kMaxVectors && kernel.n > kMaxVectors;
  const bool short_rows = kernel.k <= kShortSum && kernel.column_stride(kernel.a) == 1;
  if (!is_gemm && !short_rows && kernel.m * kernel.k > kFewTerms) return nullptr;
  if (!is_gemm && kernel.column_stride(kernel.b) != 1 && kernel.k * kernel.n > kFewTerms) return nullptr;
  return std::make_unique<Direct>(kernel, named);
}

}  // namespace wootz::cpu
