#pragma once

#include <cstdint>

#include "wootz/dtype.h"

namespace wootz::cpu::attention {

/// The rows of q that go over the keys together. They lie along the lanes, so a softmax needs no
/// sum across lanes, and k and v are multiplied as they lie, one element at a time.
inline constexpr int64_t kTileRows = 64;

/// Whether a stretch of a mask hides all its keys, and whether it changes no score.
struct Coverage {
  bool hidden = true, clear = true;
};

/// The vector pieces of attention for one dtype, whose sums are `Sum`.
///
/// Products are of words of a Sum's size: an element widened, or with `per_word` 2 a pair of
/// bfloat16 that are neighbours along the sum. Rows of words are padded with zeros to whole
/// vectors. A tile is a matrix whose rows are `kTileRows` apart.
template <class Sum>
struct Microkernels {
  int64_t lanes, per_word;
  /// A row of elements is a row of words.
  bool native;

  /// c = a b, plus `keep[column]` times the old c if there is a `keep`. `columns` fills vectors.
  struct Product {
    const Sum* a;
    int64_t a_row, a_step;
    const Sum* b;
    int64_t b_pitch;
    Sum* c;
    int64_t c_pitch;
    int64_t rows, columns, steps;
    const Sum* keep = nullptr;
  };
  void (*multiply)(const Product& product);
  /// The tile of each of `rows` of q times each of k's, which fill vectors. Prefetches `ahead` bytes further
  /// on.
  void (*dots)(Sum* tile, const Sum* q, int64_t rows, const Sum* k, int64_t keys, int64_t words,
               int64_t ahead);

  /// Rows of elements, which are `stride` bytes apart. Packing prefetches `ahead` bytes further on.
  struct Rows {
    const char* data;
    int64_t stride, count, width, ahead = 0;
  };
  /// Each makes words: for sums along a row, for sums across rows, and one of each element.
  void (*pack_along)(Sum* to, const Rows& from);
  void (*pack_across)(Sum* to, const Rows& from);
  void (*widen)(Sum* to, const Rows& from);
  /// The same from tile to tile, which may be one. Only for pairs.
  void (*pair_along)(Sum* to, const Sum* from, int64_t rows, int64_t columns);
  void (*pair_across)(Sum* to, const Sum* from, int64_t rows, int64_t columns);
  /// Writes `factor` times each sum as an element.
  void (*store)(char* to, const Sum* from, int64_t count, Sum factor);

  /// Each turns `count` elements of a mask into what it adds to scores.
  void (*read_flags)(Sum* to, const char* from, int64_t count, Coverage& coverage);
  void (*read_biases)(Sum* to, const char* from, int64_t count, Coverage& coverage);
  /// Scales a tile of scores and adds `biases`. One of minus infinity hides even a NaN.
  void (*add_biases)(Sum* scores, const Sum* biases, int64_t rows, int64_t columns, Sum scale);
  /// Hides the scores whose row less `queries[column]` is not from `lowest` to `highest`.
  void (*hide_outside)(Sum* scores, int64_t keys, int64_t columns, const Sum* queries, Sum lowest,
                       Sum highest);

  /// A softmax over the keys so far, and what the latest of them leave of earlier weights.
  struct Running {
    Sum *largest, *total, *keep;
  };
  /// Each turns a tile of scores into weights: with a query in each column, or in each row.
  void (*weigh_columns)(Sum* scores, int64_t keys, int64_t columns, Sum scale, Running running);
  void (*weigh_rows)(Sum* scores, int64_t rows, int64_t keys, Sum scale, Running running);

  /// For each query: its statistics, and the mean of its weights' gradients under those weights.
  struct Finished {
    const Sum *largest, *factor, *mean;
  };
  /// Turns scores into weights, and the gradients of the weights into those of the scaled scores.
  void (*differentiate)(Sum* scores, Sum* gradients, int64_t keys, int64_t columns, Sum scale, Finished rows);
};

template <class Sum>
Microkernels<Sum> microkernels(Dtype dtype);
template <>
Microkernels<float> microkernels(Dtype dtype);
template <>
Microkernels<double> microkernels(Dtype dtype);

}  // namespace wootz::cpu::attention
