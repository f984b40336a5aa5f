// A few vectors times a quantized matrix, which is streamed once and decoded in registers.

#include <cstring>

#include "core/util.h"
#include "cpu/gemm/amx_microkernels.h"
#include "cpu/gemm/decoding_microkernels.h"
#include "cpu/gemm/product.h"
#include "cpu/gemm/quantized_microkernels.h"
#include "cpu/gemm/vector_kernels.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

// Room for the part of a vector that a kernel reads or writes beyond the end.
constexpr int64_t kOverrun = 16;
constexpr int64_t kFloat = sizeof(float);

/// A piece starts with cold streams and arranges its own vectors, so few are better than many.
int64_t lines_per_piece(const MatmulKernel& kernel, int64_t count, int64_t multiple) {
  constexpr int64_t kLeastBytes = 48 << 10, kMostBytes = 2 << 20;
  const int64_t bytes = kernel.n * kernel.quantized->format.bytes_of(kernel.k);
  const int64_t threads = thread_count();
  int64_t pieces = std::max(std::min(ceil_div(2 * threads, count), bytes * kernel.m / kLeastBytes),
                            ceil_div(bytes, kMostBytes));
  if (count == 1 && pieces > threads) pieces = round_up(pieces, threads);
  return round_up(ceil_div(kernel.n, pieces), multiple);
}

float* at(char* scratch, int64_t offset) { return reinterpret_cast<float*>(scratch + offset); }

/// Hands over sums whose rows are `pitch` apart.
void deliver(const char* sums, int64_t pitch, const Piece& piece, int64_t n, const SumSink& sink) {
  if (char* in_place = sink.in_place(piece)) {
    tile_copy(kFloat)(in_place, {n, 1}, sums, {pitch, 1}, piece.rows, piece.columns);
  } else {
    sink.take(sums, piece.row, piece.rows, piece.column, piece.columns);
  }
}

class QuantizedVectors final : public Method {
 public:
  QuantizedVectors(const MatmulKernel& kernel, int64_t rows, int64_t count)
      : code_(quantized_kernels(*kernel.quantized, kernel.a.dtype, rows == 1)),
        convert_(vector_kernels(kernel.a.dtype).convert),
        copy_(tile_copy(kFloat)),
        dots_(kernel.row_stride(kernel.b) == 1),
        item_(static_cast<int64_t>(size_of(kernel.a.dtype))),
        n_(kernel.n),
        length_(dots_ ? kernel.k : kernel.n),
        blocks_(ceil_div(length_, code_.block)),
        padded_(blocks_ * code_.block),
        groups_(length_ / kernel.quantized->format.group_size),
        group_pitch_(padded_ / kernel.quantized->format.group_size + kOverrun) {
    // Scales are converted for this many groups of each stream at a time, which stay in L1.
    constexpr int64_t kGroupsAtOnce = 256;
    lines_at_once_ = ceil_div(kGroupsAtOnce, groups_);
    scale_pitch_ = round_up(lines_at_once_ * groups_ + 2 * kOverrun, kOverrun);
    choose_pieces(kernel, count);
    sum_pitch = round_up(piece_columns, code_.block);

    ScratchPlan scratch;
    converted_ =
        scratch.add((std::max(padded_, piece_rows * round_up(piece_depth, kOverrun)) + kOverrun) * kFloat);
    planes_ = scratch.add(padded_ * kFloat);
    arranged_ = scratch.add(piece_rows * padded_ * kFloat);
    group_sums_ = scratch.add(piece_rows * group_pitch_ * kFloat);
    scales_ = scratch.add(2 * kStreams * scale_pitch_ * kFloat);
    sums_ = scratch.add(piece_rows * sum_pitch * kFloat);
    scratch_bytes = scratch.size();
  }

  std::string_view name() const override {
    return dots_ ? "quantized GEMV by dot products" : "quantized GEMV by combining rows";
  }

  void compute(const Product& product, const Piece& piece, char* scratch,
               const SumSink& sink) const override {
    dots_ ? by_dots(product, piece, scratch) : by_combining(product, piece, scratch);
    deliver(scratch + sums_, sum_pitch, piece, n_, sink);
  }

 private:
  /// A piece is whole lines, so that it is one stretch of memory.
  void choose_pieces(const MatmulKernel& kernel, int64_t count) {
    piece_rows = kernel.b_index ? 4 * kMaxVectors : round_up(kernel.m, kMaxVectors);
    if (!dots_) {
      // Each part of k costs a copy of the result.
      constexpr int64_t kLongest = 512;
      piece_columns = kernel.n;
      piece_depth = round_up(ceil_div(kernel.k, ceil_div(kernel.k, kLongest)), kStreams);
      return;
    }
    piece_columns = lines_per_piece(kernel, count, kStreams * kStreams);
    piece_depth = kernel.k;
  }

  /// Calls `visit(work, line)` for all of `count` lines, a few of each stream at a time.
  template <class Visit>
  void each_batch(const Codes& first, int64_t count, char* scratch, Visit visit) const {
    float* const scales = at(scratch, scales_);
    float* const biases = scales + kStreams * scale_pitch_;
    const auto run = [&](int64_t line, int64_t lines, int64_t apart) {
      const int64_t scale_bytes = lines * groups_ * first.scale_item;
      for (int64_t stream = 0; stream < kStreams; ++stream) {
        const Codes codes = first.from((line + stream * apart) * length_);
        for (const auto& [to, part] : {std::pair{scales, codes.scales}, {biases, codes.biases}}) {
          if (part == nullptr) continue;
          const char* from = codes.of_group(part);
          for (int64_t byte = 0; byte < scale_bytes; byte += kCacheLine)
            prefetch_to_l2(from + 2 * scale_bytes + byte);
          code_.read_scales(to + stream * scale_pitch_, from, lines * groups_);
        }
      }
      visit(LineWork{first.from(line * length_), length_, lines, apart, scales, biases, scale_pitch_}, line);
    };
    const int64_t apart = count / kStreams;
    for (int64_t line = 0; line < apart; line += lines_at_once_)
      run(line, std::min(lines_at_once_, apart - line), apart);
    if (count % kStreams != 0) {
      for (int64_t line = apart * kStreams; line < count; ++line) run(line, 1, 0);
    }
  }

  void start_streams(const Codes& first, int64_t count) const {
    for (int64_t stream = 0; stream < kStreams; ++stream)
      first.from(stream * (count / kStreams) * length_).prefetch(kCodeBytesAhead * 8 / first.format.bits);
  }

  void by_dots(const Product& product, const Piece& piece, char* scratch) const {
    const Codes first = product.quantized.from(piece.column * length_);
    start_streams(first, piece.columns);
    // Vectors go in passes of 4, 2 or 1; in one of 3, the last is there twice.
    const int64_t per_pass = code_.dot.back() != nullptr ? kMaxVectors : 1;
    const auto pass_size = [&](int64_t row) {
      const int64_t some = std::min(per_pass, piece.rows - row);
      return some == 3 ? kMaxVectors : some;
    };
    float* const values = at(scratch, converted_);
    for (int64_t row = 0; row < piece.rows; row += per_pass) {
      for (int64_t v = 0; v < pass_size(row); ++v) {
        convert_(reinterpret_cast<char*>(values),
                 product.a_row(piece.row + std::min(row + v, piece.rows - 1)), length_);
        std::fill(values + length_, values + padded_, 0.0F);
        if (first.biases != nullptr)
          code_.sum_groups(at(scratch, group_sums_) + (row + v) * group_pitch_, 1, values, groups_,
                           first.format.group_size);
        code_.arrange(at(scratch, arranged_) + row * padded_ + v * code_.arranged_block,
                      pass_size(row) * code_.arranged_block, values, blocks_);
      }
    }
    each_batch(first, piece.columns, scratch, [&](const LineWork& work, int64_t line) {
      for (int64_t row = 0; row < piece.rows; row += per_pass) {
        const ArrangedVectors vectors{at(scratch, arranged_) + row * padded_,
                                      at(scratch, group_sums_) + row * group_pitch_, group_pitch_, sum_pitch};
        code_.dot[pass_size(row) / 2](work, vectors, at(scratch, sums_) + row * sum_pitch + line);
      }
    });
  }

  void by_combining(const Product& product, const Piece& piece, char* scratch) const {
    const Codes first = product.quantized.from(piece.k_begin * length_);
    const int64_t depth = piece.k_end - piece.k_begin;
    start_streams(first, depth);
    const auto weights = [&](int64_t row) {
      return at(scratch, converted_) + row * round_up(depth, kOverrun);
    };
    const auto sums = [&](int64_t row) { return at(scratch, arranged_) + row * padded_; };
    const auto bias_sums = [&](int64_t row) { return at(scratch, group_sums_) + row * group_pitch_; };
    for (int64_t row = 0; row < piece.rows; ++row) {
      convert_(reinterpret_cast<char*>(weights(row)), product.a_row(piece.row + row) + piece.k_begin * item_,
               depth);
      std::fill_n(sums(row), padded_, 0.0F);
      std::fill_n(bias_sums(row), group_pitch_, 0.0F);
    }
    each_batch(first, depth, scratch, [&](const LineWork& work, int64_t line) {
      for (int64_t row = 0; row < piece.rows; ++row)
        code_.combine(work, weights(row) + line, sums(row), bias_sums(row));
    });
    for (int64_t row = 0; row < piece.rows; ++row) {
      code_.finish_combination(at(scratch, planes_), sums(row), bias_sums(row), blocks_, first.group_shift());
      copy_(at(scratch, sums_) + row * sum_pitch, {code_.steps, 1}, at(scratch, planes_),
            {1, padded_ / code_.steps}, padded_ / code_.steps, code_.steps);
    }
  }

  QuantizedKernels code_;
  decltype(VectorKernels::convert) convert_;
  TileCopy copy_;
  /// The lines run along k.
  bool dots_;
  int64_t item_, n_;
  /// A line's values, its blocks, its values with the last block filled up, and its groups.
  int64_t length_, blocks_, padded_, groups_;
  int64_t group_pitch_;
  int64_t lines_at_once_ = 0, scale_pitch_ = 0;
  int64_t converted_ = 0, planes_ = 0, arranged_ = 0, group_sums_ = 0, scales_ = 0, sums_ = 0;
};

/// For more rows of bfloat16 than the dot products suit, and too few to pay for packing.
class QuantizedPanels final : public Method {
 public:
  static constexpr int64_t kBand = Decoder::kBand, kFewestRows = 7, kMostRows = 3 * kBand;

  QuantizedPanels(const MatmulKernel& kernel, const Decoder& decoder, int64_t count)
      : decoder_(decoder),
        sum_groups_(quantized_kernels(*kernel.quantized, bfloat16, false).sum_groups),
        convert_(vector_kernels(bfloat16).convert),
        n_(kernel.n),
        groups_(kernel.k / kernel.quantized->format.group_size) {
    piece_rows = kernel.b_index ? kMostRows : round_up(kernel.m, kBand);
    piece_columns = lines_per_piece(kernel, count, decoder.panel_columns);
    piece_depth = kernel.k;
    sum_pitch = piece_columns;
    ScratchPlan scratch;
    converted_ = scratch.add((kernel.k + kOverrun) * kFloat);
    pairs_ = scratch.add(piece_rows * kernel.k / 2 * kFloat);
    group_sums_ = scratch.add(piece_rows * groups_ * kFloat);
    spare_ = scratch.add(panel_spare_bytes(decoder.panel_columns, Decoder::kTurnedDepth));
    of_panel_ = scratch.add(piece_rows * decoder.panel_columns * kFloat);
    sums_ = scratch.add(piece_rows * sum_pitch * kFloat);
    scratch_bytes = scratch.size();
  }

  std::string_view name() const override { return "quantized panels"; }

  void compute(const Product& product, const Piece& piece, char* scratch,
               const SumSink& sink) const override {
    constexpr int64_t kRun = 16, kRunBytes = 2 * kRun;
    const int64_t k = piece_depth, width = decoder_.panel_columns, whole_rows = round_up(piece.rows, kBand);
    for (int64_t row = 0; row < whole_rows; ++row) {
      const char* values = product.a_row(piece.row + std::min(row, piece.rows - 1));
      const int64_t band = row / kBand * kBand;
      char* pairs = scratch + pairs_ + 2 * band * k + row % kBand * kRunBytes;
      for (int64_t run = 0; run < k / kRun; ++run)
        std::memcpy(pairs + run * kBand * kRunBytes, values + run * kRunBytes, kRunBytes);
      if (product.quantized.biases == nullptr) continue;
      convert_(scratch + converted_, values, k);
      sum_groups_(at(scratch, group_sums_) + band * groups_ + row % kBand, kBand, at(scratch, converted_),
                  groups_, k / groups_);
    }
    const Decoder::Rows rows{piece.rows, at(scratch, pairs_), at(scratch, group_sums_),
                             at(scratch, of_panel_)};
    for (int64_t column = 0; column < piece.columns; column += width) {
      std::fill_n(rows.sums, whole_rows * width, 0.0F);
      decoder_.multiply_panel({product.quantized.from((piece.column + column) * k), k,
                               std::min(width, piece.columns - column), k},
                              rows, scratch + spare_);
      tile_copy(kFloat)(at(scratch, sums_) + column, {sum_pitch, 1}, rows.sums, {width, 1}, piece.rows,
                        width);
    }
    deliver(scratch + sums_, sum_pitch, piece, n_, sink);
  }

 private:
  Decoder decoder_;
  decltype(QuantizedKernels::sum_groups) sum_groups_;
  decltype(VectorKernels::convert) convert_;
  int64_t n_, groups_;
  int64_t converted_ = 0, pairs_ = 0, group_sums_ = 0, spare_ = 0, of_panel_ = 0, sums_ = 0;
};

/// For rows of bfloat16 where there is AMX, whose products hide behind decoding.
class QuantizedStrips final : public Method {
 public:
  static constexpr int64_t kSide = Strip::kSide, kFewestRows = 3, kMostRows = 2 * kSide;

  QuantizedStrips(const MatmulKernel& kernel, const StripKernel& code, int64_t count)
      : code_(code), copy_(tile_copy(kFloat)), n_(kernel.n), row_bytes_(2 * kernel.k) {
    piece_rows = kSide;
    piece_columns = lines_per_piece(kernel, count * ceil_div(kernel.m, kSide), kSide);
    piece_depth = kernel.k;
    sum_pitch = piece_columns + kOverrun;
    const int64_t scale_bytes = (kSide * kernel.k / kernel.quantized->format.group_size + kOverrun) * kFloat;
    ScratchPlan scratch;
    rows_ = scratch.add(kSide * (row_bytes_ + kCacheLine));
    pairs_ = scratch.add(kSide * row_bytes_);
    scales_ = scratch.add(scale_bytes);
    biases_ = scratch.add(scale_bytes);
    of_strip_ = scratch.add(kSide * kSide * kFloat);
    sums_ = scratch.add(kSide * sum_pitch * kFloat);
    scratch_bytes = scratch.size();
  }

  std::string_view name() const override { return "quantized strips on AMX"; }

  void compute(const Product& product, const Piece& piece, char* scratch,
               const SumSink& sink) const override {
    const int64_t k = piece_depth, pitch = row_bytes_ + kCacheLine;
    for (int64_t row = 0; row < piece.rows; ++row)
      std::memcpy(scratch + rows_ + row * pitch, product.a_row(piece.row + row), row_bytes_);
    copy_(scratch + pairs_, {Strip::width_for(piece.rows), 1}, scratch + rows_, {1, pitch / kFloat}, k / 2,
          piece.rows);
    const amx::Session session;
    for (int64_t column = 0; column < piece.columns; column += kSide) {
      const int64_t lines = std::min(kSide, piece.columns - column);
      code_.multiply({product.quantized.from((piece.column + column) * k), lines, k, piece.rows,
                      scratch + pairs_, at(scratch, scales_), at(scratch, biases_), at(scratch, of_strip_)});
      copy_(at(scratch, sums_) + column, {sum_pitch, 1}, scratch + of_strip_, {1, kSide}, piece.rows, lines);
    }
    deliver(scratch + sums_, sum_pitch, piece, n_, sink);
  }

 private:
  StripKernel code_;
  TileCopy copy_;
  int64_t n_, row_bytes_;
  int64_t rows_ = 0, pairs_ = 0, scales_ = 0, biases_ = 0, of_strip_ = 0, sums_ = 0;
};

}  // namespace

std::unique_ptr<Method> quantized_method(const MatmulKernel& kernel, int64_t rows, int64_t count) {
  // Up to these, the GEMV's extra work for each vector costs less than packing the matrix does.
  constexpr int64_t kMostInDots = 16, kMostInCombinations = 8;
  const bool along_k = kernel.row_stride(kernel.b) == 1;
  if (along_k && kernel.a.dtype == bfloat16 && kernel.k % Strip::kRun == 0 &&
      rows >= QuantizedStrips::kFewestRows && rows <= QuantizedStrips::kMostRows) {
    if (const auto code = strip_kernel(*kernel.quantized))
      return std::make_unique<QuantizedStrips>(kernel, *code, count);
  }
  const Decoder decoder = packing_decoder(*kernel.quantized, kernel.a.dtype == bfloat16);
  if (along_k && decoder.multiply != nullptr && rows >= QuantizedPanels::kFewestRows &&
      rows <= QuantizedPanels::kMostRows)
    return std::make_unique<QuantizedPanels>(kernel, decoder, count);
  if (rows > (along_k ? kMostInDots : kMostInCombinations)) return packed_method(kernel, rows, count);
  return std::make_unique<QuantizedVectors>(kernel, rows, count);
}

}  // namespace wootz::cpu
