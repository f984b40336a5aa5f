#pragma once

#include "kernel/backend.h"

namespace wootz::cpu {

class CpuKernel : public Executable {
 public:
  std::shared_ptr<const Fence> launch(const Arguments& arguments) const final {
    run(arguments);
    return nullptr;
  }
  virtual void run(const Arguments& arguments) const = 0;
  /// How it will run, for people to read.
  virtual std::string listing() const = 0;
};

// With `named`, a kernel keeps the names of its steps for `listing`.
std::unique_ptr<CpuKernel> make_kernel(const FusedKernel& kernel, bool named);
std::unique_ptr<CpuKernel> make_kernel(const ChainKernel& kernel, bool named);
std::unique_ptr<CpuKernel> make_kernel(const MatmulKernel& kernel, bool named);
std::unique_ptr<CpuKernel> make_kernel(const GatherKernel& kernel, bool named);
std::unique_ptr<CpuKernel> make_kernel(const CallKernel& kernel, bool named);

std::unique_ptr<CpuKernel> make_kernel(const family::Scan& family, const CallKernel& call);
std::unique_ptr<CpuKernel> make_kernel(const family::Sort& family, const CallKernel& call);
std::unique_ptr<CpuKernel> make_kernel(const family::Search& family, const CallKernel& call);
std::unique_ptr<CpuKernel> make_kernel(const family::Scatter& family, const CallKernel& call);
std::unique_ptr<CpuKernel> make_kernel(const family::Nonzero& family, const CallKernel& call);
std::unique_ptr<CpuKernel> make_kernel(const family::Fourier& family, const CallKernel& call);
std::unique_ptr<CpuKernel> make_kernel(const family::Convolution& family, const CallKernel& call);
std::unique_ptr<CpuKernel> make_kernel(const family::Attention& family, const CallKernel& call);
std::unique_ptr<CpuKernel> make_kernel(const family::Dequantize& family, const CallKernel& call);
std::unique_ptr<CpuKernel> make_kernel(const family::Factor& family, const CallKernel& call);
std::unique_ptr<CpuKernel> make_kernel(const family::Hadamard& family, const CallKernel& call);
std::unique_ptr<CpuKernel> make_kernel(const family::Custom& family, const CallKernel& call);
std::unique_ptr<CpuKernel> make_kernel(const family::Collective& family, const CallKernel& call);

}  // namespace wootz::cpu
