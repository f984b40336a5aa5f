#pragma once

#include "kernel/call.h"

namespace wootz::family {

struct Sort {
  std::string_view name() const { return "sort"; }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const { return {}; }
};

struct Search {
  std::string_view name() const { return "search"; }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const { return {}; }
};

}  // namespace wootz::family
