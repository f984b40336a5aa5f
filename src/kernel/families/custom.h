#pragma once

#include "kernel/call.h"

namespace wootz::family {

struct Custom {
  std::string_view name() const { return "custom_kernel"; }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const { return {}; }
};

}  // namespace wootz::family
