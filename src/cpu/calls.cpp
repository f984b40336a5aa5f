#include "cpu/kernels.h"
#include "kernel/families.h"

namespace wootz::cpu {

std::unique_ptr<CpuKernel> make_kernel(const CallKernel& kernel, bool /*named*/) {
  return std::visit([&](const auto& family) { return make_kernel(family, kernel); },
                    kernel.family->parameters);
}

}  // namespace wootz::cpu
