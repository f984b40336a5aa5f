// Turns a batch into products, cuts those into pieces for the threads, and takes the sums to memory.

#include <bit>
#include <cstring>

#include "core/dtype.h"
#include "core/util.h"
#include "cpu/gemm/direct.h"
#include "cpu/gemm/product.h"
#include "cpu/gemm/vector_kernels.h"
#include "cpu/indices.h"
#include "cpu/kernels.h"
#include "cpu/machine/patch_map.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

/// Whether batch elements with the same `b` can have their rows taken together.
bool merges_rows(const MatmulKernel& kernel) { return kernel.b_index && kernel.column_stride(kernel.a) == 1; }

std::unique_ptr<Method> choose_method(const MatmulKernel& kernel) {
  const int64_t batch = kernel.batch_count();
  const int64_t count = merges_rows(kernel)
                            ? std::min(batch, kernel.b_index->axis_size *
                                                  distinct_elements(kernel.batch, kernel.b.layout.strides))
                            : batch;
  const int64_t rows = kernel.m * ceil_div(batch, count);
  if (kernel.quantized) return quantized_method(kernel, rows, count);
  const int64_t most = kernel.a.dtype == complex64 ? 1 : kMaxVectors;
  const bool few_columns = kernel.n <= most && !merges_rows(kernel);
  if (!few_columns && rows > most) return packed_method(kernel, rows, count);
  return vector_method(kernel, few_columns && (rows > most || kernel.column_stride(kernel.a) == 1));
}

class Matmul final : public CpuKernel {
 public:
  Matmul(const MatmulKernel& kernel, bool named)
      : kernel_(kernel),
        method_(choose_method(kernel)),
        item_(static_cast<int64_t>(size_of(kernel.a.dtype))),
        sum_dtype_(widened(kernel.a.dtype)),
        sum_item_(static_cast<int64_t>(size_of(sum_dtype_))),
        splits_(ceil_div(kernel.k, method_->piece_depth)),
        joined_rows_(std::max(kJoinedRows, kJoinedSums / method_->sum_pitch)),
        copy_(tile_copy(sum_item_)) {
    // The epilogue may read a round of the machine beyond the sums.
    constexpr int64_t kOverrun = 1024;
    scratch_.add(method_->scratch_bytes + kOverrun);
    joined_ = scratch_.add(joined_rows_ * method_->sum_pitch * sum_item_ + kOverrun);
    if (!kernel.stores_product() || kernel.product_dtype != sum_dtype_ || splits_ > 1) {
      const Instruction sum{.kind = Instruction::Kind::Product, .dtype = sum_dtype_};
      epilogue_.emplace(with_product_from(kernel.epilogue, {&sum, 1}),
                        PatchMap::Options{tile_columns(), method_->sum_pitch}, scratch_, named);
    }
  }

  size_t workspace_bytes() const override { return splits_ > 1 ? splits_ * split_bytes() : 0; }

  std::string listing() const override {
    return fmt::format("  {} in pieces of {} by {}, with k in {} part{}\n{}", method_->name(),
                       method_->piece_rows, method_->piece_columns, splits_, splits_ > 1 ? "s" : "",
                       epilogue_ ? "  for each element:\n" + epilogue_->listing() : "");
  }

  void run(const Arguments& arguments) const override {
    const SmallVector<uint64_t, 16> scalars =
        epilogue_ ? epilogue_->setup().scalars(arguments.scalars) : SmallVector<uint64_t, 16>();
    const auto start_task = [&] {
      char* own = scratch(scratch_.size());
      if (epilogue_) epilogue_->forget_staged(own);
      return Tile{arguments.buffers, scalars.data(), own};
    };
    const std::vector<Product::Member> members =
        merges_rows(kernel_) ? sorted_members(arguments) : std::vector<Product::Member>();
    const std::vector<std::span<const Product::Member>> shares = share_out(arguments, members);

    const int64_t across = ceil_div(kernel_.n, method_->piece_columns);
    const int64_t down = ceil_div(kernel_.m, method_->piece_rows);
    const int64_t pieces = (shares.empty() ? kernel_.batch_count() : static_cast<int64_t>(shares.size())) *
                           down * across * splits_;
    constexpr int64_t kTaskWork = 1 << 19, kPieceOverhead = 1 << 12;
    // The GEMM computes whole panels.
    constexpr int64_t kPanelColumns = 32;
    const int64_t computed_columns = kernel_.n > kMaxVectors ? round_up(kernel_.n, kPanelColumns) : kernel_.n;
    // A step of the epilogue costs as much as this many terms of a sum.
    constexpr int64_t kStepWork = 4;
    const int64_t work =
        std::clamp(kernel_.m, kMaxVectors, method_->piece_rows) *
        std::clamp(computed_columns, kMaxVectors, std::max(method_->piece_columns, kMaxVectors)) *
        (std::min(kernel_.k, method_->piece_depth) + kStepWork * std::ssize(kernel_.epilogue.code));
    const int64_t per_task = ceil_div(kTaskWork, work + kPieceOverhead);
    parallel_for(ceil_div(pieces, per_task), [&](int64_t task) {
      const Tile tile = start_task();
      for (int64_t i = task * per_task; i < std::min(pieces, (task + 1) * per_task); ++i) {
        const int64_t which = i / (down * across * splits_);
        const Product::Member alone = shares.empty() ? member(arguments, which) : Product::Member{};
        const Product product = product_of(arguments, shares.empty() ? std::span(&alone, 1) : shares[which]);
        const int64_t split = i / across % splits_;
        const int64_t row = i / (across * splits_) % down * method_->piece_rows;
        const int64_t column = i % across * method_->piece_columns;
        const Piece piece{row,
                          std::min(method_->piece_rows, product.rows - row),
                          column,
                          std::min(method_->piece_columns, kernel_.n - column),
                          std::min(split * method_->piece_depth, product.k),
                          std::min((split + 1) * method_->piece_depth, product.k)};
        method_->compute(product, piece, tile.scratch, Sink(*this, arguments, tile, product, split));
      }
    });
    if (splits_ > 1) join_splits(arguments, start_task);
  }

 private:
  /// Splits are joined in tiles of at least this many rows, and this many sums.
  static constexpr int64_t kJoinedRows = 8, kJoinedSums = 512;

  class Sink final : public SumSink {
   public:
    Sink(const Matmul& owner, const Arguments& arguments, const Tile& tile, const Product& product,
         int64_t split)
        : owner_(owner), tile_(tile), product_(product) {
      const Access& out = owner.kernel_.epilogue.stores[0].access;
      if (owner.splits_ > 1) {
        plain_ = arguments.workspace + split * owner.split_bytes();
      } else if (!owner.epilogue_) {
        plain_ = arguments.buffers[out.buffer] + out.offset * owner.sum_item_;
      }
    }

    char* in_place(const Piece& piece) const override {
      return plain_ != nullptr && product_.members.size() == 1
                 ? plain_at(product_.members[0].batch, piece.row, piece.column)
                 : nullptr;
    }

    void take(const char* sums, int64_t row, int64_t rows, int64_t column, int64_t columns) const override {
      const int64_t pitch = owner_.method_->sum_pitch;
      for (int64_t some = 0; rows > 0; row += some, rows -= some, sums += some * pitch * owner_.sum_item_) {
        const int64_t batch = product_.members[row / product_.m].batch;
        const int64_t own_row = row % product_.m;
        some = std::min(rows, product_.m - own_row);
        if (plain_ != nullptr) {
          owner_.copy_(plain_at(batch, own_row, column), {owner_.kernel_.n, 1}, sums, {pitch, 1}, some,
                       columns);
        } else {
          owner_.epilogue_->run(tile_, {batch, own_row, some, column, columns}, sums);
        }
      }
    }

   private:
    char* plain_at(int64_t batch, int64_t row, int64_t column) const {
      return plain_ + ((batch * product_.m + row) * owner_.kernel_.n + column) * owner_.sum_item_;
    }

    const Matmul& owner_;
    const Tile& tile_;
    const Product& product_;
    /// Where sums go as they are, row-major; null if they go through the epilogue.
    char* plain_ = nullptr;
  };

  int64_t tile_columns() const { return std::min(method_->piece_columns, method_->sum_pitch); }
  int64_t split_bytes() const { return kernel_.batch_count() * kernel_.m * kernel_.n * sum_item_; }

  int64_t offset_in(const Operand& operand, int64_t batch) const {
    return operand.layout.offset + offset_of(batch, kernel_.batch, operand.layout.strides);
  }

  /// In elements.
  int64_t matrix_at(const Arguments& arguments, const Operand& matrix,
                    const std::optional<IndexOperand>& index, int64_t batch) const {
    const int64_t offset = offset_in(matrix, batch);
    if (!index) return offset;
    const int64_t picked = integer_at(arguments.buffers[index->indices.buffer], index->indices.dtype,
                                      offset_in(index->indices, batch));
    return offset + checked_index(kernel_.name(), picked, index->axis_size) * index->axis_stride;
  }

  int64_t b_at(const Arguments& arguments, int64_t batch) const {
    return matrix_at(arguments, kernel_.b, kernel_.b_index, batch);
  }

  /// The first k of a batch element, and the one after its last.
  std::pair<int64_t, int64_t> segment(const Arguments& arguments, int64_t batch) const {
    if (!kernel_.segments) return {0, kernel_.k};
    const Operand& ends = *kernel_.segments;
    const auto end = [&](int64_t which) {
      const int64_t k = integer_at(arguments.buffers[ends.buffer], ends.dtype,
                                   offset_in(ends, batch) + which * ends.layout.strides.back());
      if (k < 0 || k > kernel_.k) fail_index("segmented_mm", k, kernel_.k);
      return k;
    };
    return {end(0), std::max(end(0), end(1))};
  }

  Product::Member member(const Arguments& arguments, int64_t batch) const {
    const int64_t first = matrix_at(arguments, kernel_.a, kernel_.a_index, batch) +
                          segment(arguments, batch).first * kernel_.column_stride(kernel_.a);
    return {batch, arguments.buffers[kernel_.a.buffer] + first * item_};
  }

  /// Every batch element, those with the same `b` together.
  std::vector<Product::Member> sorted_members(const Arguments& arguments) const {
    std::vector<std::pair<int64_t, int64_t>> order(kernel_.batch_count());
    for (int64_t batch = 0; batch < kernel_.batch_count(); ++batch)
      order[batch] = {b_at(arguments, batch), batch};
    if (!std::ranges::is_sorted(order)) std::ranges::sort(order);
    std::vector<Product::Member> members;
    members.reserve(order.size());
    for (const auto& [b, batch] : order) members.push_back(member(arguments, batch));
    return members;
  }

  /// Cuts the members into runs that have one `b` and about one piece's rows.
  std::vector<std::span<const Product::Member>> share_out(const Arguments& arguments,
                                                          std::span<const Product::Member> members) const {
    const size_t most = std::max<int64_t>(method_->piece_rows / kernel_.m, 1);
    std::vector<std::span<const Product::Member>> shares;
    while (!members.empty()) {
      const int64_t b = b_at(arguments, members[0].batch);
      size_t count = 1;
      while (count < std::min(most, members.size()) && b_at(arguments, members[count].batch) == b) ++count;
      shares.push_back(members.first(count));
      members = members.subspan(count);
    }
    return shares;
  }

  Product product_of(const Arguments& arguments, std::span<const Product::Member> members) const {
    const int64_t batch = members[0].batch;
    const auto mask = [&](const std::optional<Operand>& given) -> Mask {
      if (!given) return {};
      return {arguments.buffers[given->buffer] +
                  offset_in(*given, batch) * static_cast<int64_t>(size_of(given->dtype)),
              given->dtype,
              {kernel_.row_stride(*given), kernel_.column_stride(*given)},
              std::countr_zero(static_cast<unsigned>(kernel_.block_size))};
    };
    const auto [first, last] = segment(arguments, batch);
    const int64_t b = b_at(arguments, batch) + first * kernel_.row_stride(kernel_.b);
    return {.members = members,
            .m = kernel_.m,
            .rows = kernel_.m * static_cast<int64_t>(members.size()),
            .a_row_bytes = kernel_.row_stride(kernel_.a) * item_,
            .b = kernel_.quantized ? nullptr : arguments.buffers[kernel_.b.buffer] + b * item_,
            .quantized = kernel_.quantized ? codes_of(*kernel_.quantized, arguments, b, kernel_.k * kernel_.n)
                                           : Codes{},
            .k = last - first,
            .mask_out = mask(kernel_.mask_out),
            .mask_lhs = mask(kernel_.mask_lhs),
            .mask_rhs = mask(kernel_.mask_rhs)};
  }

  template <class Sum>
  void add_splits(Sum* to, const char* first, int64_t count) const {
    // Adding a fixed number at a time lets the compiler use vectors.
    constexpr int64_t kAtOnce = 16;
    for (int64_t at = 0; at < count; at += kAtOnce) {
      const size_t bytes = std::min(kAtOnce, count - at) * sizeof(Sum);
      double totals[kAtOnce] = {};
      Sum part[kAtOnce] = {};
      for (int64_t split = 0; split < splits_; ++split) {
        const char* from = first + split * split_bytes() + at * sizeof(Sum);
        bytes == sizeof part ? std::memcpy(part, from, sizeof part) : std::memcpy(part, from, bytes);
        for (int64_t i = 0; i < kAtOnce; ++i) totals[i] += part[i];
      }
      for (int64_t i = 0; i < kAtOnce; ++i) part[i] = static_cast<Sum>(totals[i]);
      std::memcpy(to + at, part, bytes);
    }
  }

  /// Adds up the parts of k in their order, and runs the epilogue on the result.
  template <class StartTask>
  void join_splits(const Arguments& arguments, const StartTask& start_task) const {
    constexpr int64_t kSumsPerTask = 1 << 16;
    const int64_t across = ceil_div(kernel_.n, tile_columns());
    const int64_t down = ceil_div(kernel_.m, joined_rows_);
    const int64_t tiles = kernel_.batch_count() * down * across;
    const int64_t per_task = ceil_div(
        kSumsPerTask, std::min(kernel_.m, joined_rows_) * std::min(kernel_.n, tile_columns()) * splits_);
    parallel_for(ceil_div(tiles, per_task), [&](int64_t task) {
      const Tile tile = start_task();
      for (int64_t i = task * per_task; i < std::min(tiles, (task + 1) * per_task); ++i) {
        const int64_t batch = i / (down * across);
        const int64_t row = i / across % down * joined_rows_;
        const int64_t column = i % across * tile_columns();
        const int64_t rows = std::min(joined_rows_, kernel_.m - row);
        const int64_t columns = std::min(tile_columns(), kernel_.n - column);
        // Whole rows that lie end to end on both sides are added as one.
        const int64_t together = columns == kernel_.n && columns == method_->sum_pitch ? rows : 1;
        for (int64_t r = 0; r < rows; r += together) {
          char* to = tile.scratch + joined_ + r * method_->sum_pitch * sum_item_;
          const char* first =
              arguments.workspace + ((batch * kernel_.m + row + r) * kernel_.n + column) * sum_item_;
          sum_dtype_ == float64
              ? add_splits(reinterpret_cast<double*>(to), first, together * columns)
              : add_splits(reinterpret_cast<float*>(to), first, together * columns * sum_item_ / 4);
        }
        epilogue_->run(tile, {batch, row, rows, column, columns}, tile.scratch + joined_);
      }
    });
  }

  MatmulKernel kernel_;
  std::unique_ptr<Method> method_;
  int64_t item_;
  Dtype sum_dtype_;
  int64_t sum_item_;
  int64_t splits_, joined_rows_;
  TileCopy copy_;
  /// The method's scratch comes first.
  ScratchPlan scratch_;
  int64_t joined_ = 0;
  /// Absent if the sums are the result.
  std::optional<PatchMap> epilogue_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const MatmulKernel& kernel, bool named) {
  if (std::unique_ptr<CpuKernel> direct = direct_product(kernel, named)) return direct;
  return std::make_unique<Matmul>(kernel, named);
}

}  // namespace wootz::cpu
