#pragma once

#include "kernel/backend.h"

namespace wootz::cpu {

/// Where a tensor's element 0 is.
inline char* address_of(const Tensor& tensor, const Arguments& arguments) {
  return arguments.buffers[tensor.buffer] +
         tensor.layout.offset * static_cast<int64_t>(size_of(tensor.dtype));
}

}  // namespace wootz::cpu
