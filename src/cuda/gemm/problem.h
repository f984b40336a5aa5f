#pragma once

#include "cuda/writer.h"

namespace wootz::cuda {

/// A product as our own kernels see it (kernels/product.cuh): out = p q'.
struct Problem {
  /// One of p and q.
  struct Side {
    Operand matrix;
    std::optional<IndexOperand> index;
    std::optional<Operand> mask;
    /// Its rows are the result's rows or columns.
    int64_t rows;
    int64_t row_stride, k_stride;

    bool along_k() const { return k_stride == 1; }
    /// The step between its lines in memory.
    int64_t pitch() const { return along_k() ? row_stride : k_stride; }
    /// The largest number of elements that divides the offset of each of its matrices from the first.
    int64_t matrix_step(size_t batch_rank) const;
    /// The most adjacent elements, up to 16 bytes, that can be loaded at once from any line's start.
    int width(size_t batch_rank) const;
    bool aligned(size_t batch_rank) const {
      return width(batch_rank) * size_of(matrix.dtype) == kBufferAlignment;
    }
  };

  /// Where the kernels that sort a batch by its matrix of `b` leave their results in the workspace.
  struct Grouping {
    int64_t groups, order, sorted;
    /// The step between the rows of the sorted copy; and of `a` too, if it is `usable` in place.
    int64_t pitch;
    bool usable;
  };

  /// With `split_depth`, the first batch axis numbers the parts of k, each that long. A quantized
  /// product is always swapped, so that p is the quantized matrix.
  Problem(const MatmulKernel& kernel, bool swapped, int64_t split_depth = 0);

  size_t rank() const { return kernel.batch.size(); }
  /// A writer that holds the `Kernel` members which all these kernels share. Its epilogue takes
  /// up to `longest_run` sums at once; with 0 there is none.
  Writer start(int longest_run) const;

  MatmulKernel kernel;
  bool swapped;
  int64_t split_depth;
  Side p, q;
  std::optional<Grouping> grouping;
};

// The kernels.
Launch gemv_launch(const Problem& problem);
Launch portable_launch(const Problem& problem);
Launch hopper_launch(const Problem& problem, int64_t tile_columns, const Target& target);
std::vector<Launch> grouping_launches(const Problem& problem, int64_t tile_columns);

/// Whether TMA and wgmma can take the operands and the masks.
bool suits_hopper(const Problem& problem);
/// Whether TMA can also take the codes of a quantized p.
bool decodes_in_registers(const Problem& problem);

/// Choices count on this many multiprocessors whatever the GPU has, so that sources do not depend on it.
inline constexpr int64_t kProcessors = 132;
inline constexpr int64_t kMaxVectors = 4;
/// The most blocks of a mask that one block of the GEMV can list.
inline constexpr int64_t kMaxGemvBlocks = 512;
/// The most matrices that a batch can be sorted by.
inline constexpr int64_t kMaxGroups = 1024;
inline constexpr int64_t kTileRows = 128, kPortableColumns = 128, kHopperColumns = 256;

/// How many of p's rows one block of the GEMV takes.
int gemv_rows(const Problem& problem);
/// The elements of the matrix that a thread of the GEMV loads at once.
int gemv_width(const Problem& problem);

}  // namespace wootz::cuda
