#pragma once

#include "kernel/families/collective.h"
#include "ops/common.h"

namespace wootz::ops {

/// A collective on `x` whose result has `shape`. It runs on the CPU if its team's GPUs are not connected.
/// A `Receive` takes only its dtype from `x`, which is best a scalar, and is evaluated after it.
array communicate(const family::Collective& collective, const array& x, Shape shape, Where s);

}  // namespace wootz::ops
