#pragma once

#include "kernel/call.h"

namespace wootz {
struct Team;
}

namespace wootz::family {

/// Communication among a team's processes. Shapes do not matter to it: its one input and its result are
/// runs of elements, and a share is an equal part of a run for each member.
struct Collective {
  enum class Kind : uint8_t {
    Sum,      // the sum of all inputs; on the GPU, of a dtype of 32 bits or more
    Scatter,  // this rank's share of that sum
    Gather,   // all inputs, in the order of the ranks
    Deal,     // this rank's share of each input, in that order
    Send,     // its input, which also goes to `peer`
    Receive,  // what `peer` sent; its input is not read
  };

  std::string_view name() const {
    constexpr std::string_view kNames[] = {"all_sum",    "sum_scatter", "all_gather",
                                           "all_to_all", "send",        "recv"};
    return kNames[static_cast<int>(kind)];
  }
  Need need(size_t /*input*/) const {
    return kind == Kind::Send ? Need::CopiedToOutput : kind == Kind::Receive ? Need::ByValue : Need::RowMajor;
  }
  Shape key() const { return {static_cast<int64_t>(kind), reinterpret_cast<intptr_t>(team), peer, order}; }
  /// Whether it is between two ranks only.
  bool is_message() const { return kind == Kind::Send || kind == Kind::Receive; }

  Kind kind;
  const Team* team;
  int peer = 0;
  /// How many derivatives led to it. Ranks compare this, so that a cotangent is never taken for data.
  int order = 0;
};

}  // namespace wootz::family
