#pragma once

#include "io/output.h"

namespace wootz::io {

/// Writes a whole safetensors file, of arrays that are evaluated.
void write_safetensors(Output& output, const Safetensors& contents);

}  // namespace wootz::io
