#include "cuda/geometry.h"
#include "cuda/indexing/pick_writer.h"
#include "kernel/families/scatter.h"
#include "kernel/picks.h"

namespace wootz::cuda {
namespace {

/// Leaves in the workspace, for each place that is picked, the number of the last pick of it. Only
/// those entries are ever touched, so it takes the time of the update. Returns their dtype.
Dtype find_winners(const family::Scatter& family, const CallKernel& call, Recipe& recipe) {
  const std::span indices = std::span(call.inputs).subspan(2);
  const Shape& picks = indices[0].shape;
  Tensor table{kWorkspaceBuffer, needs_wide_index(picks, {}) ? int64 : int32};
  Axes axes;
  for (const int axis : family.axes) {
    axes.push_back(static_cast<int>(table.shape.size()));
    table.shape.push_back(call.outputs[0].shape[axis]);
  }
  table.layout.strides = row_major_strides(table.shape);
  reserve_workspace(recipe, element_count(table.shape) * static_cast<int64_t>(size_of(table.dtype)));
  const GatherKernel kernel = describe_picks(picks, table, indices, axes, 0);
  for (const std::string_view store : {"picked[at[k]] = 0", "atomicMax(picked + at[k], value[k])"}) {
    recipe.launches.push_back(
        PickWriter(kernel, {kWorkspaceBuffer, table.dtype, {row_major_strides(kernel.shape)}}, false)
            .write("last_picks", "types.cuh", "to[k]", store));
  }
  return table.dtype;
}

}  // namespace

Recipe make_recipe(const GatherKernel& kernel, const Target& /*target*/) {
  PickWriter writer(kernel, {kernel.out, kernel.source.dtype, {row_major_strides(kernel.shape)}}, true);
  return {.launches = {std::move(writer).write("gather", "types.cuh", "picked[at[k]]",
                                               "beside[to[k]] = value[k]")},
          .checks = "take"};
}

Recipe make_recipe(const family::Scatter& family, const CallKernel& call, const Target& /*target*/) {
  constexpr std::string_view kAtomics[] = {"", "add", "multiply", "minimum", "maximum"};
  const Tensor& updates = call.inputs[1];
  const bool assigns = family.mode == family::Scatter::Mode::Assign;
  Layout values = updates.layout;
  Strides numbers =
      among_picks(row_major_strides(call.inputs[2].shape), family.position, updates.shape.size());
  GatherKernel kernel = describe_picks(updates.shape, call.outputs[0], std::span(call.inputs).subspan(2),
                                       family.axes, family.position, std::array{&values.strides, &numbers});
  PickWriter writer(std::move(kernel), {updates.buffer, updates.dtype, values}, assigns);
  // With fewer updates for each element than this, the blocks' own sums would cost more than they save.
  constexpr int64_t kCrowded = 256;
  const int64_t size = element_count(call.outputs[0].shape);
  if (family.mode == family::Scatter::Mode::Add && element_count(updates.shape) / kCrowded >= size &&
      size * static_cast<int64_t>(size_of(updates.dtype)) <= PickWriter::kSharedBytes) {
    writer.sum_in_shared_memory(size);
  }
  Recipe recipe{.checks = family.name()};
  if (assigns && !family.distinct) writer.store_only_winners(numbers, find_winners(family, call, recipe));
  recipe.launches.push_back(std::move(writer).write(
      "scatter", assigns ? "types.cuh" : "indexing.cuh", "beside[to[k]]",
      assigns
          ? "picked[at[k]] = value[k]"
          : fmt::format("atomic::{}(picked + at[k], value[k])", kAtomics[static_cast<int>(family.mode)])));
  return recipe;
}

Recipe make_recipe(const family::Nonzero& /*family*/, const CallKernel& call, const Target& /*target*/) {
  constexpr int kThreads = 256;
  const Tensor &mask = call.inputs[0], &starts = call.inputs[1], &out = call.outputs[0];
  Fields fields(needs_wide_index(mask.shape, {}));
  fields.buffer("mask", uint8, mask.buffer, mask.layout.offset);
  fields.buffer("starts", starts.dtype, starts.buffer, starts.layout.offset);
  fields.buffer("out", out.dtype, out.buffer, 0);
  fields.index("size", mask.shape[0]);
  fields.index("room", out.shape[0]);
  const std::string members = fmt::format("  void run() const {{ list_true<{}, {}>(*this); }}\n", kThreads,
                                          family::Nonzero::kBlock / kThreads);
  return {.launches = {make_launch("nonzero", "indexing.cuh", std::move(fields), members,
                                   ceil_div(mask.shape[0], family::Nonzero::kBlock), kThreads)}};
}

}  // namespace wootz::cuda
