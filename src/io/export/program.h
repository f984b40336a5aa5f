#pragma once

#include "wootz/export.h"

namespace wootz::io {

/// All that a function's file holds.
struct Program {
  std::vector<FunctionTrace> traces;
  std::string metadata;
};

void save_program(const Destination& file, const Program& program);
/// Every trace that it returns is valid.
Program load_program(const Source& file);

}  // namespace wootz::io
