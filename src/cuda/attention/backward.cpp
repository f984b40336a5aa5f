// Chooses and instantiates the kernels of attention's backward pass.

#include "core/dtype.h"
#include "core/util.h"
#include "cuda/attention/source.h"

namespace wootz::cuda::attention {
namespace {

/// The queries of one `Notes`.
constexpr int64_t kNoted = 64;

class Backward {
 public:
  Backward(const AttentionProblem& problem, const AttentionGradients& gradients, const Target& target)
      : problem_(problem),
        gradients_(gradients),
        target_(target),
        common_(problem),
        dtype_(problem.q.dtype),
        sum_(widened(dtype_)),
        heads_(problem.matrices * problem.group),
        // No step has more than two.
        notes_(heads_ * round_up(ceil_div(problem.queries, kNoted), 2)) {
    common_.constant("kAligned",
                     in_chunks({&problem.q, &problem.k, &problem.v, &problem.out, &gradients.out}));
    common_.strided("cotangent", gradients.out);
    common_.strided("q_gradient", gradients.q);
    common_.strided("k_gradient", gradients.k);
    common_.strided("v_gradient", gradients.v);
    common_.divisor("heads", problem.q.shape[1]);
    common_.divisor("notes_per_head", notes_ / heads_);
    common_.workspace("notes", fmt::format("attention::Notes<{}>", type_name(sum_)),
                      reserve_workspace(recipe_, notes_ * (4 * kNoted * size_of(sum_) + 16)));
  }

  Recipe make() && {
    // Wider heads do not fit in shared memory.
    const bool hopper = std::max(problem_.depth, problem_.width) <= 4 * kLine &&
                        suits_hopper({&problem_.q, &problem_.k, &problem_.v, &gradients_.out}, target_);
    hopper ? add_hopper() : add_portable();
    return std::move(recipe_);
  }

 private:
  void add_notes(int64_t cleared) {
    recipe_.launches.push_back(common_.launch("attention_gradients.cuh", "attention_notes",
                                              fmt::format("write_notes<Kernel, {}>(*this);", cleared),
                                              {notes_, 8 * kNoted}));
  }

  /// Adds the kernel whose blocks own `keys` keys, and go over `queries` at a time.
  void add_by_keys(Source source, std::string_view header, std::string_view body, int64_t keys,
                   int64_t queries, int64_t slices, Source::Grid grid) {
    // Few tiles share out their steps, if those are enough to pay for adding up the parts.
    constexpr int64_t kLeastSteps = 8;
    const int64_t tiles = ceil_div(problem_.keys, keys),
                  steps = problem_.group * ceil_div(problem_.queries, queries);
    const int64_t room =
        2 * target_.multiprocessors * grid.blocks_at_once / (problem_.matrices * tiles * slices);
    const int64_t splits = std::max<int64_t>(std::min(room, steps / kLeastSteps), 1);
    const int64_t split_keys = splits > 1 ? problem_.matrices * problem_.keys : 0;
    source.workspace("k_parts", type_name(sum_),
                     reserve_workspace(recipe_, splits * split_keys * problem_.depth * size_of(sum_)));
    source.workspace("v_parts", type_name(sum_),
                     reserve_workspace(recipe_, splits * split_keys * problem_.width * size_of(sum_)));
    // Beside q and the cotangent there are the sums for q.
    const int64_t matrix_bytes = 2 * problem_.rows * (problem_.depth + problem_.width) * size_of(dtype_);
    grid.blocks =
        std::min(grid.blocks, source.items(problem_.matrices, tiles, splits, matrix_bytes) * slices);
    recipe_.launches.push_back(source.launch(header, "attention_by_keys", body, grid));
    if (splits == 1) return;
    constexpr int kThreads = 256;
    recipe_.launches.push_back(
        source.launch(header, "attention_add", "add_splits(*this);",
                      {ceil_div(split_keys * std::max(problem_.depth, problem_.width), kThreads), kThreads}));
  }

  void add_hopper() {
    constexpr std::string_view kHeader = "attention_hopper_backward.cuh";
    constexpr int64_t kKeys = 128, kSquare = kNoted * kLine;
    const int64_t widest = std::max(problem_.depth, problem_.width);
    const int64_t features = widest > 128 ? 256 : wgmma_features(widest);
    const int64_t squares = ceil_div(features, kLine), queries = squares == 1 ? 128 : 64;
    // As many as fit.
    const int64_t key_stages = squares == 1 ? 2 : 1, stages = squares == 1 ? 2 : squares == 2 ? 3 : 1;
    common_.workspace("q_sums", "f32",
                      reserve_workspace(recipe_, notes_ * squares * kSquare * sizeof(float)));
    add_notes(squares * kSquare);

    Source source = common_;
    source.claims();
    source.tensor_map("q_map", problem_.q, queries);
    source.tensor_map("cotangent_map", gradients_.out, queries);
    source.tensor_map("k_map", problem_.k, kKeys);
    source.tensor_map("v_map", problem_.v, kKeys);
    add_by_keys(std::move(source), kHeader,
                fmt::format("run_warpgroups<HopperBackward<Kernel, {}, {}, {}>>(*this);", features,
                            key_stages, stages),
                kKeys, queries, 1,
                {target_.multiprocessors, 3 * kGroupThreads, kHopperSharedBytes + kBarrierBytes, 1});
    recipe_.launches.push_back(common_.launch(
        kHeader, "attention_round", fmt::format("round_query_gradients<Kernel, {}>(*this);", squares),
        {notes_, static_cast<int>(128 * squares)}));
  }

  void add_portable() {
    constexpr std::string_view kHeader = "attention_portable_backward.cuh";
    // With rows this long, the panels take all the 99 KiB that the smallest GPUs give a block.
    constexpr int64_t kLongestRow = 512;
    const auto item = static_cast<int64_t>(size_of(dtype_));
    // The sums for a slice of k and one of v take half of a thread's registers.
    const int64_t slice = dtype_ == float64 ? 64 : 128, features = std::max(problem_.depth, problem_.width);
    const int64_t slices = ceil_div(features, slice);
    const int64_t depth = slices > 1 ? kLongestRow / item : round_up(problem_.depth, 16);
    const int64_t width = slices > 1 ? kLongestRow / item : round_up(problem_.width, 16);
    const int64_t stacked = 2 * features <= slice && dtype_ != float64 ? 2 : 1, own = 64 * stacked;
    const int64_t step = is_half(dtype_) && stacked == 1 && slices == 1 ? 64 : dtype_ == float64 ? 16 : 32;
    const std::string pass = fmt::format("PortableBackward<Kernel, {}, {}, {}, {}, {}, {}>", stacked, step,
                                         depth, width, slice, features * item > kLongestRow);
    Source::Grid grid{std::numeric_limits<int64_t>::max(), kGroupThreads,
                      panel_bytes(own + step, depth, dtype_) + panel_bytes(own + step, width, dtype_), 2};
    add_notes(0);

    Source by_keys = common_;
    by_keys.divisor("slices", slices);
    add_by_keys(std::move(by_keys), kHeader, pass + "::by_keys(*this);", own, step, slices, grid);

    const int64_t depth_slices = ceil_div(problem_.depth, slice);
    common_.divisor("slices", depth_slices);
    const int64_t head_bytes =
        ceil_div(problem_.keys * (problem_.depth + problem_.width) * item, problem_.group);
    grid.blocks = common_.items(heads_, ceil_div(problem_.queries, own), 1, head_bytes) * depth_slices;
    recipe_.launches.push_back(
        common_.launch(kHeader, "attention_by_queries", pass + "::by_queries(*this);", grid));
  }

  const AttentionProblem& problem_;
  const AttentionGradients& gradients_;
  const Target& target_;
  Recipe recipe_;
  Source common_;
  Dtype dtype_, sum_;
  /// Over the whole batch.
  int64_t heads_, notes_;
};

}  // namespace

Recipe backward_recipe(const AttentionProblem& problem, const AttentionGradients& gradients,
                       const Target& target) {
  return Backward(problem, gradients, target).make();
}

}  // namespace wootz::cuda::attention
