#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cpu/threads.h"
#include "kernel/backend.h"

namespace wootz::cpu {

Backend& backend();

/// The Highway targets that are built and that this CPU has, best first.
std::vector<std::string> targets();
/// Kernels that are prepared from now on use this target.
void set_target(std::string_view name);

}  // namespace wootz::cpu
