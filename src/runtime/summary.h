#pragma once

#include "plan/plan.h"
#include "wootz/profile.h"

namespace wootz::runtime {

/// What one run of a launch does, for people to read. It has no source, calls or time.
ProfiledKernel summarize(const plan::Launch& launch);

}  // namespace wootz::runtime
