#pragma once

#include "kernel/kernel.h"

namespace wootz::cuda {

/// cuBLASLt can add a bias to its sums before it rounds them. If the epilogue starts so, this takes
/// those steps out of it, makes the rounded sums its product, and returns where the bias is.
std::optional<Access> take_bias(MatmulKernel& kernel);

}  // namespace wootz::cuda
