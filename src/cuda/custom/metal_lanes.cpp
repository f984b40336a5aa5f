// Which threads a SIMD function works on.
//
// In Metal, threads that part at a branch are together again after it. So are a warp's, unless some
// jump out of the branch, or wait in it on atomic or volatile memory: the others may then go ahead,
// and stay apart. In such a kernel, each branch around a SIMD function gets a `wootz::Fork`.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/error.h"
#include "cuda/custom/metal.h"

namespace wootz::cuda {
namespace {

// Far more than people write, and little enough for the stack.
constexpr int kMostDepth = 200;

/// The tokens from `first` to `last`.
struct Range {
  int first, last;
};

template <class Test>
bool has(Range range, Test test) {
  for (int at = range.first; at <= range.last; ++at) {
    if (test(at)) return true;
  }
  return false;
}

bool is_loop(const Token& token) { return token.is_among({"for", "while", "do"}); }
bool is_control(const Token& token) { return is_loop(token) || token.is_among({"if", "switch"}); }

/// Whether what follows the token may be skipped: it is `?`, or the end of `&&` or `||`.
bool may_skip(const Run& run, int at) {
  return run[at].text == "?" || (run[at].is_among({"&", "|"}) && run[at - 1].text == run[at].text);
}

/// Whether arguments follow, perhaps after one template argument. `simd_lane < 4` is no call.
bool is_called(const Run& run, int at) {
  return run[at + 1].text == "(" || (run[at + 1].text == "<" && run[at + 3].text == ">");
}

struct Statement : Range {
  /// Its `if`, `for` and so on, or the last token of any other statement.
  int keyword;
  std::vector<Range> branches;
};

/// What is not valid, or nests too deeply, runs to the end of the text.
Statement statement_at(const Run& run, int first, int depth = 0) {
  if (run[first].text == "{") return {{first, run.partner(first)}, run.partner(first)};
  int at = depth > kMostDepth ? run.size() : first;
  for (; at < run.size() && !is_control(run[at]); at = run.partner(at) + 1) {
    // A macro may stand for the head of a loop.
    const bool is_body = run[at].text == "{" && run[at - 1].text == ")";
    const int last = run.partner(at);
    if (last < at) return {{first, at - 1}, at - 1};
    if (run[at].text == ";" || (is_body && !run[last + 1].is_among({";", ",", "("})))
      return {{first, last}, last};
  }
  if (at >= run.size()) return {{first, run.size()}, run.size()};

  const bool is_do = run[at].text == "do";
  const int head_end = is_do ? at : std::max(at, run.partner(at + (run[at + 1].text == "constexpr" ? 2 : 1)));
  Statement statement{{first, 0}, at, {statement_at(run, head_end + 1, depth + 1)}};
  int last = statement.branches[0].last;
  if (run[at].text == "if" && run[last + 1].text == "else")
    last = statement.branches.emplace_back(statement_at(run, last + 2, depth + 1)).last;
  statement.last = is_do ? std::max(last, run.partner(last + 2)) + 1 : last;
  return statement;
}

/// The name of the function whose body opens at `open`; empty unless every call would spell it.
std::string_view function_name(const Run& run, int open) {
  const int close = open - (run[open - 1].text == "const" ? 2 : 1), name = run.partner(close) - 1;
  const bool is_named = run[open].text == "{" && run[close].text == ")" && run[name].is_word() &&
                        !is_control(run[name]) && !run[name - 1].is_among({":", ",", "~", "operator", "if"});
  return is_named ? run[name].text : "";
}

class Tracker {
 public:
  Tracker(const Tokens& header, const Tokens& body) : header_(header.code()), body_(body.code()) {
    // A name may be used before it is defined.
    for (size_t known = SIZE_MAX; std::exchange(known, name_count()) != name_count();) {
      for (const Tokens* text : {&header, &body})
        std::ranges::for_each(text->runs(), [&](const Run& run) { add_macro(run); });
      for (const Range each : cooperating_functions())
        cooperating_.insert(function_name(header_, each.first));
    }
  }

  bool has_simd_functions() const {
    return cooperates(body_, {0, body_.size()}) || cooperates(header_, {0, header_.size()});
  }

  /// Works out the edits. Returns false if the text is not valid, or if an `#if` cuts a statement.
  bool plan() {
    if (!header_.balanced() || !body_.balanced()) return false;
    int next = 0;
    for (const Range each : cooperating_functions()) {
      guess_in_functions(header_, {next, each.first - 1});
      append(header_, each.first, " const wootz::Frame wootz_frame;");
      if (!track(header_, each.first, 0)) return false;
      next = each.last;
    }
    guess_in_functions(header_, {next, header_.size()});
    return track(body_, 0, 0);
  }

  void apply() const {
    for (const auto& [text, more] : prefixes_) text->insert(0, more);
    for (const auto& [text, more] : suffixes_) *text += more;
  }

  /// Whether some threads may jump out of a branch, and whether some branch could not be followed.
  bool has_jumps = false, has_guesses = false;

 private:
  size_t name_count() const { return cooperating_.size() + jumping_.size() + branching_.size(); }

  void add_macro(const Run& run) {
    if (run[0].directive != "define") return;
    const Range all{3, run.size()};
    if (cooperates(run, all)) cooperating_.insert(run[2].text);
    if (jumps(run, all)) jumping_.insert(run[2].text);
    if (has(all, [&](int at) {
          return is_control(run[at]) || may_skip(run, at) || branching_.contains(run[at].text);
        }))
      branching_.insert(run[2].text);
  }

  /// Their bodies.
  std::vector<Range> cooperating_functions() const {
    std::vector<Range> bodies;
    for (int at = 0; at < header_.size(); ++at) {
      if (function_name(header_, at).empty()) continue;
      const Range body{at, header_.partner(at)};
      if (cooperates(header_, body)) bodies.push_back(body);
      at = body.last;
    }
    return bodies;
  }

  bool cooperates(const Run& run, Range range) const {
    return has(range, [&](int at) {
      const std::string_view word = run[at].text;
      const bool is_ours =
          word.starts_with("simd_") || word.starts_with("quad_") || word == "simdgroup_barrier";
      return (is_ours && is_called(run, at)) || cooperating_.contains(word);
    });
  }

  bool jumps(const Run& run, Range range) const {
    return has(range, [&](int at) {
      return run[at].is_among({"break", "continue", "return"}) || jumping_.contains(run[at].text);
    });
  }

  /// Whether all the threads that come to an expression come to each SIMD function in it.
  bool is_straight(const Run& run, Range range) const {
    return !cooperates(run, range) || !has(range, [&](int at) {
      const Range rest{at, std::min(range.last, run.partner(run.enclosing(at)))};
      return branching_.contains(run[at].text) || (may_skip(run, at) && cooperates(run, rest)) ||
             (run[at].text == ";" && run[run.enclosing(at)].text == "{" && run.enclosing(at) >= range.first);
    });
  }

  /// Whether a jump may leave the statement. A plain `if (...) return;` of the kernel only ends threads.
  bool jumps_out(const Run& run, const Statement& statement) const {
    const Token& keyword = run[statement.keyword];
    const bool is_guard = &run == &body_ && run.enclosing(statement.first) == 0 && keyword.text == "if" &&
                          !cooperates(run, statement) &&
                          !has({statement.keyword + 1, statement.last}, [&](int at) {
                            return is_control(run[at]) || jumping_.contains(run[at].text);
                          });
    return !is_guard && has(statement, [&](int at) {
      return run[at].text == "return" || jumping_.contains(run[at].text) ||
             (!is_loop(keyword) &&
              (run[at].text == "continue" || (run[at].text == "break" && keyword.text != "switch")));
    });
  }

  void append(const Run& run, int at, std::string_view text) { suffixes_[&run.rewritten(at)] += text; }

  /// Puts text before a statement: where it can, after the token before, so that a pragma keeps its loop.
  void prepend(const Run& run, int at, std::string_view text) {
    if (run[at - 1].condition == run[at].condition) return append(run, at - 1, text);
    prefixes_[&run.rewritten(at)].append(text) += ' ';
  }

  /// For lambdas, operators and the like, whose calls cannot be told.
  void guess_in_functions(const Run& run, Range range) {
    for (int at = range.first; at <= range.last; ++at) {
      const Range block{at, run.partner(at)};
      const bool has_statements = run[at].text == "{" && !opens_members(run, at) &&
                                  run[at - 1].text != "namespace" && run[at - 2].text != "namespace" &&
                                  has(block, [&](int each) { return run[each].text == ";"; });
      if (!has_statements) continue;
      if (cooperates(run, block)) {
        append(run, at, " wootz::Guess wootz_guess;");
        has_guesses = true;
      }
      at = block.last;
    }
  }

  bool track(const Run& run, int first, int depth) {
    const Statement statement = statement_at(run, first, depth);
    if (statement.last < first || statement.last >= run.size() || depth > kMostDepth) return false;
    const bool together = cooperates(run, statement), leaves = jumps(run, statement);
    if (!together && !leaves) return true;
    if (run[first].text == "{") {
      for (int at = first + 1; at < statement.last; at = statement_at(run, at).last + 1) {
        if (!track(run, at, depth + 1)) return false;
      }
      return true;
    }
    const bool is_simple = statement.branches.empty();
    const bool guessed =
        together && (is_simple ? !is_straight(run, statement)
                               : run[statement.keyword].text == "switch" || !has_plain_head(run, statement));
    // By a plain jump, all the threads of a block leave. A lambda's returns leave nothing.
    const bool forks = !is_simple ||
                       has(statement, [&](int at) { return jumping_.contains(run[at].text); }) ||
                       (leaves && run[statement.last].text == "}");
    if (!forks && !guessed) return true;
    has_jumps |= forks && jumps_out(run, statement);
    has_guesses |= guessed;

    if (forks) prepend(run, first, " { wootz::Fork wootz_fork;");
    if (guessed) prepend(run, first, fmt::format(" wootz::Guess wootz_guess{};", first));
    if (guessed && is_simple) guess_in_functions(run, statement);
    for (size_t i = 0; together && !guessed && i < statement.branches.size(); ++i) {
      const Range branch = statement.branches[i];
      prepend(run, branch.first, fmt::format(" {{ wootz_fork.enter({});", i + 1));
      if (!track(run, branch.first, depth + 1) || !is_whole(run, branch)) return false;
      append(run, branch.last, " }");
    }
    if (guessed) append(run, statement.last, fmt::format(" wootz_guess{}.end();", first));
    if (forks) append(run, statement.last, " wootz_fork.join(); }");
    return is_whole(run, statement);
  }

  static bool is_whole(const Run& run, Range range) {
    return run[range.first].condition == run[range.last].condition;
  }

  /// A loop's condition sees the threads that its body ended with, which a jump would change.
  bool has_plain_head(const Run& run, const Statement& statement) const {
    const Range body = statement.branches[0];
    const Range head = run[statement.keyword].text == "do" ? Range{body.last + 2, statement.last}
                                                           : Range{statement.keyword + 1, body.first - 1};
    return is_straight(run, head) &&
           !(is_loop(run[statement.keyword]) && cooperates(run, head) && jumps(run, body)) &&
           !has({statement.first, statement.keyword},
                [&](int at) { return branching_.contains(run[at].text); });
  }

  const Run &header_, &body_;
  /// The functions and macros that use SIMD functions, and the macros that jump or branch.
  std::set<std::string_view> cooperating_, jumping_, branching_;
  std::map<std::string*, std::string> prefixes_, suffixes_;
};

}  // namespace

bool track_metal_lanes(std::string_view title, const Tokens& header, const Tokens& body) {
  const auto has_word = [&](std::string_view start) {
    return header.mentions_start(start) || body.mentions_start(start);
  };
  Tracker tracker(header, body);
  if (!tracker.has_simd_functions()) return false;
  const bool planned = tracker.plan();
  if (tracker.has_guesses && has_word("atomic_compare_exchange")) {
    fail<std::runtime_error>(
        "{}: beside atomic_compare_exchange_weak_explicit, a SIMD function cannot be carried over to an "
        "NVIDIA GPU in a switch, a lambda, an operator, an arm of ?:, && or ||, or a macro that branches",
        title);
  }
  const bool may_jump =
      planned ? tracker.has_jumps : has_word("continue") || has_word("break") || has_word("return");
  if (!may_jump && !has_word("atomic_") && !has_word("volatile") && !has_word("coherent")) return false;
  if (planned) {
    tracker.apply();
    return true;
  }
  // Any other fault is the compiler's to report.
  if (!has_word("endif")) return false;
  fail<std::runtime_error>(
      "{}: an #if that cuts a statement with a SIMD function or a jump cannot be carried over", title);
}

}  // namespace wootz::cuda
