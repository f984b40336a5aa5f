#pragma once

#include "cuda/writer.h"

namespace wootz::cuda {

/// Adds the members by which kernels/codes.cuh reads quantized values.
void declare_codes(Writer& out, const QuantizedOperand& parts);
/// Writes `count` values to `to`. With `stepwise`, they are rounded after each operation.
Launch decoding_launch(const QuantizedOperand& parts, int64_t count, const Operand& to, bool stepwise);

}  // namespace wootz::cuda
