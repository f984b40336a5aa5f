// Families that are not written yet.
#include "core/error.h"
#include "cpu/kernels.h"
#include "cuda/recipe.h"
namespace wootz::cpu {
[[gnu::weak]] std::unique_ptr<CpuKernel> make_kernel(const family::Scan&, const CallKernel&) {
  fail("no CPU kernel for Scan");
}
[[gnu::weak]] std::unique_ptr<CpuKernel> make_kernel(const family::Sort&, const CallKernel&) {
  fail("no CPU kernel for Sort");
}
[[gnu::weak]] std::unique_ptr<CpuKernel> make_kernel(const family::Search&, const CallKernel&) {
  fail("no CPU kernel for Search");
}
[[gnu::weak]] std::unique_ptr<CpuKernel> make_kernel(const family::Scatter&, const CallKernel&) {
  fail("no CPU kernel for Scatter");
}
[[gnu::weak]] std::unique_ptr<CpuKernel> make_kernel(const family::Fourier&, const CallKernel&) {
  fail("no CPU kernel for Fourier");
}
[[gnu::weak]] std::unique_ptr<CpuKernel> make_kernel(const family::Convolution&, const CallKernel&) {
  fail("no CPU kernel for Convolution");
}
[[gnu::weak]] std::unique_ptr<CpuKernel> make_kernel(const family::Attention&, const CallKernel&) {
  fail("no CPU kernel for Attention");
}
[[gnu::weak]] std::unique_ptr<CpuKernel> make_kernel(const family::Quantize&, const CallKernel&) {
  fail("no CPU kernel for Quantize");
}
[[gnu::weak]] std::unique_ptr<CpuKernel> make_kernel(const family::Hadamard&, const CallKernel&) {
  fail("no CPU kernel for Hadamard");
}
}  // namespace wootz::cpu
namespace wootz::cuda {
[[gnu::weak]] Recipe make_recipe(const family::Scan&, const CallKernel&, const Target&) {
  fail("no GPU kernel for Scan");
}
[[gnu::weak]] Recipe make_recipe(const family::Sort&, const CallKernel&, const Target&) {
  fail("no GPU kernel for Sort");
}
[[gnu::weak]] Recipe make_recipe(const family::Search&, const CallKernel&, const Target&) {
  fail("no GPU kernel for Search");
}
[[gnu::weak]] Recipe make_recipe(const family::Scatter&, const CallKernel&, const Target&) {
  fail("no GPU kernel for Scatter");
}
[[gnu::weak]] Recipe make_recipe(const family::Fourier&, const CallKernel&, const Target&) {
  fail("no GPU kernel for Fourier");
}
[[gnu::weak]] Recipe make_recipe(const family::Convolution&, const CallKernel&, const Target&) {
  fail("no GPU kernel for Convolution");
}
[[gnu::weak]] Recipe make_recipe(const family::Attention&, const CallKernel&, const Target&) {
  fail("no GPU kernel for Attention");
}
[[gnu::weak]] Recipe make_recipe(const family::Quantize&, const CallKernel&, const Target&) {
  fail("no GPU kernel for Quantize");
}
[[gnu::weak]] Recipe make_recipe(const family::Hadamard&, const CallKernel&, const Target&) {
  fail("no GPU kernel for Hadamard");
}
}  // namespace wootz::cuda
namespace wootz::cpu {
[[gnu::weak]] std::unique_ptr<CpuKernel> make_kernel(const family::Nonzero&, const CallKernel&) {
  fail("no kernel");
}
}  // namespace wootz::cpu
namespace wootz::cuda {
[[gnu::weak]] Recipe make_recipe(const family::Nonzero&, const CallKernel&, const Target&) {
  fail("no kernel");
}
}  // namespace wootz::cuda
