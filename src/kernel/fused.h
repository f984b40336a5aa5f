#pragma once

#include <array>
#include <vector>

#include "core/layout.h"
#include "kernel/elementwise.h"
#include "wootz/dtype.h"

namespace wootz {

/// The element of a buffer that belongs to each index of a fused kernel.
struct Access {
  int buffer = -1;
  /// An index into `FusedKernel::strides`.
  int strides = -1;
  int64_t offset = 0;

  bool operator==(const Access&) const = default;
};

/// One value of a fused kernel, computed at each index from earlier values.
struct Instruction {
  enum class Kind : uint8_t {
    Load,     // reads `access`
    Index,    // the element number that `access` would read
    Scalar,   // run-time argument number `scalar`
    Apply,    // `op` on `args`, rounded to `dtype`
    Reduce,   // `reducer` over a row of `args[0]`
    Product,  // in an epilogue, the element of the matrix product
    Locate,   // the index `args[0]`, checked against `axis_size`, times `axis_stride`; signed, of its width
    Pick,     // reads `access`, which has no strides, at the further int32 offset `args[0]`
    Scan,     // on a GPU, `reducer` over the row of `args[0]` up to and including this index
  };

  /// Whether it is made from its arguments at the same index.
  bool is_computed() const { return kind == Kind::Apply || kind == Kind::Locate || kind == Kind::Pick; }
  bool operator==(const Instruction&) const = default;

  Kind kind;
  Dtype dtype;
  Op op{};
  Reducer reducer{};
  int scalar = -1;
  std::array<int, 3> args{-1, -1, -1};
  Access access{};
  int32_t axis_size = 0, axis_stride = 0;
};

struct Store {
  int value;
  Access access;
};

/// A row that is scanned stays in the registers of one block.
inline constexpr int64_t kLongestFusedScan = 8192;

/// Maps, reductions and row kernels. The leading `outer_rank` axes number the rows, and the others
/// run along a row. A map has outer axes only.
///
/// The last store may overwrite a buffer that is loaded with the same access and no other, so a
/// back end must make that store after every load of the element.
struct FusedKernel {
  Shape shape;
  size_t outer_rank = 0;
  std::vector<Strides> strides;
  std::vector<Instruction> code;
  std::vector<Store> stores;

  const Strides& strides_of(const Access& access) const { return strides[access.strides]; }
  bool is_map() const { return outer_rank == shape.size(); }
  Shape outer_shape() const { return {shape.begin(), shape.begin() + outer_rank}; }
  Shape inner_shape() const { return {shape.begin() + outer_rank, shape.end()}; }
  /// Whether `access` moves along a row.
  bool varies_in_row(const Access& access) const;
  /// Whether it picks by indices, and so may fail. No epilogue, prologue or stage of a chain does.
  bool checks_indices() const;
  /// The load that reads the most memory, whose layout loops should follow; null if none loads.
  const Instruction* main_load() const;
  /// The elements of `buffer` that it loads for indices `first` to before `last` of its first axis.
  Reach reach_in(int buffer, int64_t first, int64_t last) const;
  /// Merges the neighbouring axes that every access walks as one.
  void collapse_axes();
  /// Adds an axis of length 1 at `axis`.
  void insert_axis(size_t axis);
  void move_axis(size_t from, size_t to);
};

/// When each value of a fused kernel can be had. A row is swept once for each pass; a reduction
/// made in pass p is known from pass p + 1 on.
struct Passes {
  explicit Passes(const FusedKernel& kernel);

  /// The values that are the same all along a row.
  std::vector<bool> per_row;
  /// The first pass in which each value is known. For a per-row value it may be `count`.
  std::vector<int> known;
  /// The pass that makes each store; -1 for a store of one element per row.
  std::vector<int> store_pass;
  int count = 0;
  int reductions = 0, scans = 0;

  /// Whether parts of one row can be swept apart, and their reductions combined afterwards.
  bool splittable() const { return count <= 1 && scans == 0; }
  /// The values that `pass` hands to reductions and stores.
  std::vector<int> results_of(const FusedKernel& kernel, int pass) const;
  /// For each pass, the values along the row that it computes or loads. With `keep`, a value is
  /// made once and is kept for later passes; without, each pass makes all that it needs.
  std::vector<std::vector<bool>> work(const FusedKernel& kernel, bool keep) const;
};

}  // namespace wootz
