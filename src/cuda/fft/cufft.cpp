#include "cuda/fft/cufft.h"

#include <cufft.h>

#include "core/recently_used.h"
#include "cuda/gpu.h"
#include "cuda/recipe.h"

namespace wootz::cuda {
namespace {

// clang-format off
#define WOOTZ_CUFFT_FUNCTIONS(F) \
  F(cufftCreate) F(cufftDestroy) F(cufftSetAutoAllocation) F(cufftMakePlanMany64) F(cufftSetStream) \
  F(cufftSetWorkArea) F(cufftExecC2C) F(cufftExecR2C) F(cufftExecC2R)
// clang-format on

struct Cufft {
  WOOTZ_CUFFT_FUNCTIONS(WOOTZ_MEMBER)
};

const Cufft& cufft() {
  static const Library library("libcufft.so.12",
                               "run `pip install 'nvidia-cufft==12.*'`, or install CUDA 13");
  static const Cufft functions{WOOTZ_CUFFT_FUNCTIONS(WOOTZ_FIND)};
  return functions;
}

void check(cufftResult status, std::string_view action) {
  if (status == CUFFT_ALLOC_FAILED) throw std::bad_alloc();
  if (status != CUFFT_SUCCESS)
    fail<std::runtime_error>("cuFFT could not {}: error {}", action, static_cast<int>(status));
}

class Plan {
 public:
  explicit Plan(const LibraryTransform& transform) : length_(transform.n) {
    const Cufft& api = cufft();
    check(api.cufftCreate(&handle), "start");
    owner_.reset(&handle);
    check(api.cufftSetAutoAllocation(handle, 0), "plan a transform");
    const cufftType type = !transform.real ? CUFFT_C2C : transform.inverse ? CUFFT_C2R : CUFFT_R2C;
    long long n = transform.n;
    // Without these lengths, the library takes the lines to be packed rows.
    long long* stored = transform.columns ? &n : nullptr;
    // It still looks at the stride of such rows, and has slower kernels for any but 1.
    const long long stride = transform.columns ? transform.count : 1;
    check(api.cufftMakePlanMany64(handle, 1, &n, stored, stride, 1, stored, stride, 1, type, transform.count,
                                  &scratch_bytes),
          "plan a transform");
  }

  /// An estimate of its tables.
  int64_t bytes() const { return 32 * length_; }

  cufftHandle handle = 0;
  size_t scratch_bytes = 0;

 private:
  struct Destroy {
    void operator()(const cufftHandle* plan) const {
      if (!lost_in_fork()) cufft().cufftDestroy(*plan);
    }
  };

  int64_t length_;
  std::unique_ptr<cufftHandle, Destroy> owner_;
};

class Transform final : public Executable {
 public:
  explicit Transform(const LibraryTransform& transform) : given_(transform) {
    // A plan takes milliseconds to make, so programs that differ elsewhere share it.
    static auto* const kept = new RecentlyUsed<Plan>(32, 256 << 20);
    const Shape key{transform.n, transform.count, transform.real ? (transform.inverse ? 2 : 1) : 0,
                    transform.columns ? 1 : 0};
    plan_ = kept->get(key, [&] { return std::make_shared<Plan>(transform); });
  }

  size_t workspace_bytes() const override { return plan_->scratch_bytes; }

  std::shared_ptr<const Fence> launch(const Arguments& arguments) const override {
    const Cufft& api = cufft();
    const cufftHandle plan = plan_->handle;
    const auto start = [&](const Operand& array) {
      return reinterpret_cast<cufftComplex*>(buffer_of(arguments, array.buffer) +
                                             array.layout.offset * size_of(array.dtype));
    };
    cufftComplex *from = start(given_.from), *to = start(given_.to);
    check(api.cufftSetStream(plan, Gpu::current().stream), "transform");
    if (plan_->scratch_bytes > 0)
      check(api.cufftSetWorkArea(plan, arguments.workspace + given_.scratch_offset), "transform");
    check(!given_.real     ? api.cufftExecC2C(plan, from, to, given_.inverse ? CUFFT_INVERSE : CUFFT_FORWARD)
          : given_.inverse ? api.cufftExecC2R(plan, from, reinterpret_cast<cufftReal*>(to))
                           : api.cufftExecR2C(plan, reinterpret_cast<cufftReal*>(from), to),
          "transform");
    return nullptr;
  }

 private:
  LibraryTransform given_;
  std::shared_ptr<const Plan> plan_;
};

}  // namespace

std::unique_ptr<Executable> prepare_transform(const LibraryTransform& transform) {
  return std::make_unique<Transform>(transform);
}

}  // namespace wootz::cuda
