#pragma once

#include "core/util.h"
#include "cuda/writer.h"

namespace wootz::cuda {

inline std::string launch_bounds(int threads, int blocks_at_once = 0) {
  return fmt::format("__launch_bounds__({}{})", threads,
                     blocks_at_once > 0 ? fmt::format(", {}", blocks_at_once) : "");
}

/// What a kernel asks of the device beyond its threads.
struct Demands {
  int shared_bytes = 0;
  /// So many blocks must fit a multiprocessor, which bounds their registers.
  int blocks_at_once = 0;
  /// The blocks that run together and can reach each other's shared memory.
  int cluster = 1;
};

/// The launch of a kernel whose struct has `fields` and `members`, which use the template `header`.
inline Launch make_launch(std::string_view name, std::string_view header, Fields fields,
                          std::string_view members, int64_t blocks, int threads, Demands demands = {}) {
  std::string entry = fmt::format("wootz_{}", name);
  std::string attributes = launch_bounds(threads, demands.blocks_at_once);
  if (demands.cluster > 1) attributes += fmt::format(" __cluster_dims__({})", demands.cluster);
  std::string source = fields.source(fmt::format("#include \"{}\"\n", header), members, entry, attributes);
  return {std::move(entry), std::move(source), std::move(fields), blocks, threads, demands.shared_bytes};
}

/// Sets aside part of a recipe's workspace, and returns where it starts.
inline int64_t reserve_workspace(Recipe& recipe, int64_t bytes) {
  // What the libraries' widest accesses need.
  constexpr int64_t kAlignment = 256;
  const int64_t start = round_up(recipe.workspace_bytes, kAlignment);
  recipe.workspace_bytes = start + round_up(bytes, kAlignment);
  return start;
}

}  // namespace wootz::cuda
