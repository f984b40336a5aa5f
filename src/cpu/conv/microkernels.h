#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "wootz/dtype.h"

namespace wootz::cpu::conv {

/// What the lanes of a vector of sums run across.
enum class Lanes : uint8_t {
  /// The output channels of one group: `a` is a scalar, and `b` has a vector for each column.
  Channels,
  /// Groups, as in a depthwise convolution: both have a vector for each column.
  Groups,
  /// Neighbours in a line of the image: `a` is a vector, and `b` has a scalar for each column.
  Pixels,
};

/// c[c_rows[r]] = the sum over t of a[rows[r] + terms[t]] * b[t * b_stride], for a few columns.
/// The two tables stand in for an im2col matrix. All offsets are in bytes.
struct Sums {
  const char* a;
  std::span<const int64_t> rows, terms;
  const char* b;
  int64_t b_stride;
  char* c;
  const int64_t* c_rows;
  /// With `Lanes::Pixels`, from one vector of a row of `c` to the next.
  int64_t c_stride;
  /// How many elements of a row are stored.
  int64_t c_count;
  bool accumulate;
};

/// Converts `lines` runs of `count` elements. Pitches are in bytes.
using Convert = void (*)(char* to, int64_t to_pitch, const char* from, int64_t from_pitch, int64_t lines,
                         int64_t count);

/// The inner pieces of a convolution, for one dtype. Sums are in the widened one.
struct Microkernels {
  using Multiply = void (*)(const Sums& sums);
  static constexpr int kMostVectors = 4;

  int64_t lanes;
  /// By the number of vectors in a row of sums, less one; null beyond what the registers hold.
  using Widths = std::array<Multiply, kMostVectors>;
  /// For each kind of `Lanes`.
  std::array<Widths, 3> multiply;
  /// `Lanes::Channels` on half a vector, which many CPUs multiply twice as fast.
  Multiply multiply_half;
  Convert widen, narrow;
  /// Adds the `parts - 1` runs of `count` sums that follow at `pitch` bytes to the first.
  void (*add_parts)(char* sums, int64_t pitch, int64_t parts, int64_t count);

  /// If the CPU multiplies the dtype in pairs: `Lanes::Channels` on words of two neighbouring terms.
  Widths multiply_pairs;
  /// Pads an odd `count` with a zero.
  Convert copy_pairs;
  /// Makes one line of pairs from every two lines of `count` elements.
  void (*pair_lines)(char* to, const char* from, int64_t lines, int64_t count);
  /// Puts each widened element of `more` in the unused half of one of `sums`, which makes it a pair.
  void (*pair_widened)(char* sums, const char* more, int64_t bytes);
};

Microkernels microkernels(Dtype dtype);

}  // namespace wootz::cpu::conv
