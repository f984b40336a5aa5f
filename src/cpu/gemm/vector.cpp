// A matrix times a few vectors, on either side. The matrix is seen as outputs by k.

#include <cstring>
#include <numeric>

#include "core/dtype.h"
#include "core/util.h"
#include "cpu/gemm/product.h"
#include "cpu/gemm/vector_kernels.h"
#include "cpu/pages.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

// Every block of a mask is a multiple of this, and so is where a piece starts.
constexpr int64_t kLargestBlock = 128;
// Room for the part of a vector that a kernel writes beyond the end.
constexpr int64_t kOverrun = 16;

// Each row is asked for this far ahead, in live bytes. Much further, and rows evict each other from L2.
constexpr int64_t kBytesAhead = 4096;

using Runs = SmallVector<Run, 128>;

/// Points each run at the one that is read `distance` later, in its row or in one that follows.
void look_ahead(Runs& runs, size_t distance, int64_t row_stride) {
  int64_t row = runs.empty() ? 0 : static_cast<int64_t>(distance / runs.size());
  size_t later = distance - row * runs.size();
  for (Run& run : runs) {
    run.ahead = row * row_stride + runs[later].begin - run.begin;
    if (++later == runs.size()) later = 0, ++row;
  }
}

void join(Runs& runs) {
  size_t kept = 0;
  for (const Run run : runs) {
    Run& last = runs[kept - (kept > 0 ? 1 : 0)];
    if (kept > 0 && last.end == run.begin && last.scale == run.scale && last.ahead == run.ahead) {
      last.end = run.end;
    } else {
      runs[kept++] = run;
    }
  }
  runs.resize(kept);
}

class Vectors final : public Method {
 public:
  Vectors(const MatmulKernel& kernel, bool matrix_is_a)
      : code_(vector_kernels(kernel.a.dtype == complex64 ? float32 : kernel.a.dtype)),
        complex_(kernel.a.dtype == complex64),
        matrix_is_a_(matrix_is_a),
        item_(static_cast<int64_t>(size_of(kernel.a.dtype))),
        sum_item_(static_cast<int64_t>(size_of(widened(kernel.a.dtype)))),
        copy_(tile_copy(item_)),
        copy_sums_(tile_copy(sum_item_)),
        block_(kernel.masked() ? kernel.block_size : 0),
        n_(kernel.n) {
    const TileStrides a{kernel.row_stride(kernel.a), kernel.column_stride(kernel.a)};
    const TileStrides b_transposed{kernel.column_stride(kernel.b), kernel.row_stride(kernel.b)};
    matrix_ = matrix_is_a ? a : b_transposed;
    vectors_ = matrix_is_a ? b_transposed : a;
    dots_ = matrix_.lane == 1;

    // Dots keep a piece's vectors in L2; combinations keep its sums in L1. Both bound a sum's length.
    constexpr int64_t kLongestDot = 16384, kLongestCombination = 512, kMostSums = 4096,
                      kPieceElements = 1 << 17;
    const int64_t outputs = matrix_is_a ? kernel.m : kernel.n;
    // Short rows are combined in several sums, each of which is no longer.
    const int64_t longest = dots_ ? kLongestDot / (complex_ ? 2 : 1)
                                  : (outputs <= kShortRow && !complex_ ? 4 : 1) * kLongestCombination;
    piece_depth = round_up(ceil_div(kernel.k, ceil_div(kernel.k, longest)), kLargestBlock);
    const int64_t most = dots_ ? std::min(ceil_div(kPieceElements, piece_depth), kMostSums) : kMostSums;
    int64_t across = ceil_div(outputs, most);
    // A few large pieces must come out even among the threads, as long as rows stay a page long.
    constexpr int64_t kPageBytes = 4096;
    const int64_t threads = thread_count(), others = kernel.batch_count() * ceil_div(kernel.k, piece_depth);
    if (!dots_ && across * others < 4 * threads && across * others % threads != 0)
      across = std::clamp(outputs * item_ / kPageBytes, across,
                          across * threads / std::gcd(threads, across * others));
    const int64_t per_piece = round_up(ceil_div(outputs, across), kLargestBlock);
    piece_rows = matrix_is_a ? per_piece : kMaxVectors;
    piece_columns = matrix_is_a ? kernel.n : per_piece;
    output_pitch_ = per_piece + kOverrun;
    vector_pitch_ = piece_depth + kOverrun;
    sum_pitch = matrix_is_a ? kernel.n : output_pitch_;

    ScratchPlan scratch;
    gathered_ = scratch.add(vector_pitch_ * item_);
    converted_ = scratch.add(kMaxVectors * vector_pitch_ * sum_item_);
    sums_ = scratch.add(kMaxVectors * output_pitch_ * sum_item_);
    transposed_ = scratch.add(kMaxVectors * output_pitch_ * sum_item_);
    scratch_bytes = scratch.size();
  }

  std::string_view name() const override { return dots_ ? "GEMV by dot products" : "GEMV by combining rows"; }

  void compute(const Product& product, const Piece& piece, char* scratch,
               const SumSink& sink) const override {
    const int64_t first = matrix_is_a_ ? piece.row : piece.column;
    const int64_t outputs = matrix_is_a_ ? piece.rows : piece.columns;
    const int64_t count = matrix_is_a_ ? piece.columns : piece.rows;
    const int64_t depth = piece.k_end - piece.k_begin;
    const char* vectors = scratch + converted_;
    for (int64_t v = 0; v < count; ++v) {
      const char* vector =
          matrix_is_a_ ? product.b + v * vectors_.line * item_ : product.a_row(piece.row + v);
      vector += piece.k_begin * vectors_.lane * item_;
      if (vectors_.lane != 1) {
        copy_(scratch + gathered_, {0, 1}, vector, {0, vectors_.lane}, 1, depth);
        vector = scratch + gathered_;
      }
      if (count == 1 && item_ == sum_item_) {
        vectors = vector;
      } else {
        code_.convert(scratch + converted_ + v * vector_pitch_ * sum_item_, vector, depth);
      }
    }

    char* sums = scratch + sums_;
    for (int64_t v = 0; !dots_ && v < count; ++v)
      std::memset(sums + v * output_pitch_ * sum_item_, 0, (outputs + kOverrun) * sum_item_);
    const char* matrix = (matrix_is_a_ ? product.a_row(0) : product.b) +
                         (first * matrix_.line + piece.k_begin * matrix_.lane) * item_;
    // A row is what is adjacent in memory: one output for dots, one k for combinations.
    const VectorWork work{matrix,
                          dots_ ? matrix_.line : matrix_.lane,
                          dots_ ? outputs : depth,
                          {},
                          vectors,
                          vector_pitch_,
                          count,
                          sums,
                          output_pitch_};
    const int64_t length = dots_ ? depth : outputs;
    complex_ ? complex_sums(work, length, scratch) : real_sums(work, length, product, first, piece.k_begin);

    char* const in_place = sink.in_place(piece);
    char* result = in_place != nullptr ? in_place : matrix_is_a_ ? scratch + transposed_ : sums;
    if (result != sums)
      copy_sums_(result, matrix_is_a_ ? TileStrides{1, n_} : TileStrides{n_, 1}, sums, {output_pitch_, 1},
                 count, outputs);
    if (in_place == nullptr) sink.take(result, piece.row, piece.rows, piece.column, piece.columns);
  }

 private:
  void real_sums(const VectorWork& all, int64_t length, const Product& product, int64_t first,
                 int64_t k_begin) const {
    // The vectors lie within one block, so every mask has one value for each output and k.
    const Mask of_matrix = matrix_is_a_ ? product.mask_lhs : product.mask_rhs.transposed();
    const Mask of_vectors = matrix_is_a_ ? product.mask_rhs.transposed() : product.mask_lhs;
    const Mask of_outputs = matrix_is_a_ ? product.mask_out : product.mask_out.transposed();
    const auto scale_at = [&](int64_t output, int64_t k) {
      const double factors[] = {of_matrix.at(first + output, k_begin + k), of_vectors.at(0, k_begin + k),
                                of_outputs.at(first + output, 0)};
      return std::ranges::find(factors, 0) != std::end(factors) ? 0 : factors[0] * factors[1] * factors[2];
    };

    const int64_t block = block_ > 0 ? block_ : kLargestBlock;
    const int64_t band = block_ > 0 ? block_ : all.rows;
    for (int64_t row = 0; row < all.rows; row += band) {
      Runs runs;
      for (int64_t at = 0; at < length; at += block) {
        const double scale = dots_ ? scale_at(row, at) : scale_at(at, row);
        if (scale != 0) runs.push_back({at, std::min(at + block, length), scale});
      }
      look_ahead(runs, ceil_div(kBytesAhead, std::clamp<int64_t>(length, 1, block) * item_), all.row_stride);
      join(runs);
      VectorWork work = all;
      work.matrix += row * all.row_stride * item_;
      work.rows = std::min(band, all.rows - row);
      work.runs = runs;
      work.sums += dots_ ? row * sum_item_ : 0;
      work.vectors += dots_ ? 0 : row * sum_item_;
      (dots_ ? code_.dot : code_.combine)(work);
    }
  }

  /// A complex matrix is a real one with rows twice as long, and one complex vector makes two real ones.
  void complex_sums(const VectorWork& work, int64_t length, char* scratch) const {
    const auto* vector = reinterpret_cast<const complex64_t*>(work.vectors);
    auto* sums = reinterpret_cast<complex64_t*>(work.sums);
    auto* two = reinterpret_cast<float*>(scratch + converted_);
    auto* two_sums = reinterpret_cast<float*>(scratch + transposed_);
    const int64_t pitch = 2 * vector_pitch_, apart = 2 * output_pitch_;
    const Run whole{0, 2 * length, 1, 2 * kBytesAhead / item_};
    const VectorWork real{work.matrix, 2 * work.row_stride,   work.rows,
                          {&whole, 1}, scratch + converted_,  pitch,
                          2,           scratch + transposed_, apart};
    if (dots_) {
      for (int64_t i = 0; i < length; ++i) {
        two[2 * i] = two[pitch + 2 * i + 1] = vector[i].real();
        two[pitch + 2 * i] = vector[i].imag();
        two[2 * i + 1] = -vector[i].imag();
      }
      code_.dot(real);
      for (int64_t i = 0; i < work.rows; ++i) sums[i] = {two_sums[i], two_sums[apart + i]};
      return;
    }
    for (int64_t i = 0; i < work.rows; ++i) two[i] = vector[i].real(), two[pitch + i] = vector[i].imag();
    std::fill_n(two_sums, 2 * apart, 0.0F);
    code_.combine(real);
    for (int64_t i = 0; i < 2 * length; i += 2)
      sums[i / 2] = {two_sums[i] - two_sums[apart + i + 1], two_sums[i + 1] + two_sums[apart + i]};
  }

  VectorKernels code_;
  bool complex_;
  bool matrix_is_a_;
  int64_t item_, sum_item_;
  TileCopy copy_, copy_sums_;
  int64_t block_;
  int64_t n_;
  /// Lines are outputs or vectors, and lanes are k.
  TileStrides matrix_{}, vectors_{};
  bool dots_ = false;
  int64_t output_pitch_ = 0, vector_pitch_ = 0;
  int64_t gathered_ = 0, converted_ = 0, sums_ = 0, transposed_ = 0;
};

}  // namespace

std::unique_ptr<Method> vector_method(const MatmulKernel& kernel, bool matrix_is_a) {
  return std::make_unique<Vectors>(kernel, matrix_is_a);
}

}  // namespace wootz::cpu
