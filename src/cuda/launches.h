#pragma once

#include "core/util.h"
#include "cuda/writer.h"

namespace wootz::cuda {

/// The launch of a kernel whose struct has `fields` and `members`, which use the template `header`.
inline Launch make_launch(std::string_view name, std::string_view header, Fields fields,
                          std::string_view members, int64_t blocks, int threads, int shared_bytes = 0,
                          int blocks_at_once = 0) {
  std::string entry = fmt::format("wootz_{}", name);
  std::string source = fields.source(fmt::format("#include \"{}\"\n", header), members, entry,
                                     launch_bounds(threads, blocks_at_once));
  return {std::move(entry), std::move(source), std::move(fields), blocks, threads, shared_bytes};
}

/// Sets aside part of a recipe's workspace, and returns where it starts.
inline int64_t reserve_workspace(Recipe& recipe, int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  return std::exchange(recipe.workspace_bytes, recipe.workspace_bytes + round_up(bytes, kAlignment));
}

}  // namespace wootz::cuda
