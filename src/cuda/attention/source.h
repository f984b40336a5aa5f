#pragma once

#include <initializer_list>

#include "cuda/launches.h"
#include "kernel/attention.h"

namespace wootz::cuda::attention {

/// The features in a line of a TMA box.
inline constexpr int kLine = 64;
/// Of a warpgroup, and of a block of the portable kernels.
inline constexpr int kGroupThreads = 128;
/// What a block may have on sm_90a, less room for barriers and messages.
inline constexpr int64_t kHopperSharedBytes = 226 << 10, kBarrierBytes = 1 << 10;

Recipe forward_recipe(const AttentionProblem& problem, const Target& target);
Recipe backward_recipe(const AttentionProblem& problem, const AttentionGradients& gradients,
                       const Target& target);

/// Whether each row of each of them is whole chunks of 16 aligned bytes.
bool in_chunks(std::initializer_list<const Tensor*> tensors);
/// Whether TMA can load them and wgmma multiply them.
bool suits_hopper(std::initializer_list<const Tensor*> tensors, const Target& target);
/// The next number of features that is a few of wgmma's widths, none of which crosses a box.
int64_t wgmma_features(int64_t features);
/// Of a `Panel`, and of a `Boxed`.
int64_t panel_bytes(int64_t rows, int64_t columns, Dtype dtype);
int64_t boxed_bytes(int64_t rows, int64_t features);

/// The source and the parameters of one kernel. No size but a head's is written into the source.
class Source {
 public:
  /// Adds what every kernel has: the types, the sizes, and the inputs of the forward pass.
  explicit Source(const AttentionProblem& problem);

  void constant(std::string_view name, bool value) {
    declare("static constexpr bool ", name, value ? "true" : "false");
  }
  void index(std::string_view name, int64_t value) { fields_.index(name, checked(value)); }
  void divisor(std::string_view name, int64_t value) { fields_.divisor(name, checked(value)); }
  void workspace(std::string_view name, std::string_view type, int64_t start) {
    fields_.pointer(name, type, Fields::Late::Workspace, 0, start);
  }
  /// A `Strided`, which is null without a tensor.
  void strided(std::string_view name, const std::optional<Tensor>& tensor, Dtype dtype);
  void strided(std::string_view name, const Tensor& tensor) { strided(name, tensor, tensor.dtype); }
  void strided(std::string_view name, std::string_view type, int buffer, int64_t first_byte,
               const Strides& strides);
  /// A map for boxes of `positions` rows. With a `group`, its heads come before its positions, and a
  /// box has that many heads for each position.
  void tensor_map(std::string_view name, const Tensor& tensor, int64_t positions, int64_t group = 0);
  void claims() { fields_.pointer("claims", "u32", Fields::Late::Counters); }
  /// Adds what `Item::numbered` needs, and returns the number of items. Going through a matrix
  /// reads `bytes` again and again.
  int64_t items(int64_t matrices, int64_t tiles, int64_t splits, int64_t bytes);

  struct Grid {
    int64_t blocks;
    int threads;
    int64_t shared_bytes = 0;
    int blocks_at_once = 0;
  };
  /// `body` is that of `Kernel::run`.
  Launch launch(std::string_view header, std::string_view name, std::string_view body, Grid grid) const;
  /// Adds a launch, and if `then_blocks` is not 0 another, which runs `then` in place of `body`. They
  /// have one source either way, so a cache that grows until it is worth splitting compiles nothing.
  void add_launches(Recipe& recipe, std::string_view header, std::string_view name, std::string_view body,
                    Grid grid, std::string_view then, int64_t then_blocks);

 private:
  static int64_t checked(int64_t value);
  /// Decoding prepares a kernel for every token, and appending is several times faster than formatting.
  void declare(std::string_view kind, std::string_view name, std::string_view value) {
    members_.append("  ").append(kind).append(name).append(" = ").append(value).append(";\n");
  }

  Fields fields_;
  std::string members_;
};

}  // namespace wootz::cuda::attention
