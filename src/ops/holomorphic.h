#pragma once

#include "kernel/elementwise.h"
#include "wootz/transforms.h"

namespace wootz::transforms {

/// `result`, the complex `op` of `operands`, with the derivative of that op. That of the real ops
/// that compute it would be wrong wherever they branch, as they do on the real axis.
/// The transforms define it, beside their other rules.
array holomorphic(Op op, const ArrayList& operands, const array& result);

}  // namespace wootz::transforms
