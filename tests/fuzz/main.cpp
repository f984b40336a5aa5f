// libFuzzer over one parser: wootz_fuzz --PARSER CORPUS [libFuzzer's options]

#include <cstdio>
#include <fstream>
#include <random>

#include "parsers.h"
#include "wootz/memory.h"

namespace {

const wootz::testing::Parser* parser = nullptr;
/// The words of the seeds, and numbers at which arithmetic changes.
std::vector<std::string> numbers{"-1",
                                 "-2",
                                 "63",
                                 "65",
                                 "2147483647",
                                 "2147483648",
                                 "-2147483648",
                                 "4294967296",
                                 "281474976710656",
                                 "4611686018427387904",
                                 "9223372036854775807",
                                 "-9223372036854775808"};
std::vector<std::string> words{"bool",    "uint8",     "int16",    "uint64", "int64",  "float16", "bfloat16",
                               "float64", "complex64", "min",      "prod",   "assign", "lu",      "svd",
                               "eig",     "eigh",      "cholesky", "mxfp4",  "nvfp4",  "false"};

bool is_number(std::string_view token) { return token[0] == '-' || std::isdigit(token[0]) != 0; }

/// Runs of letters and digits, with each other byte alone.
std::vector<std::string> tokens_of(std::string_view text) {
  const auto joins = [](unsigned char each) { return std::isalnum(each) != 0 || each == '_' || each == '-'; };
  std::vector<std::string> tokens;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == 0 || !joins(text[i]) || !joins(text[i - 1])) tokens.emplace_back();
    tokens.back() += text[i];
  }
  return tokens;
}

/// Changes one value, or it wherever it occurs, which may leave shapes and dtypes consistent.
std::string with_value_changed(std::string_view json, std::minstd_rand& random) {
  const std::vector<std::string> tokens = tokens_of(json);
  std::vector<size_t> values;
  for (size_t i = 0; i + 2 < tokens.size(); ++i) {
    if (is_number(tokens[i]) || (tokens[i].size() > 1 && tokens[i + 2] != ":")) values.push_back(i);
  }
  if (values.empty()) return {};
  const size_t place = values[random() % values.size()];
  const std::string& old = tokens[place];
  const std::string other = !is_number(old)     ? words[random() % words.size()]
                            : random() % 3 == 0 ? numbers[random() % numbers.size()]
                            : random() % 8 == 0 ? old + "," + old
                                                : std::to_string(random() % (2 << random() % 6));
  const bool everywhere = random() % 2 == 0;
  std::string changed;
  for (size_t i = 0; i < tokens.size(); ++i)
    changed += i == place || (everywhere && tokens[i] == old) ? other : tokens[i];
  return changed;
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t max_size);

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const auto& each : wootz::testing::parsers()) {
    if (*count > 2 && (*arguments)[1] == "--" + std::string(each.name)) parser = &each;
  }
  if (parser == nullptr) {
    std::fputs("usage: wootz_fuzz --PARSER CORPUS [libFuzzer's options]\n", stderr);
    std::exit(2);
  }
  // A cached block would hide a use after it was freed.
  wootz::set_cache_limit(0);
  const std::filesystem::path corpus = (*arguments)[2];
  if (!std::filesystem::is_directory(corpus)) return 0;
  int number = 0;
  for (const std::string& seed : parser->seeds()) {
    std::ofstream(corpus / ("seed-" + std::to_string(number++))) << seed;
    for (const std::string& token : tokens_of(seed)) {
      if (token.size() > 1 && !is_number(token) && std::ranges::count(words, token) == 0)
        words.push_back(token);
    }
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  // Few changes of bytes leave JSON valid.
  if (parser->name == "function" && random() % 8 != 0) {
    const std::string changed = with_value_changed({data, size}, random);
    if (!changed.empty()) return changed.copy(data, max_size);
  }
  return LLVMFuzzerMutate(data, size, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  parser->accepts({data, size});
  return 0;
}
