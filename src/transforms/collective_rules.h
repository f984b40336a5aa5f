#pragma once

#include "graph/collective.h"
#include "graph/tape.h"
#include "transforms/rules.h"

// What the transforms need of collectives beyond their rules. A rank cannot see what varies on another, so
// it may not leave out communication merely because it has no use for that itself.
namespace wootz::transforms {

inline bool is_collective(const Tape::Step& step) {
  return step.rules == nullptr && wootz::is_collective(*step.node.node());
}
inline bool is_message(const Tape::Step& step) {
  return step.rules == nullptr && wootz::is_message(*step.node.node());
}

enum class Sweep : uint8_t { Forward, Reverse };

/// The results of the float sends and recvs that the tape's outputs need, unless a custom rule for `sweep`
/// stands for them. Each has a counterpart among the derivatives, which all of those wait for.
std::vector<int> mirrored_messages(const Tape& tape, Sweep sweep);

/// The reverse rule of a send or a recv. Returns what the gradients must wait for.
array pull_message(const Backward& at);

/// Makes a replay of the tape use the results that its collectives have already, as captured values, and
/// not communicate again. False if it has a send or a recv, and so cannot be replayed.
bool reuse_collectives(Tape& tape);

}  // namespace wootz::transforms
