#pragma once

#include "kernel/kernel.h"

namespace wootz::runtime {

/// The arithmetic of the textbook algorithm, whichever one runs. 0 for a kernel that only moves or
/// orders elements, and for one whose code is not ours.
double flops_of(const Kernel& kernel);

}  // namespace wootz::runtime
