#include "cpu/kernels.h"
#include "kernel/families.h"

namespace wootz::cpu {
namespace {

class Idle final : public CpuKernel {
  void run(const Arguments& /*arguments*/) const override {}
  std::string listing() const override { return ""; }
};

/// The copy that comes before the call is all that there is to do.
std::unique_ptr<CpuKernel> make_kernel(const family::Reinterpret& /*family*/, const CallKernel& /*call*/) {
  return std::make_unique<Idle>();
}

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const CallKernel& kernel, bool /*named*/) {
  return std::visit([&](const auto& family) { return make_kernel(family, kernel); },
                    kernel.family->parameters);
}

}  // namespace wootz::cpu
