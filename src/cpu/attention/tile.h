#pragma once

#include <limits>
#include <utility>
#include <vector>

#include "core/util.h"
#include "cpu/attention/microkernels.h"
#include "cpu/copy.h"
#include "cpu/kernels.h"
#include "cpu/pages.h"
#include "kernel/attention.h"

namespace wootz::cpu::attention {

/// The keys of one round. Their scores take half of a 32 KiB L1 in float32.
inline constexpr int64_t kBlockKeys = 64;

std::unique_ptr<CpuKernel> make_backward(const AttentionProblem& problem,
                                         const AttentionGradients& gradients);

/// What all the tasks of a call share.
template <class Sum>
struct Setup : AttentionProblem {
  explicit Setup(const AttentionProblem& problem)
      : AttentionProblem(problem),
        kernels(microkernels<Sum>(q.dtype)),
        copy(tile_copy(sizeof(Sum))),
        tiles(ceil_div(rows, kTileRows)),
        longest(padded(std::max(depth, width))),
        ones(std::max(longest, kTileRows), 1),
        staging(add_area(kTileRows * longest)),
        packed(add_area(kBlockKeys * longest)),
        scores(add_area(kBlockKeys * kTileRows)),
        biases(add_area(mask ? 2 * kBlockKeys * kTileRows : 0)) {}

  int64_t padded(int64_t count) const { return round_up(count, kernels.lanes); }
  int64_t words(int64_t elements) const { return ceil_div(elements, kernels.per_word); }
  /// Reserves sums in each task's scratch, and returns their offset.
  int64_t add_area(int64_t count) { return scratch_plan.add(count * sizeof(Sum)); }

  /// Of a batch element's head of q, or of k.
  static char* address(const Arguments& arguments, const Tensor& tensor, int64_t batch, int64_t head,
                       int64_t position) {
    const Strides& strides = tensor.layout.strides;
    const int64_t offset = tensor.layout.offset + batch * strides[0] + head * strides[1];
    return arguments.buffers[tensor.buffer] + (offset + (position == 0 ? 0 : position * strides[2])) *
                                                  static_cast<int64_t>(size_of(tensor.dtype));
  }
  char* row_address(const Arguments& arguments, const Tensor& tensor, int64_t matrix, int64_t row) const {
    return address(arguments, tensor, matrix / kv_heads, matrix % kv_heads * group + row % group,
                   row / group);
  }
  char* key_address(const Arguments& arguments, const Tensor& tensor, int64_t matrix, int64_t key) const {
    return address(arguments, tensor, matrix / kv_heads, matrix % kv_heads, key);
  }

  Microkernels<Sum> kernels;
  TileCopy copy;
  int64_t tiles, longest;
  std::vector<Sum> ones;
  ScratchPlan scratch_plan;
  int64_t staging, packed, scores, biases;
};

/// Up to `kTileRows` rows of one matrix, and the ways in which they meet a block of keys.
template <class Sum>
class Tile {
 public:
  using Rows = Microkernels<Sum>::Rows;
  static constexpr Sum kHidden = -std::numeric_limits<Sum>::infinity();

  /// Keys, and the columns of a tile of scores that may see them.
  struct Block {
    int64_t first, keys, column, columns;
    /// What its scores have yet to be multiplied by.
    Sum scale;
  };

  Tile(const Setup<Sum>& setup, const Arguments& arguments, char* memory, int64_t matrix, int64_t index)
      : rows(std::min(kTileRows, setup.rows - index * kTileRows)),
        columns(setup.padded(rows)),
        first_row(index * kTileRows),
        first_query(first_row / setup.group),
        last_query((first_row + rows - 1) / setup.group),
        key_begin(std::max<int64_t>(first_query + setup.band.lowest, 0)),
        key_end(std::min(last_query + setup.band.highest + 1, setup.keys)),
        setup_(setup),
        kernels_(setup.kernels),
        arguments_(arguments),
        memory_(memory),
        matrix_(matrix) {
    int64_t query = 0, head = first_row % setup.group;
    for (int64_t row = 0; row < columns; ++row) {
      queries_[row] = static_cast<Sum>(query);
      if (++head == setup.group) head = 0, ++query;
      if (setup.mask && row < rows) masks_[row] = row_of(*setup.mask, row);
    }
  }

  Sum* area(int64_t offset) const { return reinterpret_cast<Sum*>(memory_ + offset); }
  char* row_of(const Tensor& tensor, int64_t row) const {
    return setup_.row_address(arguments_, tensor, matrix_, first_row + row);
  }
  int64_t query_of(int64_t row) const { return first_query + static_cast<int64_t>(queries_[row]); }

  /// The tile's rows of `tensor` as words, one after the other. Returns their pitch.
  int64_t pack_rows(Sum* to, const Tensor& tensor) const {
    const int64_t width = tensor.shape[3], pitch = setup_.padded(setup_.words(width));
    for (int64_t row = 0; row < rows; ++row)
      kernels_.pack_along(to + row * pitch, {row_of(tensor, row), 0, 1, width});
    return pitch;
  }

  /// The same with each row in a column, and zeros in the columns after them.
  void pack_columns(Sum* to, const Tensor& tensor) const {
    Sum* staging = area(setup_.staging);
    const int64_t pitch = pack_rows(staging, tensor);
    std::fill(staging + rows * pitch, staging + columns * pitch, Sum{});
    setup_.copy(to, {kTileRows, 1}, staging, {1, pitch}, setup_.words(tensor.shape[3]), columns);
  }

  /// Turns a column of `width` sums for each row into rows that are `width` apart.
  Sum* as_rows(const Sum* sums, int64_t width) const {
    Sum* staging = area(setup_.staging);
    setup_.copy(staging, {width, 1}, sums, {1, kTileRows}, rows, width);
    return staging;
  }

  Rows rows_of_keys(const Tensor& tensor, const Block& block) const {
    const int64_t stride = tensor.layout.strides[2] * static_cast<int64_t>(size_of(tensor.dtype));
    return {setup_.key_address(arguments_, tensor, matrix_, block.first), stride, block.keys, tensor.shape[3],
            stride * block.keys};
  }

  /// Rows that lie far apart are packed too, since they would crowd into a few sets of the cache.
  bool usable_in_place(const Rows& from) const {
    return kernels_.native && from.width % (kernels_.lanes * kernels_.per_word) == 0 &&
           from.stride * kernels_.per_word == from.width * static_cast<int64_t>(sizeof(Sum)) &&
           reinterpret_cast<uintptr_t>(from.data) % sizeof(Sum) == 0;
  }

  /// Sets a tile, which has a row for each key, to the keys' rows of `tensor` times `from`.
  void multiply_features(Sum* to, const Tensor& tensor, const Block& block, const Sum* from) const {
    const int64_t words = setup_.words(tensor.shape[3]);
    kernels_.multiply({as_words(tensor, block, false), setup_.padded(words), 1, from + block.column,
                       kTileRows, to + block.column, kTileRows, block.keys, block.columns, words});
  }

  /// Adds to a tile, which has a row for each feature, the keys' rows of `tensor` under `weights`.
  /// Spoils the weights.
  void add_weighted(Sum* to, const Tensor& tensor, const Block& block, Sum* weights, const Sum* keep) const {
    weights += block.column;
    if (kernels_.per_word == 2) kernels_.pair_across(weights, weights, block.keys, block.columns);
    kernels_.multiply({as_words(tensor, block, true), 1, setup_.padded(tensor.shape[3]), weights, kTileRows,
                       to + block.column, kTileRows, tensor.shape[3], block.columns, setup_.words(block.keys),
                       keep + block.column});
  }

  /// Puts the mask's biases for a block in a tile, with a row for each of ours.
  Coverage read_mask(const Block& block) const {
    if (!setup_.mask) return {.hidden = false};
    const auto item = static_cast<int64_t>(size_of(setup_.mask->dtype));
    const auto read = setup_.mask->dtype == bool_ ? kernels_.read_flags : kernels_.read_biases;
    Coverage coverage;
    for (int64_t row = 0; row < rows; ++row) {
      read(area(setup_.biases) + row * kTileRows, masks_[row] + block.first * item, block.keys, coverage);
      prefetch_to_l2(masks_[row] + (block.first + kBlockKeys) * item);
    }
    return coverage;
  }

  /// Calls `use(block, scores)` for the keys from `begin` to before `end` that some row sees. The
  /// scores have a row for each key. `q` is from `pack_columns`.
  template <class Use>
  void each_block(const Sum* q, int64_t begin, int64_t end, const Use& use) const {
    // From the first row's last key on, small blocks leave out the rows that are finished.
    constexpr int64_t kEdgeKeys = 16;
    const int64_t edge = first_query + setup_.band.highest;
    end = std::min(end, key_end);
    for (int64_t first = std::max(begin, key_begin), keys = 0; first < end; first += keys) {
      const bool at_edge = setup_.group == 1 && first + kEdgeKeys > edge;
      keys = std::min(end - first, at_edge ? kEdgeKeys : kBlockKeys);
      const int64_t finished = at_edge ? std::max<int64_t>(first - edge, 0) : 0;
      const int64_t column = finished / kernels_.lanes * kernels_.lanes;
      Block block{first, keys, column, columns - column, static_cast<Sum>(setup_.scale)};
      const Coverage coverage = read_mask(block);
      if (coverage.hidden) continue;
      Sum* scores = area(setup_.scores);
      multiply_features(scores, setup_.k, block, q);
      if (!coverage.clear) add_biases(scores, block);
      hide_outside_band(scores, block);
      use(block, scores);
    }
  }

  const int64_t rows, columns, first_row, first_query, last_query, key_begin, key_end;

 private:
  const Sum* as_words(const Tensor& tensor, const Block& block, bool across) const {
    const Rows from = rows_of_keys(tensor, block);
    // Packing prefetches, which narrow tiles need: they are soon done with a block.
    if (2 * columns > kTileRows && usable_in_place(from) && !(across && kernels_.per_word == 2))
      return reinterpret_cast<const Sum*>(from.data);
    (across ? kernels_.pack_across : kernels_.pack_along)(area(setup_.packed), from);
    return area(setup_.packed);
  }

  void add_biases(Sum* scores, Block& block) const {
    static_assert(kBlockKeys == kTileRows, "biases are a tile either way round");
    Sum* by_row = area(setup_.biases);
    Sum* by_key = by_row + kBlockKeys * kTileRows;
    std::fill(by_row + rows * kTileRows, by_row + columns * kTileRows, Sum{});
    setup_.copy(by_key, {kTileRows, 1}, by_row + block.column * kTileRows, {1, kTileRows}, block.keys,
                block.columns);
    kernels_.add_biases(scores + block.column, by_key, block.keys, block.columns,
                        std::exchange(block.scale, 1));
  }

  void hide_outside_band(Sum* scores, const Block& block) const {
    const int64_t lowest = first_query + setup_.band.lowest - block.first;
    const int64_t highest = first_query + setup_.band.highest - block.first;
    if (lowest + last_query - first_query <= 0 && highest >= block.keys - 1) return;
    // A limit too large for a Sum to hold exactly is far from every key of the block.
    kernels_.hide_outside(scores + block.column, block.keys, block.columns, queries_ + block.column,
                          static_cast<Sum>(lowest), static_cast<Sum>(highest));
  }

  const Setup<Sum>& setup_;
  const Microkernels<Sum>& kernels_;
  const Arguments& arguments_;
  char* memory_;
  int64_t matrix_;
  /// Each row's query, counted from the first's.
  alignas(kCacheLine) Sum queries_[kTileRows];
  const char* masks_[kTileRows];
};

}  // namespace wootz::cpu::attention
