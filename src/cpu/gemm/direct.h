#pragma once

#include "cpu/kernels.h"

namespace wootz::cpu {

/// For products whose `b` is so small that packing it, or starting a piece, would cost as much as the
/// sums. Null for any other. The choice does not depend on the epilogue, so neither does a result.
std::unique_ptr<CpuKernel> direct_product(const MatmulKernel& kernel, bool named);

}  // namespace wootz::cpu
