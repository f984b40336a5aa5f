#include <stdexcept>

#include "cpu/kernels.h"

namespace wootz::cpu {

std::unique_ptr<CpuKernel> make_kernel(const family::Custom& /*family*/, const CallKernel& /*call*/) {
  throw std::logic_error("no op makes a custom_kernel yet");
}

}  // namespace wootz::cpu
