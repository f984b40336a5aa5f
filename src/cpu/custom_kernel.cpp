#include "core/error.h"
#include "cpu/kernels.h"
#include "kernel/families/custom.h"

namespace wootz::cpu {

// Making the node is no error: a machine without a GPU can still precompile or export it.
std::unique_ptr<CpuKernel> make_kernel(const family::Custom& family, const CallKernel& /*call*/) {
  fail("{}: custom kernels run only on the GPU, and this one was called on the CPU", family.code->title());
}

}  // namespace wootz::cpu
