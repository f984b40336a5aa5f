#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/error.h"
#include "cuda/custom/metal.h"

namespace wootz::cuda {
namespace {

using Names = std::set<std::string_view>;

bool has_no_counterpart(const Run& run, int at) {
  const Token& token = run[at];
  const bool is_template = run[at + 1].text == "<";
  return (token.text.starts_with("simdgroup_") && token.text.ends_with("8x8")) ||
         (is_template && (token.text.starts_with("texture") || token.is_among({"depth2d", "imageblock"}))) ||
         (token.text == "mpp" && run[at + 1].text == "::") ||
         token.is_among({"simdgroup_matrix", "make_filled_simdgroup_matrix", "simdgroup_load",
                         "simdgroup_store", "simdgroup_multiply", "simdgroup_multiply_accumulate",
                         "simdgroup_event", "simdgroup_async_copy", "function_constant",
                         "threadgroup_imageblock", "raytracing"});
}

/// Kernels read shared arrays as vectors, and a misaligned load is a fault here. So the declaration around
/// `at` gets the widest alignment, unless it has its own.
std::string_view shared_memory(const Run& run, int at) {
  while (at > 0 && !run[at - 1].is_among({";", "{", "}"})) --at;
  for (; at < run.size() && run[at].text != ";"; ++at) {
    if (run[at].is_among({"alignas", "aligned"})) return "__shared__";
  }
  return "__shared__ __align__(16)";
}

/// `threadgroup` declares shared memory, or only says where something points. Where a macro or an alias
/// hides which, it becomes a name that the compiler reports.
std::string_view threadgroup_at(const Run& run, int at) {
  constexpr std::string_view kUnclear = "threadgroup_needs_its_variable_or_pointer_beside_it";
  const bool qualifies_method = run[at - 1].is_among({")", "const"}) &&
                                run[at + (run[at + 1].text == "const" ? 2 : 1)].is_among({"{", ";"});
  if (qualifies_method || run[at - 1].text == "<") return "";
  const bool is_parameter = run[run.enclosing(at)].text == "(",
             is_alias = run[at - 1].is_among({"typedef", "="});
  int angles = 0;
  for (++at; at < run.size() && run.partner(at) >= at; at = run.partner(at) + 1) {
    angles += static_cast<int>(run[at].text == "<") - static_cast<int>(run[at].text == ">");
    if (angles > 0) continue;
    const bool is_pointer = run[at + static_cast<int>(run[at].text == "(")].is_among({"*", "&"});
    if (is_pointer || angles < 0 || (is_parameter && run[at].text == "[")) return "";
    if (run[at].is_among({"[", "{", ";", ",", "="}))
      return is_parameter || is_alias ? kUnclear : shared_memory(run, at);
  }
  return kUnclear;
}

/// Metal has no double, so a real number without a suffix is a float.
std::string literal(std::string_view text, bool doubles) {
  const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  if (text.find_first_of(hexadecimal ? "pP" : ".eE") == std::string_view::npos) return std::string(text);
  const size_t end = text.find_last_of("0123456789.") + 1;
  const std::string_view digits = text.substr(0, end), suffix = text.substr(end);
  if (suffix == "h" || suffix == "H") return fmt::format("half({}f)", digits);
  if (suffix == "bf" || suffix == "BF") return fmt::format("bfloat({}f)", digits);
  return fmt::format("{}{}", text, suffix.empty() && !doubles ? "f" : "");
}

/// The lanes that a name such as "zx" picks; none if it is no swizzle.
std::vector<size_t> lanes_of(std::string_view name) {
  std::vector<size_t> lanes;
  for (const std::string_view letters : {"xyzw", "rgba"}) {
    if (name.size() < 2 || name.size() > 4 || name.find_first_not_of(letters) != std::string_view::npos)
      continue;
    for (const char letter : name) lanes.push_back(letters.find(letter));
  }
  return lanes;
}

bool is_member_access(const Run& run, int at) { return run[at - 1].is_among({".", "->"}); }

/// Adds the members of the user's own structs that look like swizzles.
void find_members(const Run& run, Names& members) {
  for (int at = 0; at < run.size(); ++at) {
    if (!lanes_of(run[at].text).empty() && !is_member_access(run, at) &&
        opens_members(run, run.enclosing(at)))
      members.insert(run[at].text);
  }
}

void rewrite_word(const Run& run, int at, const Names& members) {
  const Token& token = run[at];
  std::string& out = run.rewritten(at);
  if (is_member_access(run, at)) {
    const std::vector<size_t> lanes = lanes_of(token.text);
    if (lanes.empty() || members.contains(token.text)) return;
    const bool assigned = run[at + 1].text.ends_with('=') && !run[at + 1].is_among({"==", "!=", "<=", ">="});
    out = fmt::format("template {}<{}>()", assigned ? "part" : "swizzle", fmt::join(lanes, ", "));
  } else if (token.is_among({"device", "thread"}) || (token.text == "kernel" && run[at + 1].text == "void")) {
    out.clear();
  } else if (token.text == "constant") {
    out = run[at - 1].text == "const" || run[at + 1].text == "const" ? "" : "const";
  } else if (token.text == "threadgroup") {
    out = threadgroup_at(run, at);
  } else if (token.text == "coherent" && run[at + 1].text == "(") {
    run.erase(at, run.partner(at + 1));
    out = "volatile";
  }
}

/// See `wootz::Arm`. A lone number needs none, and `0` must stay a null pointer.
void wrap_arms(const Run& run) {
  const auto wrap = [&](int at) {
    if (!run[at + 1].is_among({"0", "nullptr"}) || !run[at + 2].is_among({":", ";", ",", ")"}))
      run.rewritten(at) += " ::wootz::Arm() =";
  };
  std::vector<int> questions;
  for (int at = 0; at < run.size(); ++at) {
    if (run[at].text == "?") questions.push_back(at);
    if (run[at].text != ":" || questions.empty() || run.enclosing(questions.back()) != run.enclosing(at))
      continue;
    wrap(questions.back());
    wrap(at);
    questions.pop_back();
  }
}

/// What a pragma of Clang's for loops says to NVRTC; the pragma itself if it is another.
std::string loop_pragma(std::string_view pragma) {
  if (pragma.find("clang loop") == std::string_view::npos) return std::string(pragma);
  constexpr std::string_view kCount = "unroll_count";
  if (const size_t count = pragma.find(kCount); count != std::string_view::npos)
    return fmt::format("unroll {}", pragma.substr(count + kCount.size()));
  if (pragma.find("unroll") == std::string_view::npos) return "";
  return pragma.find("disable") == std::string_view::npos ? "unroll" : "unroll 1";
}

void rewrite_directive(const Run& run) {
  std::string rest;
  for (int at = 2; at < run.size(); ++at) rest.append(run[at].space.empty() ? "" : " ").append(run[at].text);
  const auto has = [&](std::string_view part) { return rest.find(part) != std::string::npos; };
  if (run[0].directive == "include") {
    const std::array provided{"<metal_", "<simd/", "kernels/utils.h", "kernels/bf16", "kernels/complex.h"};
    if (std::ranges::any_of(provided, has)) run.erase(0, run.size() - 1);
  } else if (run[0].directive == "pragma" && run.size() > 2) {
    run.erase(2, run.size() - 1);
    run.rewritten(2) = loop_pragma(rest);
  }
}

void rewrite_run(const Run& run, const Names& members, TypesInUse types) {
  if (types.halves) wrap_arms(run);
  for (int at = 0; at < run.size(); ++at) {
    const Token& token = run[at];
    if (token.text == "[" && run[at + 1].text == "[" && run.partner(at) > at) {
      run.erase(at, run.partner(at));
      at = run.partner(at);
    } else if (token.is_number()) {
      run.rewritten(at) = literal(token.text, types.doubles);
    } else if (token.is_word()) {
      rewrite_word(run, at, members);
    } else if (token.text == "::" && run[at - 1].text != ">" && run[at - 1].text != ")" &&
               (!run[at - 1].is_word() || run[at - 1].is_among({"return", "using", "const"}))) {
      run.rewritten(at) = "::wootz_metal::";
    } else if (run[at - 2].text == "_Pragma" && token.text.size() >= 2 && token.text[0] == '"') {
      run.rewritten(at) = fmt::format("\"{}\"", loop_pragma(token.text.substr(1, token.text.size() - 2)));
    }
  }
}

}  // namespace

void rewrite_metal_words(std::string_view title, const Tokens& header, const Tokens& body, TypesInUse types) {
  Names members;
  for (const Tokens* text : {&header, &body}) {
    for (const Run& run : text->runs()) {
      find_members(run, members);
      for (int at = 0; at < run.size(); ++at) {
        const std::string_view word = run[at].text;
        types.halves |= word.find("half") != std::string_view::npos ||
                        word.find("bfloat") != std::string_view::npos || word == "float16_t" ||
                        (run[at].is_number() && literal(word, true) != word);
        // If one that is conditional reaches the compiler, that names it as undefined.
        if (run[at].condition != 0 || !run[at].directive.empty() || !has_no_counterpart(run, at)) continue;
        fail<std::runtime_error>("{}: {}({}): {} cannot be carried over to an NVIDIA GPU", title,
                                 text == &header ? "header" : "source", run[at].line, word);
      }
    }
  }
  for (const Tokens* text : {&header, &body}) {
    for (const Run& run : text->runs()) {
      const bool is_code = run[0].directive.empty() || run[0].directive == "define";
      is_code ? rewrite_run(run, members, types) : rewrite_directive(run);
    }
  }
}

void drop_equal_overloads(const Tokens& header) {
  const Run& run = header.code();
  // By their scope and what they became.
  std::map<std::pair<int, std::string>, std::string> originals;
  for (int at = 0, first = 0; run.balanced() && at < run.size(); ++at) {
    if (run[at].text == "{" &&
        run[at - 1].is_among({")", "const", "thread", "device", "threadgroup", "constant"})) {
      const int scope = run.enclosing(at);
      at = run.partner(at);
      std::string original, rewritten;
      for (int each = first; each <= at; ++each) {
        original.append(run[each].text).append(" ");
        if (!run[each].rewritten.empty()) rewritten.append(run[each].rewritten).append(" ");
      }
      // Equal originals are the branches of an `#if`.
      if (originals.try_emplace({scope, rewritten}, original).first->second != original) run.erase(first, at);
    }
    if (run[at].is_among({";", "{", "}"}) || run[at - 1].is_among({"public", "private"})) first = at + 1;
  }
}

}  // namespace wootz::cuda
