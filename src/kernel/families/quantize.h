#pragma once

#include "kernel/call.h"

namespace wootz::family {

struct Quantize {
  std::string_view name() const { return "quantize"; }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const { return {}; }
};

struct Hadamard {
  std::string_view name() const { return "hadamard"; }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const { return {}; }
};

}  // namespace wootz::family
