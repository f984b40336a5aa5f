#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "wootz/io.h"

namespace wootz::testing {

/// A file in memory.
struct Bytes final : Writer {
  void write(std::string_view more) override { text += more; }
  Source source() const { return Source::from_bytes(text); }

  std::string text;
};

struct Parser {
  std::string_view name;
  /// Parses the bytes and computes what they hold. False if they are refused with the right kind of error.
  bool (*accepts)(const std::string& bytes);
  /// Inputs that it accepts.
  std::vector<std::string> (*seeds)();
};

std::span<const Parser> parsers();

}  // namespace wootz::testing
