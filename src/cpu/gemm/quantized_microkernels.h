#pragma once

#include "cpu/gemm/codes.h"

namespace wootz::cpu {

/// Lines are read in this many runs that lie far apart: enough loads in flight to fill the memory's pipe.
inline constexpr int64_t kStreams = 4;
/// Each run is asked for this far ahead.
inline constexpr int64_t kCodeBytesAhead = 4096;

/// Adjacent quantized lines from each of the streams, against a few vectors.
struct LineWork {
  /// The first stream's first line.
  Codes codes;
  int64_t length;
  /// The lines of one stream, and the lines from one stream to the next.
  int64_t lines, apart;
  /// Those lines' scales and biases, with the streams `scale_pitch` apart.
  const float *scales, *biases;
  int64_t scale_pitch;
};

struct ArrangedVectors {
  /// For each block, that of each vector in turn.
  const float* arranged;
  /// For each vector, the sum of each group.
  const float* group_sums;
  int64_t group_pitch, sum_pitch;
};

/// The GEMV's inner loops for one format. A block is one vector's load of codes. Each lane has `steps`
/// adjacent ones, and gives one of them at each step, so the floats that they meet are reordered.
struct QuantizedKernels {
  /// sums[v * sum_pitch + line] = the line dotted with vector v.
  using Dot = void (*)(const LineWork& work, const ArrangedVectors& vectors, float* sums);

  int64_t block, steps;
  /// The floats that `arrange` makes of one block.
  int64_t arranged_block;
  /// For 1, 2 and 4 vectors. Only the first is sure to be there if `one_vector` was expected.
  std::array<Dot, 3> dot;
  /// Writes a vector's blocks `to_pitch` apart.
  void (*arrange)(float* to, int64_t to_pitch, const float* vector, int64_t blocks);
  void (*sum_groups)(float* to, int64_t to_pitch, const float* vector, int64_t groups, int64_t group_size);

  /// Adds each line times `weights[line]` to `sums`, by block and step, and its biases to `bias_sums`.
  void (*combine)(const LineWork& work, const float* weights, float* sums, float* bias_sums);
  /// Joins those into a plane for each step.
  void (*finish_combination)(float* planes, const float* sums, const float* bias_sums, int64_t blocks,
                             int group_shift);
  void (*read_scales)(float* to, const char* from, int64_t count);
};

/// For vectors whose values come from `dtype`.
QuantizedKernels quantized_kernels(const QuantizedOperand& parts, Dtype dtype, bool one_vector);

}  // namespace wootz::cpu
