#pragma once

#include "kernel/fused.h"

namespace wootz::cpu {

/// Complex sums, differences and products come as real ops on their parts. This makes each one op on
/// complex64 again, which gives the same bits with no need to split and join its operands.
FusedKernel with_complex_ops(FusedKernel kernel);

}  // namespace wootz::cpu
