#include <stdexcept>

#include "cpu/kernels.h"

namespace wootz::cpu {

std::unique_ptr<CpuKernel> make_kernel(const family::Collective& /*family*/, const CallKernel& /*call*/) {
  throw std::logic_error("no op makes a collective yet");
}

}  // namespace wootz::cpu
