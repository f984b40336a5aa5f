#pragma once

#include "cpu/kernels.h"

namespace wootz::cpu {

/// Sorts rows of bytes by counting each value. Null for wider elements, and for rows too short to gain.
std::unique_ptr<CpuKernel> counting_sort(const family::Sort& family, const CallKernel& call);

}  // namespace wootz::cpu
