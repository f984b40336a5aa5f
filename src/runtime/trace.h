#pragma once

#include <span>
#include <string_view>
#include <thread>

#include "graph/tape.h"

namespace wootz::runtime {

/// Finds out what a function does with some arrays, on whichever thread it does it. Making an op
/// costs nothing more for that: the graph is read at the end, and before each evaluation, which
/// makes nodes let go of their inputs.
class Trace {
 public:
  /// `inputs` must be new nodes. With `forbidder`, the name of a transform, it is an error to
  /// evaluate anything that depends on them.
  explicit Trace(const std::vector<array>& inputs, std::string_view forbidder = {});
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// Ends the trace.
  Tape finish(const std::vector<array>& outputs);

  /// Whether any trace is under way.
  static bool active();
  /// Needs the evaluation lock.
  static void before_evaluating(std::span<const array> arrays);
  /// Whether an evaluated array depends on the inputs of a trace. Needs the evaluation lock.
  static bool follows(const array& a);
  /// `results`, which the traces under way see as one step from `arguments` with `rules`.
  static std::vector<array> mark(const std::vector<array>& arguments, const std::vector<array>& results,
                                 const std::shared_ptr<const CustomRules>& rules);

 private:
  static constexpr int kIndependent = -1;
  static constexpr int kUnseen = -2;

  /// The node's number on the tape, or one of the two constants.
  int find(const Node& node) const;
  void assign(const Node& node, int value);
  int add_value(const array& a);
  /// The node's number, capturing it if it is independent.
  int value_of(Node* node);
  /// Puts on the tape all that `root` depends on. Returns whether it depends on the inputs.
  bool extend(Node* root);
  void append(Node* node);
  void stop();

  std::string_view forbidder_;
  const std::thread::id thread_ = std::this_thread::get_id();
  /// No older node can depend on the inputs.
  uint64_t first_sequence_ = UINT64_MAX;
  /// By sequence, counted from the first.
  std::vector<int> numbers_;
  Tape tape_;
  bool stopped_ = false;
};

}  // namespace wootz::runtime
