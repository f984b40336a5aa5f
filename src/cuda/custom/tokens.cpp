#include "cuda/custom/tokens.h"

#include <algorithm>
#include <array>

namespace wootz::cuda {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z') || (c & 128) != 0; }

bool starts_number(std::string_view text) {
  return !text.empty() && (is_digit(text[0]) || (text.size() > 1 && text[0] == '.' && is_digit(text[1])));
}

/// How long the blanks and comments at the start of `text` are. Sets `new_line` if they end a line.
size_t space_length(std::string_view text, bool& new_line) {
  size_t at = 0;
  while (at < text.size()) {
    const std::string_view rest = text.substr(at);
    if (rest.starts_with("//")) {
      at = text.find('\n', at);
    } else if (rest.starts_with("/*")) {
      at = std::min(text.find("*/", at + 2), text.size()) + 2;
    } else if (rest.starts_with("\\\n") || rest.starts_with("\\\r\n")) {
      at = text.find('\n', at) + 1;
    } else if (rest[0] == ' ' || (rest[0] >= '\t' && rest[0] <= '\r')) {
      new_line |= text[at++] == '\n';
    } else {
      break;
    }
  }
  return std::min(at, text.size());
}

size_t token_length(std::string_view text) {
  size_t end = 1;
  if (const bool number = starts_number(text); number || is_letter(text[0])) {
    const auto continues_number = [&](char c) {
      const bool after_exponent = std::string_view("eEpP").find(text[end - 1]) != std::string_view::npos;
      return c == '.' || c == '\'' || (after_exponent && (c == '+' || c == '-'));
    };
    while (end < text.size() &&
           (is_letter(text[end]) || is_digit(text[end]) || (number && continues_number(text[end]))))
      ++end;
    return end;
  }
  if (text[0] == '"' || text[0] == '\'') {
    // No token has a line break, so that lines stay where they are.
    text = text.substr(0, std::min(text.find('\n'), text.find("\\\n")));
    while (end < text.size() && text[end] != text[0]) end += text[end] == '\\' ? 2 : 1;
    return std::min(end + 1, text.size());
  }
  // `>>` stays two tokens, since it may close two templates.
  for (const std::string_view each :
       {"<<=", ">>=", "::", "->", "==", "!=", "<=", ">=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^="}) {
    if (text.starts_with(each)) return each.size();
  }
  return 1;
}

}  // namespace

bool Token::is_word() const { return !text.empty() && is_letter(text[0]); }
bool Token::is_number() const { return starts_number(text); }
bool Token::is_among(std::initializer_list<std::string_view> texts) const {
  return std::ranges::find(texts, text) != texts.end();
}

Run::Run(std::vector<Token*> tokens) : tokens_(std::move(tokens)) {
  int open = kNone;
  for (int at = 0; at < size(); ++at) {
    partners_.push_back(at);
    const bool closes = tokens_[at]->is_among({")", "]", "}"});
    balanced_ &= !closes || open != kNone;
    if (closes && open != kNone) {
      std::swap(partners_[at], partners_[open]);
      open = enclosing_[open];
    }
    enclosing_.push_back(open);
    if (tokens_[at]->is_among({"(", "[", "{"})) open = at;
  }
  balanced_ &= open == kNone;
}

const Token& Run::operator[](int at) const {
  static const Token nothing;
  return at >= 0 && at < size() ? *tokens_[at] : nothing;
}

void Run::erase(int first, int last) const {
  for (Token* each = tokens_[first]; each <= tokens_[last]; ++each) {
    if (each->directive == tokens_[first]->directive || each->directive == "pragma") each->rewritten.clear();
  }
}

bool opens_members(const Run& run, int at) {
  if (run[at].text != "{") return false;
  bool has_parameters = false;
  // Parentheses belong to a function, unless they follow a keyword, as in `struct alignas(8) Pair`.
  for (--at; at >= 0 && !run[at].is_among({";", "{", "}", "struct", "class", "union"}); --at) {
    if (run[at].text != ")") continue;
    at = std::min(at, run.partner(at));
    has_parameters |= !run[at - 1].is_among({"alignas", "__attribute__"});
  }
  return run[at].is_word() && !has_parameters;
}

Tokens::Tokens(std::string_view text) {
  // Where each directive starts and ends.
  std::vector<std::array<size_t, 2>> directives;
  bool in_directive = false;
  for (int line = 1; !text.empty();) {
    bool new_line = tokens_.empty();
    Token token{.space = text.substr(0, space_length(text, new_line))};
    text.remove_prefix(token.space.size());
    if (text.empty()) break;
    token.rewritten = token.text = text.substr(0, token_length(text));
    text.remove_prefix(token.text.size());
    token.line = line += static_cast<int>(std::ranges::count(token.space, '\n'));
    if (new_line) in_directive = token.text == "#";
    if (new_line && in_directive) directives.push_back({tokens_.size(), 0});
    tokens_.push_back(std::move(token));
    if (in_directive) directives.back()[1] = tokens_.size();
  }

  for (const auto& [first, end] : directives) {
    std::vector<Token*> members;
    for (size_t at = first; at < end; ++at) members.push_back(&tokens_[at]);
    for (Token* each : members) each->directive = tokens_[std::min(first + 1, end - 1)].text;
    runs_.emplace_back(std::move(members));
  }
  std::vector<Token*> code;
  std::vector<int> conditions{0};
  for (Token& each : tokens_) {
    const std::string_view starts = each.text == "#" ? each.directive : "";
    if ((starts == "endif" || starts.starts_with("el")) && conditions.size() > 1) conditions.pop_back();
    if (starts.starts_with("if") || starts.starts_with("el")) conditions.push_back(each.line);
    each.condition = conditions.back();
    if (each.directive.empty()) code.push_back(&each);
  }
  runs_.emplace_back(std::move(code));
}

bool Tokens::mentions(std::string_view word) const {
  return std::ranges::find(tokens_, word, &Token::text) != tokens_.end();
}

bool Tokens::mentions_start(std::string_view start) const {
  return std::ranges::any_of(tokens_, [&](const Token& each) { return each.text.starts_with(start); });
}

std::string Tokens::rewritten() const {
  std::string text;
  for (const Token& each : tokens_) text.append(each.space).append(each.rewritten);
  return text;
}

}  // namespace wootz::cuda
