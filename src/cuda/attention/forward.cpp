// Chooses and instantiates the kernels of attention's forward pass.

#include "core/dtype.h"
#include "core/util.h"
#include "cuda/attention/source.h"

namespace wootz::cuda::attention {
namespace {

/// Up to this many rows are bound by reading k and v.
constexpr int64_t kFewRows = 64;
/// With fewer rows than this in all, tiles stay small, so that every multiprocessor gets a fair share.
constexpr int64_t kManyRows = 1 << 16;

/// A kernel, and how it cuts a problem. Which it is never depends on the number of keys.
struct Choice {
  bool hopper;
  std::string body;
  int64_t tile_rows, step_keys, shared_bytes;
  int threads;
  /// Blocks on one multiprocessor.
  int blocks_at_once = 1;
  int64_t slices = 1;
};

bool is_causal(const AttentionProblem& problem) { return problem.band.highest < problem.keys; }

int64_t choose_warpgroups(const AttentionProblem& problem) {
  if (problem.rows <= kFewRows) return 1;
  // Small heads wait for their softmax, which a third warpgroup hides. That gains a sixth, unless
  // its taller tiles waste as much at the last row or along the diagonal.
  constexpr int64_t kLongDiagonal = 3072;
  const bool fits =
      problem.rows >= kLongDiagonal ||
      (!is_causal(problem) && 10 * round_up(problem.rows, 192) <= 11 * round_up(problem.rows, 128));
  const bool small = std::max(problem.depth, problem.width) <= kLine && !problem.mask;
  return small && fits && problem.matrices * problem.rows >= kManyRows ? 3 : 2;
}

std::optional<Choice> hopper_choice(const AttentionProblem& problem, const Target& target) {
  constexpr int64_t kMostFeatures = 256, kMostStages = 4;
  const int64_t groups = choose_warpgroups(problem), rows = 64 * groups;
  const int64_t features = std::max(problem.depth, problem.width);
  // Few rows are bound by memory, and TMA would fill most of each narrow line with zeros.
  if (problem.group > rows || features > kMostFeatures || (groups == 1 && features < kLine) ||
      !suits_hopper({&problem.q, &problem.k, &problem.v}, target))
    return {};
  const int64_t depth = round_up(problem.depth, 16), width = wgmma_features(problem.width);
  // One warpgroup keeps memory busier with a second block beside it. That, or wide sums, leave
  // registers for only half the scores.
  const int blocks = groups == 1 && features <= 128 ? 2 : 1;
  const int64_t keys = groups > 1 && width <= 128 && depth <= 192 ? 128 : 64;
  const int64_t room = kHopperSharedBytes / blocks - (blocks - 1) * kBarrierBytes;
  const int64_t q_bytes = boxed_bytes(rows, depth),
                stage_bytes = boxed_bytes(keys, depth) + boxed_bytes(keys, width);
  const int64_t q_stages = 2 * (q_bytes + stage_bytes) <= room ? 2 : 1;
  const int64_t stages = std::min((room - q_stages * q_bytes) / stage_bytes, kMostStages);
  return Choice{.hopper = true,
                .body = fmt::format("run_warpgroups<HopperForward<Kernel, {}, {}, {}, {}, {}, {}>>(*this);",
                                    groups, keys, depth, width, q_stages, stages),
                .tile_rows = rows / problem.group * problem.group,
                .step_keys = keys,
                .shared_bytes = q_stages * q_bytes + stages * stage_bytes + kBarrierBytes,
                // Only whole warpgroups can give up registers, which one alone does not need.
                .threads = static_cast<int>(groups * kGroupThreads + (groups > 1 ? kGroupThreads : 64)),
                .blocks_at_once = blocks};
}

Choice portable_choice(const AttentionProblem& problem) {
  // With rows this long, the panels take all the 99 KiB that the smallest GPUs give a block.
  constexpr int64_t kLongestRow = 512, kWarps = kGroupThreads / 32;
  const Dtype dtype = problem.q.dtype;
  const auto item = static_cast<int64_t>(size_of(dtype));
  const int64_t depth = std::min(round_up(problem.depth, 16), kLongestRow / item);
  const int64_t width = std::min(round_up(problem.width, 16), kLongestRow / item);
  const int64_t row_bytes = std::max(depth, width) * item;
  const int64_t row_warps = problem.rows <= 16 ? 1 : problem.rows <= 32 ? 2 : kWarps;
  // Two sets of sums must fit in half of a thread's registers. Causal tiles vary in length, so it
  // takes more of them to even out.
  const bool stacks = problem.rows > kFewRows && dtype != float64 && width <= 128 &&
                      problem.matrices * problem.rows >= (is_causal(problem) ? kManyRows : kManyRows / 2);
  const int64_t stacked = stacks ? 2 : 1, rows = 16 * stacked * row_warps;
  // Each of k and v has about 16 KiB in flight, and a warp takes at least 16 keys.
  const int64_t most_keys = row_bytes > 256 ? 32 : row_bytes > 128 || row_warps > 1 ? 64 : 128;
  const int64_t keys = std::max(most_keys, 16 * kWarps / row_warps);
  const int64_t panels = panel_bytes(rows + keys, depth, dtype) + panel_bytes(keys, width, dtype);
  const int64_t handed = (kWarps - row_warps) * 32 * (4 + width / 2) * size_of(widened(dtype));
  return {.hopper = false,
          .body = fmt::format("portable_forward<Kernel, {}, {}, {}, {}, {}, {}, {}>(*this);", row_warps,
                              stacked, keys, depth, width, problem.depth > depth,
                              in_chunks({&problem.q, &problem.k, &problem.v})),
          .tile_rows = rows,
          .step_keys = keys,
          .shared_bytes = std::max(panels, handed),
          .threads = kGroupThreads,
          .blocks_at_once = stacks || row_bytes > 256 ? 2
                            : row_warps == 1          ? 4
                                                      : 3,
          .slices = ceil_div(problem.width, width)};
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
  constexpr int64_t kSummaryBytes = 16, kRowsPerBlock = kGroupThreads / 32;
  const Tensor& mask = *problem.mask;
  Shape distinct;
  for (size_t axis = 0; axis < 3; ++axis)
    distinct.push_back(mask.layout.strides[axis] == 0 ? 1 : mask.shape[axis]);
  const int64_t rows = element_count(distinct), start = reserve_workspace(recipe, rows * kSummaryBytes);
  const Strides strides = broadcast_strides(distinct, {mask.shape[0], mask.shape[1], mask.shape[2]});
  Source source(problem);
  for (Source* each : {&source, &user})
    each->strided("summaries", "attention::Summary", kWorkspaceBuffer, start, strides);
  source.index("items", rows);
  source.divisor("mask_heads", distinct[1]);
  source.divisor("mask_queries", distinct[2]);
  recipe.launches.push_back(source.launch("attention.cuh", "attention_mask", "summarize_mask(*this);",
                                          {ceil_div(rows, kRowsPerBlock), kGroupThreads}));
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
  source.workspace("part_sums", type_name(sum),
                   reserve_workspace(recipe, split_rows * splits * pitch * size_of(sum)));
  source.workspace("part_totals", fmt::format("attention::Total<{}>", type_name(sum)),
                   reserve_workspace(recipe, split_rows * splits * 2 * size_of(sum)));

  if (choice->hopper) {
    source.claims();
    source.tensor_map("q_map", problem.q, choice->tile_rows / problem.group, problem.group);
    source.tensor_map("k_map", problem.k, choice->step_keys);
    source.tensor_map("v_map", problem.v, choice->step_keys);
    blocks = std::min(blocks, target.multiprocessors * choice->blocks_at_once);
  } else {
    source.divisor("slices", choice->slices);
  }
  source.add_launches(recipe, choice->hopper ? "attention_hopper.cuh" : "attention_portable.cuh",
                      choice->hopper ? "attention_hopper" : "attention", choice->body,
                      {blocks, choice->threads, choice->shared_bytes, choice->blocks_at_once},
                      "join_splits(*this);",
                      ceil_div(split_rows * pitch / kJoinedFeatures, choice->threads / 32));
  return recipe;
}

}  // namespace wootz::cuda::attention
