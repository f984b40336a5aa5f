// The gradients of attention. Each tile of rows makes its weights again from their statistics,
// finishes its own gradient, and adds to those of the keys and values that it sees.

#include <fmt/format.h>

#include <numeric>

#include "cpu/attention/tile.h"
#include "cpu/threads.h"

namespace wootz::cpu::attention {
namespace {

template <class Sum>
class Backward final : public CpuKernel {
 public:
  Backward(const AttentionProblem& problem, AttentionGradients gradients)
      : setup_(problem),
        kernels_(setup_.kernels),
        gradients_(std::move(gradients)),
        key_pitch_(setup_.padded(problem.depth)),
        value_pitch_(setup_.padded(problem.width)),
        part_size_(problem.keys * (key_pitch_ + value_pitch_)) {
    // Few matrices share out their tiles, at the price of a set of sums for each part. How depends
    // on the shape alone, so sums keep their order.
    const auto parts_for = [&](int64_t tasks, int64_t least_tiles) {
      return std::min(ceil_div(tasks, problem.matrices), std::max<int64_t>(setup_.tiles / least_tiles, 1));
    };
    // Parts of 4 tiles cost a tenth more, which only the first few threads repay.
    parts_ = std::max(parts_for(32, 16), parts_for(8, 4));
    for (int64_t* area : {&q_columns_, &q_rows_, &cotangent_columns_, &cotangent_rows_, &q_sums_})
      *area = setup_.add_area(kTileRows * setup_.longest);
    for (int64_t* area : {&score_gradients_, &paired_}) *area = setup_.add_area(kBlockKeys * kTileRows);
    key_sums_ = setup_.add_area(parts_ == 1 ? part_size_ : 0);
  }

  size_t workspace_bytes() const override {
    return parts_ == 1 ? 0 : setup_.matrices * parts_ * part_size_ * sizeof(Sum);
  }

  void run(const Arguments& arguments) const override {
    Sum* const all_parts = reinterpret_cast<Sum*>(arguments.workspace);
    parallel_for(setup_.matrices * parts_, [&](int64_t task) {
      char* memory = scratch(setup_.scratch_plan.size());
      Sum* sums = parts_ == 1 ? reinterpret_cast<Sum*>(memory + key_sums_) : all_parts + task * part_size_;
      std::fill_n(sums, part_size_, Sum{});
      for (int64_t index = task % parts_; index < setup_.tiles; index += parts_)
        differentiate(Tile<Sum>(setup_, arguments, memory, task / parts_, index), sums);
      if (parts_ == 1) store_keys(arguments, task, sums, 0, setup_.keys);
    });
    if (parts_ == 1) return;
    const int64_t blocks = ceil_div(setup_.keys, kBlockKeys);
    parallel_for(setup_.matrices * blocks, [&](int64_t task) {
      const int64_t matrix = task / blocks, first = task % blocks * kBlockKeys;
      store_keys(arguments, matrix, all_parts + matrix * parts_ * part_size_, first,
                 std::min(first + kBlockKeys, setup_.keys));
    });
  }

  std::string listing() const override {
    return fmt::format("  {} matrices of {} tiles, in {} parts\n", setup_.matrices, setup_.tiles, parts_);
  }

 private:
  using Block = Tile<Sum>::Block;

  /// `key_sums` has the gradients of all the keys, and then of all the values.
  void differentiate(const Tile<Sum>& tile, Sum* key_sums) const {
    alignas(kCacheLine) Sum largest[kTileRows] = {}, factor[kTileRows] = {}, mean[kTileRows] = {};
    for (int64_t row = 0; row < tile.rows; ++row) {
      const auto* statistics = reinterpret_cast<const Sum*>(tile.row_of(setup_.statistics, row));
      largest[row] = statistics[0];
      factor[row] = statistics[1];
      Sum *out = tile.area(setup_.staging), *cotangent = out + value_pitch_;
      kernels_.widen(out, {tile.row_of(setup_.out, row), 0, 1, setup_.width});
      kernels_.widen(cotangent, {tile.row_of(gradients_.out, row), 0, 1, setup_.width});
      mean[row] = std::transform_reduce(out, out + setup_.width, cotangent, Sum{});
    }
    tile.pack_columns(tile.area(q_columns_), setup_.q);
    tile.pack_columns(tile.area(cotangent_columns_), gradients_.out);
    pack_across(tile.area(q_rows_), tile, setup_.q);
    pack_across(tile.area(cotangent_rows_), tile, gradients_.out);
    Sum *q_sums = tile.area(q_sums_), *score_gradients = tile.area(score_gradients_);
    std::fill_n(q_sums, setup_.depth * kTileRows, Sum{});

    tile.each_block(tile.area(q_columns_), 0, setup_.keys, [&](const Block& block, Sum* scores) {
      const int64_t at = block.column;
      tile.multiply_features(score_gradients, setup_.v, block, tile.area(cotangent_columns_));
      kernels_.differentiate(scores + at, score_gradients + at, block.keys, block.columns, block.scale,
                             {largest + at, factor + at, mean + at});
      add_to_keys(key_sums + setup_.keys * key_pitch_, value_pitch_, tile, block, scores, cotangent_rows_);
      add_to_keys(key_sums, key_pitch_, tile, block, score_gradients, q_rows_);
      tile.add_weighted(q_sums, setup_.k, block, score_gradients, setup_.ones.data());
    });

    const Sum* rows = tile.as_rows(q_sums, setup_.depth);
    for (int64_t row = 0; row < tile.rows; ++row)
      kernels_.store(tile.row_of(gradients_.q, row), rows + row * setup_.depth, setup_.depth, scale());
  }

  /// The tile's rows of `tensor`, as words for a sum over those rows.
  void pack_across(Sum* to, const Tile<Sum>& tile, const Tensor& tensor) const {
    const int64_t width = tensor.shape[3];
    for (int64_t row = 0; row < tile.rows; row += kernels_.per_word, to += setup_.padded(width)) {
      const int64_t count = std::min(kernels_.per_word, tile.rows - row);
      const char* first = tile.row_of(tensor, row);
      kernels_.pack_across(to, {first, count == 1 ? 0 : tile.row_of(tensor, row + 1) - first, count, width});
    }
  }

  /// Adds to each key's sums the rows that are packed in `area`, under that key's `weights`.
  void add_to_keys(Sum* sums, int64_t pitch, const Tile<Sum>& tile, const Block& block, const Sum* weights,
                   int64_t area) const {
    weights += block.column;
    if (kernels_.per_word == 2) {
      kernels_.pair_along(tile.area(paired_), weights, block.keys, block.columns);
      weights = tile.area(paired_);
    }
    kernels_.multiply({weights, kTileRows, 1, tile.area(area) + setup_.words(block.column) * pitch, pitch,
                       sums + block.first * pitch, pitch, block.keys, pitch,
                       setup_.words(tile.rows - block.column), setup_.ones.data()});
  }

  /// Adds up a matrix's parts for some of its keys.
  void store_keys(const Arguments& arguments, int64_t matrix, Sum* sums, int64_t first, int64_t end) const {
    const auto store = [&](const Tensor& gradient, Sum* own, int64_t pitch, Sum factor) {
      for (int64_t part = 1; part < parts_; ++part) {
        for (int64_t i = first * pitch; i < end * pitch; ++i) own[i] += own[part * part_size_ + i];
      }
      const int64_t width = gradient.shape[3];
      char* to = setup_.key_address(arguments, gradient, matrix, first);
      for (int64_t key = first; key < end; ++key, to += width * size_of(gradient.dtype))
        kernels_.store(to, own + key * pitch, width, factor);
    };
    store(gradients_.k, sums, key_pitch_, scale());
    store(gradients_.v, sums + setup_.keys * key_pitch_, value_pitch_, 1);
  }

  Sum scale() const { return static_cast<Sum>(setup_.scale); }

  Setup<Sum> setup_;
  const Microkernels<Sum>& kernels_;
  AttentionGradients gradients_;
  int64_t key_pitch_, value_pitch_, part_size_, parts_;
  /// Areas of scratch.
  int64_t q_columns_, q_rows_, cotangent_columns_, cotangent_rows_, q_sums_, score_gradients_, paired_,
      key_sums_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_backward(const AttentionProblem& problem,
                                         const AttentionGradients& gradients) {
  if (problem.q.dtype == float64) return std::make_unique<Backward<double>>(problem, gradients);
  return std::make_unique<Backward<float>>(problem, gradients);
}

}  // namespace wootz::cpu::attention
