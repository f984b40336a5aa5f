// Which threads a SIMD function works on.
//
// In Metal, threads that part at a branch are together again after it. So are a warp's, unless some
// wait in a loop on atomic or volatile memory: the GPU then lets the others go ahead, and they stay
// apart. In a kernel that has such memory, each branch around a SIMD function gets a `wootz::Fork`.

#include <algorithm>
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

  bool is_needed() const {
    return cooperates(body_, {0, body_.size()}) || cooperates(header_, {0, header_.size()});
  }

  /// Rewrites nothing, and returns false, if some SIMD function is under a branch that it cannot see.
  bool rewrite() {
    if (!header_.balanced() || !body_.balanced()) return false;
    // Outside the functions that are followed, there may be only their declarations.
    int next = 0;
    const auto declares_only = [&](int end) {
      return !has({next, end}, [&](int at) { return cooperates(header_, {at, at}) && in_function(at); });
    };
    for (const Range each : cooperating_functions()) {
      append(header_, each.first, " const wootz::Frame wootz_frame;");
      if (!declares_only(each.first) || !track(header_, each.first, 0)) return false;
      next = each.last;
    }
    if (!declares_only(header_.size()) || !track(body_, 0, 0)) return false;
    for (const auto& [text, more] : edits_) *text += more;
    return true;
  }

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

  /// Whether a token of the header is in brackets other than those of a struct or a namespace.
  bool in_function(int at) const {
    const int outer = header_.enclosing(at);
    return outer != Run::kNone && !opens_members(header_, outer) && header_[outer - 2].text != "namespace";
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

  void append(const Run& run, int at, std::string_view text) {
    edits_.emplace_back(&run.rewritten(at), text);
  }

  bool track(const Run& run, int first, int depth) {
    const Statement statement = statement_at(run, first, depth);
    if (statement.last < first || statement.last >= run.size() || depth > kMostDepth) return false;
    const bool together = cooperates(run, statement);
    if (!together && !jumps(run, statement)) return true;
    if (run[first].text == "{") {
      for (int at = first + 1; at < statement.last; at = statement_at(run, at).last + 1) {
        if (!track(run, at, depth + 1)) return false;
      }
      return true;
    }
    const Token& keyword = run[statement.keyword];
    if (statement.branches.empty()) {
      if (!is_straight(run, statement)) return false;
      // All the threads of the block leave by a plain jump.
      if (!jumps(run, statement) || run[first].is_among({"break", "continue", "return"})) return true;
    } else if (together && (keyword.text == "switch" || !has_plain_head(run, statement))) {
      return false;
    }
    if (has({first - 1, statement.last}, [&](int at) { return run[at].conditional; })) return false;

    // What opens goes after the token before, since a pragma must stay next to its loop.
    append(run, first - 1, " { wootz::Fork wootz_fork;");
    for (size_t i = 0; together && i < statement.branches.size(); ++i) {
      const Range branch = statement.branches[i];
      append(run, branch.first - 1, i == 0 ? " { wootz_fork.enter(1);" : " { wootz_fork.enter(2);");
      if (!track(run, branch.first, depth + 1)) return false;
      append(run, branch.last, " }");
    }
    append(run, statement.last, " wootz_fork.join(); }");
    return true;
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
  std::vector<std::pair<std::string*, std::string_view>> edits_;
};

}  // namespace

bool track_metal_lanes(std::string_view title, const Tokens& header, const Tokens& body) {
  const auto has_word = [&](std::string_view start) {
    return header.mentions_start(start) || body.mentions_start(start);
  };
  if (!has_word("atomic_") && !has_word("volatile") && !has_word("coherent")) return false;
  Tracker tracker(header, body);
  if (!tracker.is_needed()) return false;
  if (tracker.rewrite()) return true;
  // Only this is sure to be in a loop that waits.
  if (!has_word("atomic_compare_exchange")) return false;
  fail<std::runtime_error>(
      "{}: beside atomic_compare_exchange_weak_explicit, a SIMD function cannot be carried over to an NVIDIA "
      "GPU "
      "in a switch, a lambda, an operator, an #if, an arm of ?:, && or ||, or a macro that branches",
      title);
}

}  // namespace wootz::cuda
