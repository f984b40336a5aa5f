#pragma once

#include "graph/node.h"

namespace wootz {

/// The parameters of a family that communicates; null for any other.
const family::Collective* collective_in(const Family& family);

/// Other processes see whether such a node runs, and when. So it runs once, in its turn among the others.
inline const family::Collective* collective_of(const Node& node) {
  const auto* call = node.as<primitive::Call>();
  return call != nullptr ? collective_in(*call->family) : nullptr;
}
inline bool is_collective(const Node& node) { return collective_of(node) != nullptr; }
/// Whether it is a `send` or a `recv`.
bool is_message(const Node& node);

/// Whether evaluating `arrays` would run a collective. Needs the evaluation lock.
bool needs_collective(std::span<const array> arrays);

}  // namespace wootz
