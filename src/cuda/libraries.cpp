#include "cuda/libraries.h"

#include "wootz/memory.h"

namespace wootz::cuda {

const Driver& driver() {
  static const Library library("libcuda.so.1", "install NVIDIA's driver, version 580 or later");
  static const Driver functions{WOOTZ_DRIVER_FUNCTIONS(WOOTZ_FIND)};
  return functions;
}

const Nvrtc& nvrtc() {
  static const Library library("libnvrtc.so.13",
                               "run `pip install 'nvidia-cuda-nvrtc==13.*'`, or install CUDA 13");
  static const Nvrtc functions = [] {
    const Nvrtc found{WOOTZ_NVRTC_FUNCTIONS(WOOTZ_FIND)};
    // NVRTC opens this by name, but in the wheels of 13.0 it has no run path to find it on.
    int major = 0, minor = 0;
    found.nvrtcVersion(&major, &minor);
    dlopen(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor).c_str(), RTLD_LAZY);
    return found;
  }();
  return functions;
}

const Cublas& cublas() {
  static const Library library("libcublasLt.so.13",
                               "run `pip install 'nvidia-cublas==13.*'`, or install CUDA 13");
  static const Cublas functions{WOOTZ_CUBLAS_FUNCTIONS(WOOTZ_FIND)};
  return functions;
}

void check(CUresult status, std::string_view action) {
  if (status == CUDA_SUCCESS) return;
  if (status == CUDA_ERROR_OUT_OF_MEMORY)
    fail<OutOfMemory>("out of memory on the GPU: CUDA could not {}", action);
  const char* reason = "unknown error";
  driver().cuGetErrorString(status, &reason);
  fail<std::runtime_error>("CUDA could not {}: {}", action, reason);
}

void check(nvrtcResult status, std::string_view action) {
  if (status != NVRTC_SUCCESS)
    fail<std::runtime_error>("NVRTC could not {}: {}", action, nvrtc().nvrtcGetErrorString(status));
}

void check(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED)
    fail<OutOfMemory>("out of memory on the GPU: cuBLAS could not {}", action);
  if (status != CUBLAS_STATUS_SUCCESS)
    fail<std::runtime_error>("cuBLAS could not {}: {}", action, cublas().cublasLtGetStatusString(status));
}

}  // namespace wootz::cuda
