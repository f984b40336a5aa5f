// Attention as a softmax that runs over blocks of keys, rescaling its sums as the largest score grows.

#include <fmt/format.h>

#include <cmath>

#include "cpu/attention/tile.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace attention {
namespace {

template <class Sum>
class Forward final : public CpuKernel {
 public:
  explicit Forward(const AttentionProblem& problem)
      : setup_(problem),
        kernels_(setup_.kernels),
        few_rows_(problem.rows <= std::max<int64_t>(kernels_.lanes * 3 / 4, 4)),
        queries_(setup_.add_area(kTileRows * setup_.longest)),
        sums_(setup_.add_area(kTileRows * setup_.longest)),
        first_key_(std::max<int64_t>(problem.band.lowest, 0)) {
    // Few tiles share out their keys too. How depends on the shape alone, so sums keep their order.
    constexpr int64_t kEnoughTasks = 64, kLeastKeys = 512;
    const int64_t keys = problem.keys - first_key_, tiles = problem.matrices * setup_.tiles;
    const int64_t wanted = std::min(ceil_div(kEnoughTasks, tiles), std::max<int64_t>(keys / kLeastKeys, 1));
    split_keys_ = round_up(ceil_div(keys, wanted), kBlockKeys);
    splits_ = ceil_div(keys, split_keys_);
  }

  size_t workspace_bytes() const override {
    return splits_ == 1 ? 0 : setup_.matrices * setup_.rows * splits_ * part_size() * sizeof(Sum);
  }

  void run(const Arguments& arguments) const override {
    // The multiplications that are worth waking a thread for.
    constexpr int64_t kLeastWork = 1 << 17;
    const int64_t features = setup_.depth + setup_.width, tiles = setup_.matrices * setup_.tiles;
    const int64_t work = std::clamp<int64_t>(setup_.rows, 4, kTileRows) * split_keys_ * features;
    in_runs(tiles * splits_, ceil_div(kLeastWork, work), [&](int64_t item) {
      // Later tiles see more keys, so they go first.
      const int64_t tile = item / splits_;
      attend(arguments, tile / setup_.tiles, setup_.tiles - 1 - tile % setup_.tiles, item % splits_);
    });
    if (splits_ == 1) return;
    in_runs(setup_.matrices * setup_.rows, ceil_div(kLeastWork, 4 * splits_ * setup_.width),
            [&](int64_t row) { join_splits(arguments, row / setup_.rows, row % setup_.rows); });
  }

  std::string listing() const override {
    return fmt::format("  {} tiles with {} along the lanes, in {} splits of the keys\n",
                       setup_.matrices * setup_.tiles, few_rows_ ? "keys" : "queries", splits_);
  }

 private:
  using Block = Tile<Sum>::Block;

  struct Softmax {
    Softmax() {
      // Not minus infinity, so that a hidden score less this is never NaN.
      std::ranges::fill(largest, std::numeric_limits<Sum>::lowest());
    }
    Microkernels<Sum>::Running from(int64_t row) { return {largest + row, total + row, keep + row}; }

    alignas(kCacheLine) Sum largest[kTileRows], total[kTileRows] = {}, keep[kTileRows] = {};
  };

  template <class Task>
  static void in_runs(int64_t count, int64_t run, const Task& task) {
    parallel_for(ceil_div(count, run), [&](int64_t index) {
      for (int64_t i = index * run; i < std::min(count, (index + 1) * run); ++i) task(i);
    });
  }

  /// What a split leaves of a row: its largest score, its total weight, and its sums.
  int64_t part_size() const { return 2 + setup_.width; }
  Sum* parts_of(const Arguments& arguments, int64_t matrix, int64_t row) const {
    return reinterpret_cast<Sum*>(arguments.workspace) + (matrix * setup_.rows + row) * splits_ * part_size();
  }

  void attend(const Arguments& arguments, int64_t matrix, int64_t index, int64_t split) const {
    const Tile<Sum> tile(setup_, arguments, scratch(setup_.scratch_plan.size()), matrix, index);
    const int64_t begin = first_key_ + split * split_keys_, end = begin + split_keys_;
    Softmax softmax;
    const Sum* sums =
        few_rows_ ? sum_by_rows(tile, begin, end, softmax) : sum_by_columns(tile, begin, end, softmax);
    const int64_t pitch = few_rows_ ? setup_.padded(setup_.width) : setup_.width;
    for (int64_t row = 0; row < tile.rows; ++row, sums += pitch) {
      if (splits_ == 1) {
        finish(arguments, matrix, tile.first_row + row, softmax.largest[row], softmax.total[row], sums);
      } else {
        Sum* part = parts_of(arguments, matrix, tile.first_row + row) + split * part_size();
        part[0] = softmax.largest[row];
        part[1] = softmax.total[row];
        std::copy_n(sums, setup_.width, part + 2);
      }
    }
  }

  const Sum* sum_by_columns(const Tile<Sum>& tile, int64_t begin, int64_t end, Softmax& softmax) const {
    Sum* sums = tile.area(sums_);
    std::fill_n(sums, setup_.width * kTileRows, Sum{});
    tile.pack_columns(tile.area(queries_), setup_.q);
    tile.each_block(tile.area(queries_), begin, end, [&](const Block& block, Sum* scores) {
      kernels_.weigh_columns(scores + block.column, block.keys, block.columns, block.scale,
                             softmax.from(block.column));
      tile.add_weighted(sums, setup_.v, block, scores, softmax.keep);
    });
    return tile.as_rows(sums, setup_.width);
  }

  /// Decoding: too few rows to fill the lanes, and bound by reading k and v.
  const Sum* sum_by_rows(const Tile<Sum>& tile, int64_t begin, int64_t end, Softmax& softmax) const {
    // The hardware's prefetcher keeps up with turns of this much of k and of v, and alone is fastest.
    // But it stops during arithmetic, so beyond one row, or if rows lie apart, we ask for keys ahead.
    constexpr int64_t kTurnBytes = 4096, kKeysAhead = 48;
    const int64_t turn = setup_.depth * size_of(setup_.k.dtype) * 32 <= kTurnBytes ? 32 : 16;
    const auto rows_of = [&](const Tensor& tensor, const Block& block) {
      auto rows = tile.rows_of_keys(tensor, block);
      rows.ahead = tile.rows == 1 && tensor.layout.strides[2] == rows.width ? 0 : kKeysAhead * rows.stride;
      return rows;
    };
    const int64_t words = tile.pack_rows(tile.area(queries_), setup_.q), pitch = setup_.padded(setup_.width);
    Sum *sums = tile.area(sums_), *scores = tile.area(setup_.scores), *packed = tile.area(setup_.packed);
    std::fill_n(sums, tile.rows * pitch, Sum{});
    end = std::min(end, tile.key_end);
    for (int64_t first = begin; first < end; first += turn) {
      Block block{
          .first = first, .keys = std::min(turn, end - first), .scale = static_cast<Sum>(setup_.scale)};
      const int64_t columns = setup_.padded(block.keys);
      const Coverage coverage = tile.read_mask(block);
      if (coverage.hidden) continue;

      const auto keys = rows_of(setup_.k, block);
      if (columns == block.keys && tile.usable_in_place(keys)) {
        const auto* k = reinterpret_cast<const Sum*>(keys.data);
        kernels_.dots(scores, tile.area(queries_), tile.rows, k, columns, words, keys.ahead);
      } else {
        kernels_.pack_along(packed, keys);
        std::fill(packed + block.keys * words, packed + columns * words, Sum{});
        kernels_.dots(scores, tile.area(queries_), tile.rows, packed, columns, words, 0);
      }
      if (!coverage.clear)
        kernels_.add_biases(scores, tile.area(setup_.biases), tile.rows, columns,
                            std::exchange(block.scale, 1));
      for (int64_t row = 0; row < tile.rows; ++row) {
        Sum* own = scores + row * kTileRows;
        const int64_t at = tile.query_of(row) - first;
        std::fill(own, own + std::clamp<int64_t>(at + setup_.band.lowest, 0, columns), Tile<Sum>::kHidden);
        std::fill(own + std::clamp<int64_t>(at + setup_.band.highest + 1, 0, block.keys), own + columns,
                  Tile<Sum>::kHidden);
      }

      kernels_.pack_across(packed, rows_of(setup_.v, block));
      kernels_.weigh_rows(scores, tile.rows, columns, block.scale, softmax.from(0));
      for (int64_t row = 0; row < tile.rows; ++row) {
        if (softmax.keep[row] == 1) continue;
        for (int64_t i = 0; i < pitch; ++i) sums[row * pitch + i] *= softmax.keep[row];
      }
      if (kernels_.per_word == 2) kernels_.pair_along(scores, scores, tile.rows, columns);
      kernels_.multiply({scores, kTileRows, 1, packed, pitch, sums, pitch, tile.rows, pitch,
                         setup_.words(block.keys), setup_.ones.data()});
    }
    return sums;
  }

  void join_splits(const Arguments& arguments, int64_t matrix, int64_t row) const {
    Sum* joined = parts_of(arguments, matrix, row);
    const int64_t size = part_size();
    Sum largest = joined[0];
    for (int64_t split = 1; split < splits_; ++split) largest = std::max(largest, joined[split * size]);
    for (int64_t split = 0; split < splits_; ++split) {
      const Sum* part = joined + split * size;
      const Sum keep = std::exp(part[0] - largest);
      for (int64_t i = 1; i < size; ++i) joined[i] = (split == 0 ? 0 : joined[i]) + part[i] * keep;
    }
    finish(arguments, matrix, row, largest, joined[1], joined + 2);
  }

  void finish(const Arguments& arguments, int64_t matrix, int64_t row, Sum largest, Sum total,
              const Sum* sums) const {
    Sum keep = 1;
    if (setup_.sinks) {
      alignas(kCacheLine) Sum sink[kCacheLine / sizeof(Sum)];
      kernels_.widen(sink,
                     {setup_.row_address(arguments, *setup_.sinks, matrix, row % setup_.group), 0, 1, 1});
      const Sum before = std::exchange(largest, std::max(largest, sink[0]));
      keep = std::exp(before - largest);
      total = total * keep + std::exp(sink[0] - largest);
    }
    auto* statistics = reinterpret_cast<Sum*>(setup_.row_address(arguments, setup_.statistics, matrix, row));
    statistics[0] = largest;
    statistics[1] = total == 0 ? 0 : 1 / total;
    char* out = setup_.row_address(arguments, setup_.out, matrix, row);
    if (total == 0) {
      std::fill_n(out, setup_.width * size_of(setup_.out.dtype), 0);
    } else {
      kernels_.store(out, sums, setup_.width, keep / total);
    }
  }

  Setup<Sum> setup_;
  const Microkernels<Sum>& kernels_;
  bool few_rows_;
  /// Areas of scratch.
  int64_t queries_, sums_;
  int64_t first_key_, split_keys_, splits_;
};

}  // namespace
}  // namespace attention

std::unique_ptr<CpuKernel> make_kernel(const family::Attention& family, const CallKernel& call) {
  const AttentionProblem problem(family, call);
  if (family.backward) return attention::make_backward(problem, AttentionGradients(call));
  if (problem.q.dtype == float64) return std::make_unique<attention::Forward<double>>(problem);
  return std::make_unique<attention::Forward<float>>(problem);
}

}  // namespace wootz::cpu
