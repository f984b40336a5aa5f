// The GEMM loop nest. For each slab of k, a piece packs its rows of `a`; then, for each block of
// columns, it packs `b` to stay in L2 and runs every strip of `a` against it. Which blocks of k a
// tile visits is one 64-bit mask, so dense and masked products are the same code.

#include <bit>
#include <cstring>

#include "core/dtype.h"
#include "core/util.h"
#include "cpu/gemm/amx.h"
#include "cpu/gemm/decoding_microkernels.h"
#include "cpu/gemm/product.h"
#include "cpu/pages.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

// Rows and columns are handled in bands that no block of a mask cuts through.
constexpr int64_t kBand = 32;
constexpr int64_t kMostRows = 1024;
constexpr int64_t kMostColumns = 2048;
// Half of a typical L2.
constexpr int64_t kPackedBBytes = 512 << 10;
// A dense slab keeps a strip of `a` in L1. A masked one is as long as a mask word allows, since
// few of its blocks are live, and each slab costs a pass over the sums.
constexpr int64_t kDenseStripBytes = 16 << 10;
constexpr int64_t kMaskedBlocks = 64;

void prefetch_bytes(const char* start, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kCacheLine) prefetch_to_l2(start + at);
}

class Packed final : public Method {
 public:
  Packed(const MatmulKernel& kernel, int64_t rows, int64_t count)
      : code_(microkernel(kernel.a.dtype, is_scaled(kernel.mask_lhs) || is_scaled(kernel.mask_rhs))),
        copy_(tile_copy(code_.copied_item)),
        item_(static_cast<int64_t>(size_of(kernel.a.dtype))),
        sum_dtype_(widened(kernel.a.dtype)),
        sum_item_(static_cast<int64_t>(size_of(sum_dtype_))),
        n_(kernel.n),
        a_k_stride_(kernel.column_stride(kernel.a)),
        b_strides_{kernel.row_stride(kernel.b), kernel.column_stride(kernel.b)} {
    choose_pieces(kernel, rows, count);
    // AMX's strips have four times the rows, and it ends a slab slowly. Lines of codes are short in bytes.
    const int64_t strip_limit = kDenseStripBytes * (!code_.uses_amx ? 1 : kernel.quantized ? 4 : 2);
    const int64_t most_blocks = kernel.mask_lhs || kernel.mask_rhs
                                    ? kMaskedBlocks
                                    : std::min(strip_limit / code_.a_block_bytes, kMaskedBlocks);
    const int64_t blocks = ceil_div(piece_depth, code_.depth);
    slab_blocks_ = ceil_div(blocks, ceil_div(blocks, most_blocks));
    // A line of padding keeps strips and panels from all starting in the same cache set.
    strip_bytes_ = slab_blocks_ * code_.a_block_bytes + kCacheLine;
    panel_bytes_ = slab_blocks_ * code_.b_block_bytes + kCacheLine;
    const int64_t fitting = kPackedBBytes / (slab_blocks_ * code_.b_block_bytes) * code_.columns;
    block_columns_ = std::clamp(fitting / kBand * kBand, kBand, piece_columns);
    strips_per_band_ = ceil_div(kBand, code_.rows);

    one_slab_ = slab_blocks_ == blocks;
    sum_pitch = one_slab_ ? block_columns_ : piece_columns + kCacheLine / sum_item_;
    ScratchPlan scratch;
    packed_a_ = scratch.add(piece_rows / kBand * strips_per_band_ * strip_bytes_);
    packed_b_ = scratch.add(block_columns_ / code_.columns * panel_bytes_);
    if (kernel.quantized) {
      decoder_ = packing_decoder(*kernel.quantized, packs_pairs());
      if (!packs_pairs()) code_.pack_b = microkernel(float32, false).pack_b;
      spare_ = scratch.add(std::max(code_.depth * block_columns_ * sum_item_,
                                    panel_spare_bytes(code_.columns, slab_blocks_ * code_.depth)));
    }
    sums_ = scratch.add((one_slab_ ? kBand : piece_rows) * sum_pitch * sum_item_);
    scratch_bytes = scratch.size();
  }

  std::string_view name() const override { return "packed GEMM"; }

  void compute(const Product& product, const Piece& piece, char* scratch,
               const SumSink& sink) const override {
    char* const in_place = sink.in_place(piece);
    const int64_t c_stride = (in_place != nullptr ? n_ : sum_pitch) * sum_item_;
    const int64_t slab_depth = slab_blocks_ * code_.depth;
    std::optional<amx::Session> session;
    if (code_.uses_amx) session.emplace();
    // An empty range of k still makes one pass, which sets the sums to zero.
    for (int64_t k = piece.k_begin; k == piece.k_begin || k < piece.k_end; k += slab_depth) {
      const Slab slab = live_blocks(product, piece, k, std::min(slab_depth, piece.k_end - k));
      const bool last = k + slab_depth >= piece.k_end;
      pack_a(product, piece, slab, scratch + packed_a_);
      for (int64_t column = 0; column < piece.columns; column += block_columns_) {
        const int64_t columns = std::min(block_columns_, piece.columns - column);
        decoder_ ? decode_b(product.quantized, slab, piece.column + column, columns, scratch)
                 : pack_b(product, piece, slab, column, columns, scratch + packed_b_);
        if (code_.uses_amx) pad_b(slab, columns, scratch + packed_b_);
        for (int64_t row = 0; row < piece.rows; row += kBand) {
          const Piece band{row, std::min(kBand, piece.rows - row), column, columns};
          char* c = in_place != nullptr ? in_place : scratch + sums_;
          if (in_place != nullptr || !one_slab_) c += row * c_stride + column * sum_item_;
          multiply_band(product, piece, slab, band, scratch,
                        {.c = c, .c_stride = c_stride, .accumulate = k != piece.k_begin});
          if (!last) continue;
          scale_band(product.mask_out, piece, band, c, c_stride);
          if (in_place == nullptr) sink.take(c, piece.row + row, band.rows, piece.column + column, columns);
        }
      }
    }
  }

 private:
  /// A range of k, and its blocks that are live for each band of a piece's rows and of its columns.
  struct Slab {
    int64_t k, depth;
    SmallVector<uint64_t, kMostRows / kBand> of_rows;
    SmallVector<uint64_t, kMostColumns / kBand> of_columns;
  };

  static bool is_scaled(const std::optional<Operand>& mask) { return mask && mask->dtype != bool_; }

  void choose_pieces(const MatmulKernel& kernel, int64_t rows, int64_t count) {
    // A split of k costs a copy of the result, so it is for small results of long sums.
    constexpr int64_t kShortestSplit = 2048, kMostSplits = 32, kMostPartialSums = 1 << 18;
    const int64_t splits =
        std::clamp(std::min(kernel.k / kShortestSplit, kMostPartialSums / (rows * kernel.n * count)),
                   int64_t{1}, kMostSplits);
    piece_depth = round_up(ceil_div(kernel.k, splits), kBand);

    // Each piece packs its own operands, so pieces are only as many as balance needs. Cutting
    // across a mask's rows gives every piece the same work, however uneven the mask.
    const int64_t smallest_work = code_.uses_amx ? 1 << 22 : 1 << 19;
    const int64_t wanted = thread_count() == 1 ? 1 : 2 * thread_count();
    const int64_t row_weight = kernel.mask_rhs ? 4 : 1;
    const int64_t column_weight = kernel.mask_lhs ? 4 : 1;
    int64_t down = ceil_div(rows, kMostRows);
    int64_t across = ceil_div(kernel.n, kMostColumns);
    for (;;) {
      piece_rows = round_up(ceil_div(rows, down), kBand);
      piece_columns = round_up(ceil_div(kernel.n, across), kBand);
      const int64_t pieces = down * across * splits * count;
      const bool enough = pieces >= wanted && (pieces % thread_count() == 0 || pieces >= 4 * wanted);
      if (enough || piece_rows * piece_columns * piece_depth < 2 * smallest_work ||
          piece_rows + piece_columns == 2 * kBand)
        break;
      const bool cut_rows = piece_columns == kBand ||
                            (piece_rows > kBand && piece_rows * row_weight > piece_columns * column_weight);
      ++(cut_rows ? down : across);
    }
    // Products that share a matrix come in any size.
    if (kernel.b_index) piece_rows = std::min(2 * piece_rows, kMostRows);
  }

  Slab live_blocks(const Product& product, const Piece& piece, int64_t k, int64_t depth) const {
    const int64_t blocks = ceil_div(depth, code_.depth);
    const uint64_t all = blocks == 0 ? 0 : ~uint64_t{0} >> (64 - blocks);
    Slab slab{k, depth};
    const auto find = [&](const Mask& mask, int64_t first, int64_t count, auto& bands) {
      uint64_t any = 0;
      for (int64_t at = first; at < first + count; at += kBand) {
        uint64_t live = mask.data == nullptr ? all : 0;
        for (int64_t block = 0; mask.data != nullptr && block < blocks; ++block) {
          live |= uint64_t{mask.at(at, k + block * code_.depth) != 0} << block;
        }
        bands.push_back(live);
        any |= live;
      }
      return any;
    };
    const uint64_t in_both =
        find(product.mask_lhs, piece.row, piece.rows, slab.of_rows) &
        find(product.mask_rhs.transposed(), piece.column, piece.columns, slab.of_columns);
    for (uint64_t& live : slab.of_rows) live &= in_both;
    for (uint64_t& live : slab.of_columns) live &= in_both;
    return slab;
  }

  int64_t depth_of(const Slab& slab, int64_t block) const {
    return std::min(code_.depth, slab.depth - block * code_.depth);
  }
  int64_t strip_offset(int64_t row) const {
    return (row / kBand * strips_per_band_ + row % kBand / code_.rows) * strip_bytes_;
  }

  void pack_a(const Product& product, const Piece& piece, const Slab& slab, char* packed) const {
    const int64_t block_step = code_.depth * a_k_stride_ * item_;
    const auto start_of = [&](int64_t row) {
      return product.a_row(piece.row + std::min(row, piece.rows - 1)) + slab.k * a_k_stride_ * item_;
    };
    // Strip by strip, while the same blocks of the next strip are fetched.
    for (int64_t row = 0, rows = 0; row < piece.rows; row += rows) {
      rows = std::min({code_.rows, kBand - row % kBand, piece.rows - row});
      const char *starts[kBand], *next[kBand], *at[kBand];
      for (int64_t i = 0; i < code_.rows; ++i)
        starts[i] = start_of(row + i), next[i] = start_of(row + rows + i);
      char* strip = packed + strip_offset(row);
      const uint64_t live = slab.of_rows[row / kBand];
      const uint64_t live_next = row + rows < piece.rows ? slab.of_rows[(row + rows) / kBand] : 0;
      for (uint64_t blocks = live | live_next; blocks != 0; blocks &= blocks - 1) {
        const int64_t block = std::countr_zero(blocks);
        for (int64_t i = 0;
             (live_next >> block & 1) != 0 && i < (a_k_stride_ == 1 ? code_.rows : code_.depth); ++i) {
          a_k_stride_ == 1
              ? prefetch_bytes(next[i] + block * block_step, block_step)
              : prefetch_bytes(next[0] + block * block_step + i * a_k_stride_ * item_ + kCacheLine, 1);
        }
        if ((live >> block & 1) == 0) continue;
        for (int64_t i = 0; i < rows; ++i) at[i] = starts[i] + block * block_step;
        code_.pack_a(strip + block * code_.a_block_bytes, at, a_k_stride_, rows, depth_of(slab, block),
                     product.mask_lhs.at(piece.row + row, slab.k + block * code_.depth), copy_);
      }
    }
  }

  void pack_b(const Product& product, const Piece& piece, const Slab& slab, int64_t first, int64_t columns,
              char* packed) const {
    const bool row_major = b_strides_.lane == 1;
    const auto pack = [&](int64_t block, int64_t column) {
      const uint64_t live = slab.of_columns[(first + column) / kBand] >> block;
      if ((live & 1) == 0) return;
      const int64_t k = slab.k + block * code_.depth;
      const int64_t at = piece.column + first + column;
      const char* from = product.b + (k * b_strides_.line + at * b_strides_.lane) * item_;
      if (live > 1) {
        const char* next = from + (std::countr_zero(live >> 1) + 1) * code_.depth * b_strides_.line * item_;
        for (int64_t i = 0; i < (row_major ? code_.depth : code_.columns); ++i) {
          prefetch_bytes(next + i * (row_major ? b_strides_.line : b_strides_.lane) * item_,
                         (row_major ? code_.columns : code_.depth) * item_);
        }
      }
      code_.pack_b(packed + column / code_.columns * panel_bytes_ + block * code_.b_block_bytes,
                   {from, b_strides_}, depth_of(slab, block), std::min(code_.columns, columns - column),
                   product.mask_rhs.at(k, at), copy_);
    };
    // In the order in which the blocks lie in memory.
    const int64_t blocks = ceil_div(slab.depth, code_.depth);
    const int64_t panels = ceil_div(columns, code_.columns);
    for (int64_t outer = 0; outer < (row_major ? blocks : panels); ++outer) {
      for (int64_t inner = 0; inner < (row_major ? panels : blocks); ++inner) {
        row_major ? pack(outer, inner * code_.columns) : pack(inner, outer * code_.columns);
      }
    }
  }

  /// Clears each panel's pairs from the end of the slab to the end of its last block.
  void pad_b(const Slab& slab, int64_t columns, char* packed) const {
    const int64_t step_bytes = code_.b_block_bytes / code_.depth;
    const int64_t used = round_up(slab.depth, 2) * step_bytes,
                  whole = round_up(slab.depth, code_.depth) * step_bytes;
    for (int64_t panel = 0; used < whole && panel * code_.columns < columns; ++panel)
      std::memset(packed + panel * panel_bytes_ + used, 0, whole - used);
  }

  bool packs_pairs() const { return code_.b_block_bytes < code_.columns * code_.depth * sum_item_; }

  /// `pack_b` for quantized values, from column `first` of the matrix on.
  void decode_b(const Codes& b, const Slab& slab, int64_t first, int64_t columns, char* scratch) const {
    char* const spare = scratch + spare_;
    const auto panel_at = [&](int64_t column) {
      return scratch + packed_b_ + column / code_.columns * panel_bytes_;
    };
    if (b_strides_.line == 1) {
      for (int64_t column = 0; column < columns; column += code_.columns) {
        const Codes lines = b.from((first + column) * b_strides_.lane + slab.k);
        decoder_->pack_panel(panel_at(column),
                             {lines, b_strides_.lane, std::min(code_.columns, columns - column), slab.depth},
                             spare);
      }
      return;
    }
    const int64_t item = packs_pairs() ? item_ : sum_item_;
    for (int64_t block = 0; block * code_.depth < slab.depth; ++block) {
      for (int64_t k = 0; k < depth_of(slab, block); ++k) {
        const Codes line = b.from((slab.k + block * code_.depth + k) * b_strides_.line + first);
        line.from(code_.depth * b_strides_.line).prefetch(columns);
        decoder_->decode(spare + k * columns * item, line, columns);
      }
      for (int64_t column = 0; column < columns; column += code_.columns) {
        code_.pack_b(panel_at(column) + block * code_.b_block_bytes, {spare + column * item, {columns, 1}},
                     depth_of(slab, block), std::min(code_.columns, columns - column), 1, copy_);
      }
    }
  }

  /// `band` is relative to the piece, and `sums` says where its sums go.
  void multiply_band(const Product& product, const Piece& piece, const Slab& slab, const Piece& band,
                     const char* scratch, const Microkernel::Tile& sums) const {
    uint64_t live[kMostColumns / kBand];
    for (int64_t column = 0; column < band.columns; column += kBand) {
      const bool wanted = product.mask_out.at(piece.row + band.row, piece.column + band.column + column) != 0;
      live[column / kBand] =
          wanted ? slab.of_rows[band.row / kBand] & slab.of_columns[(band.column + column) / kBand] : 0;
    }
    Microkernel::Tile tile = sums;
    tile.total_depth = slab.depth;
    for (int64_t row = 0; row < band.rows; row += code_.rows) {
      tile.a = scratch + packed_a_ + strip_offset(band.row + row);
      tile.next_a = tile.a + strip_bytes_;
      tile.row_count = std::min(code_.rows, band.rows - row);
      tile.b = scratch + packed_b_;
      for (int64_t column = 0; column < band.columns; column += code_.columns, tile.b += panel_bytes_) {
        tile.live = live[column / kBand];
        if (tile.live == 0 && tile.accumulate) continue;
        tile.c = sums.c + row * sums.c_stride + column * sum_item_;
        tile.column_count = std::min(code_.columns, band.columns - column);
        code_.multiply(tile);
      }
    }
  }

  void scale_band(const Mask& mask, const Piece& piece, const Piece& band, char* c, int64_t c_stride) const {
    if (mask.dtype == bool_) return;
    const auto scale = [&]<class Sum>(Sum) {
      for (int64_t first = 0; first < band.columns; first += kBand) {
        const auto factor =
            static_cast<Sum>(mask.at(piece.row + band.row, piece.column + band.column + first));
        for (int64_t row = 0; factor != 0 && factor != 1 && row < band.rows; ++row) {
          Sum* sums = reinterpret_cast<Sum*>(c + row * c_stride);
          for (int64_t column = first; column < std::min(first + kBand, band.columns); ++column)
            sums[column] *= factor;
        }
      }
    };
    sum_dtype_ == float64 ? scale(double{}) : scale(float{});
  }

  Microkernel code_;
  /// Present if `b` is quantized.
  std::optional<Decoder> decoder_;
  TileCopy copy_;
  int64_t item_;
  Dtype sum_dtype_;
  int64_t sum_item_;
  int64_t n_;
  int64_t a_k_stride_;
  TileStrides b_strides_;
  int64_t slab_blocks_ = 0, block_columns_ = 0, strips_per_band_ = 0, strip_bytes_ = 0, panel_bytes_ = 0;
  /// Sums are finished a band at a time, so they need room for one band only.
  bool one_slab_ = false;
  int64_t packed_a_ = 0, packed_b_ = 0, spare_ = 0, sums_ = 0;
};

}  // namespace

std::unique_ptr<Method> packed_method(const MatmulKernel& kernel, int64_t rows, int64_t count) {
  return std::make_unique<Packed>(kernel, rows, count);
}

}  // namespace wootz::cpu
