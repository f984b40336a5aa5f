#pragma once

#include "kernel/call.h"

namespace wootz::family {

struct Collective {
  std::string_view name() const { return "collective"; }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const { return {}; }
};

}  // namespace wootz::family
