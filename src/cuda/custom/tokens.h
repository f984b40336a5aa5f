#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace wootz::cuda {

/// A token of a user's C++, before preprocessing.
struct Token {
  bool is_word() const;
  bool is_number() const;
  bool is_among(std::initializer_list<std::string_view> texts) const;

  /// The blanks and comments before it.
  std::string_view space;
  std::string_view text;
  /// What is written in its place. Neither has a line break.
  std::string rewritten;
  int line = 0;
  /// The name of the directive that it is part of, such as "define".
  std::string_view directive;
  /// The line of the innermost `#if` or `#else` around it; 0 if there is none.
  int condition = 0;
};

/// Tokens that belong together: all the code outside directives, or one directive from its `#` on.
class Run {
 public:
  static constexpr int kNone = -1;

  explicit Run(std::vector<Token*> tokens);

  int size() const { return static_cast<int>(tokens_.size()); }
  /// Beyond either end there are empty tokens.
  const Token& operator[](int at) const;
  std::string& rewritten(int at) const { return tokens_[at]->rewritten; }
  /// The other bracket of a pair; `at` itself for any other token, and for a bracket without one.
  int partner(int at) const { return at >= 0 && at < size() ? partners_[at] : at; }
  /// The innermost open bracket around a token, or kNone.
  int enclosing(int at) const { return enclosing_[at]; }
  /// The branches of an `#if` may each open a bracket that is closed once.
  bool balanced() const { return balanced_; }
  /// Writes nothing for these tokens, nor for the pragmas among them.
  void erase(int first, int last) const;

 private:
  std::vector<Token*> tokens_;
  std::vector<int> partners_, enclosing_;
  bool balanced_ = true;
};

/// Whether a token is the brace of a struct, a class or a union.
bool opens_members(const Run& run, int at);

/// A text in tokens, which refer to it.
class Tokens {
 public:
  explicit Tokens(std::string_view text);
  Tokens(const Tokens&) = delete;
  Tokens& operator=(const Tokens&) = delete;

  const Run& code() const { return runs_.back(); }
  /// The directives, and then the code.
  std::span<const Run> runs() const { return runs_; }
  bool mentions(std::string_view word) const;
  bool mentions_start(std::string_view start) const;
  /// Each token is on the line that it came from.
  std::string rewritten() const;

 private:
  std::vector<Token> tokens_;
  std::vector<Run> runs_;
};

}  // namespace wootz::cuda
