// Chooses and instantiates the kernels of attention's forward pass.

#include "core/dtype.h"
#include "core/util.h"
#include "cuda/attention/source.h"

namespace wootz::cuda::attention {
namespace {

/// Up to this many rows are bound by reading k and v.
constexpr int64_t kFewRows = 64;

/// A kernel, and how it cuts a problem.
struct Choice {
  bool hopper;
  std::string body;
  int64_t tile_rows, step_keys, shared_bytes;
  /// Blocks on one multiprocessor.
  int blocks_at_once = 1;
  int64_t slices = 1;
};

std::optional<Choice> hopper_choice(const AttentionProblem& problem, const Target& target) {
  constexpr int64_t kRows = 128, kMostFeatures = 256, kMostStages = 4;
  if (problem.rows <= kFewRows || problem.group > kRows ||
      std::max(problem.depth, problem.width) > kMostFeatures ||
      !suits_hopper({&problem.q, &problem.k, &problem.v}, target))
    return {};
  const int64_t depth = round_up(problem.depth, 16), width = wgmma_features(problem.width);
  // Wide sums leave registers for only half the scores.
  const int64_t keys = width <= 128 && depth <= 192 ? 128 : 64;
  const int64_t q_bytes = boxed_bytes(kRows, depth),
                stage_bytes = boxed_bytes(keys, depth) + boxed_bytes(keys, width);
  const int64_t q_stages = 2 * (q_bytes + stage_bytes) <= kHopperSharedBytes ? 2 : 1;
  const int64_t stages =
      q_stages * q_bytes + kMostStages * stage_bytes <= kHopperSharedBytes ? kMostStages : 2;
  return Choice{true,
                fmt::format("run_warpgroups<HopperForward<Kernel, {}, {}, {}, {}, {}>>(*this);", keys, depth,
                            width, q_stages, stages),
                kRows / problem.group * problem.group, keys,
                q_stages * q_bytes + stages * stage_bytes + kBarrierBytes};
}

Choice portable_choice(const AttentionProblem& problem) {
  // With rows this long, the panels take all the 99 KiB that the smallest GPUs give a block.
  constexpr int64_t kLongestRow = 512, kWarps = kPortableThreads / 32;
  const Dtype dtype = problem.q.dtype;
  const auto item = static_cast<int64_t>(size_of(dtype)),
             sum_item = static_cast<int64_t>(size_of(widened(dtype)));
  const int64_t depth = std::min(round_up(problem.depth, 16), kLongestRow / item);
  const int64_t width = std::min(round_up(problem.width, 16), kLongestRow / item);
  const int64_t row_bytes = std::max(depth, width) * item;
  const bool few_rows = problem.rows <= kFewRows;
  const int64_t row_warps = problem.rows <= 16 ? 1 : problem.rows <= 32 ? 2 : kWarps;
  // Two sets of sums must fit in half of a thread's registers.
  const int64_t stacked = !few_rows && dtype != float64 && width <= 128 ? 2 : 1;
  // Each of k and v has about 16 KiB in flight.
  const int64_t keys = std::max<int64_t>(row_bytes > 256                    ? 32
                                         : row_bytes > 128 || row_warps > 1 ? 64
                                                                            : 128,
                                         16 * kWarps / row_warps);
  const int64_t rows = 16 * stacked * row_warps;
  const int64_t panels = panel_bytes(rows + keys, depth, dtype) + panel_bytes(keys, width, dtype);
  const int64_t handed = (kWarps - row_warps) * 32 * (4 + width / 2) * sum_item;
  return {
      false,
      fmt::format("portable_forward<Kernel, {}, {}, {}, {}, {}, {}, {}>(*this);", row_warps, stacked, keys,
                  depth, width, problem.depth > depth, in_chunks({&problem.q, &problem.k, &problem.v})),
      rows,
      keys,
      std::max(panels, handed),
      few_rows && row_bytes <= 256 ? 3 : 2,
      ceil_div(problem.width, width)};
}

/// Few tiles share out their keys, so that one wave of blocks fills the device.
int64_t choose_splits(const AttentionProblem& problem, const Choice& choice, int64_t tiles,
                      const Target& target) {
  // Joining the parts takes about as long as this many steps.
  constexpr int64_t kJoinSteps = 4;
  const int64_t keys = std::min(problem.keys, problem.band.highest - problem.band.lowest + choice.tile_rows);
  const int64_t steps = ceil_div(keys, choice.step_keys);
  const int64_t most =
      std::max<int64_t>(target.multiprocessors * choice.blocks_at_once / (tiles * choice.slices), 1);
  const int64_t each = ceil_div(steps, most);
  return each + kJoinSteps >= steps ? 1 : ceil_div(steps, each);
}

/// Adds the launch that makes a `Summary` of each distinct row of the mask, and gives them to `user`.
void summarize_mask(const AttentionProblem& problem, Recipe& recipe, Source& user) {
  constexpr int64_t kSummaryBytes = 16, kRowsPerBlock = kPortableThreads / 32;
  const Tensor& mask = *problem.mask;
  Shape distinct;
  for (size_t axis = 0; axis < 3; ++axis)
    distinct.push_back(mask.layout.strides[axis] == 0 ? 1 : mask.shape[axis]);
  const int64_t rows = element_count(distinct), start = reserve(recipe, rows * kSummaryBytes);
  const Strides strides = broadcast_strides(distinct, {mask.shape[0], mask.shape[1], mask.shape[2]});
  Source source(problem);
  for (Source* each : {&source, &user})
    each->strided("summaries", "attention::Summary", kWorkspaceBuffer, start, strides);
  source.index("items", rows);
  source.divisor("mask_heads", distinct[1]);
  source.divisor("mask_queries", distinct[2]);
  recipe.launches.push_back(source.launch("attention.cuh", "wootz_attention_mask", "summarize_mask(*this);",
                                          {ceil_div(rows, kRowsPerBlock), kPortableThreads}));
}

}  // namespace

Recipe forward_recipe(const AttentionProblem& problem, const Target& target) {
  std::optional<Choice> choice = hopper_choice(problem, target);
  if (!choice) choice = portable_choice(problem);
  const int64_t tiles = ceil_div(problem.rows, choice->tile_rows);
  const int64_t splits = choose_splits(problem, *choice, problem.matrices * tiles, target);

  Recipe recipe;
  Source source(problem);
  const bool summarized = problem.mask && problem.rows > kFewRows;
  source.constant("kSummarized", summarized);
  if (summarized) summarize_mask(problem, recipe, source);
  source.strided("sinks", problem.sinks, problem.q.dtype);
  source.index("rows", problem.rows);
  source.index("tile_rows", choice->tile_rows);
  const int64_t matrix_bytes = problem.keys * (problem.depth + problem.width) * size_of(problem.q.dtype);
  int64_t blocks = source.items(problem.matrices, tiles, splits, matrix_bytes) * choice->slices;

  constexpr int64_t kJoinedFeatures = 16;
  const Dtype sum = widened(problem.q.dtype);
  const int64_t pitch = round_up(problem.width, kJoinedFeatures);
  const int64_t split_rows = splits > 1 ? problem.matrices * problem.rows : 0;
  source.index("part_pitch", pitch);
  source.workspace("part_sums", type_name(sum), reserve(recipe, split_rows * splits * pitch * size_of(sum)));
  source.workspace("part_totals", fmt::format("attention::Total<{}>", type_name(sum)),
                   reserve(recipe, split_rows * splits * 2 * size_of(sum)));

  if (choice->hopper) {
    source.claims();
    source.tensor_map("q_map", problem.q, choice->tile_rows / problem.group, problem.group);
    source.tensor_map("k_map", problem.k, choice->step_keys);
    source.tensor_map("v_map", problem.v, choice->step_keys);
    blocks = std::min(blocks, target.multiprocessors);
  } else {
    source.divisor("slices", choice->slices);
  }
  const int threads = choice->hopper ? kHopperThreads : kPortableThreads;
  source.add_launches(recipe, choice->hopper ? "attention_hopper.cuh" : "attention_portable.cuh",
                      choice->hopper ? "wootz_attention_hopper" : "wootz_attention", choice->body,
                      {blocks, threads, choice->shared_bytes, choice->blocks_at_once}, "join_splits(*this);",
                      ceil_div(split_rows * pitch / kJoinedFeatures, threads / 32));
  return recipe;
}

}  // namespace wootz::cuda::attention
