#include "cuda/libraries.h"

#include <dlfcn.h>

#include "core/error.h"

namespace wootz::cuda {
namespace {

/// The library's run path has the folders of NVIDIA's wheels and of the toolkit.
class Library {
 public:
  Library(const char* file, std::string_view remedy)
      : handle_(dlopen(file, RTLD_LAZY)), file_(file), remedy_(remedy) {
    if (handle_ == nullptr) fail("the GPU needs {}, which was not found: {}", file, remedy);
  }

  void* find(const char* name) const {
    void* symbol = dlsym(handle_, name);
    if (symbol == nullptr) fail("the GPU needs a newer {}, with {}: {}", file_, name, remedy_);
    return symbol;
  }

 private:
  void* handle_;
  std::string_view file_, remedy_;
};

}  // namespace

// The headers rename some functions to their current version, which the second macro picks up.
#define WOOTZ_QUOTE(name) #name
#define WOOTZ_FIND(name) reinterpret_cast<decltype(&::name)>(library.find(WOOTZ_QUOTE(name))),

const Driver& driver() {
  static const Library library("libcuda.so.1", "install NVIDIA's driver, version 580 or later");
  static const Driver functions{WOOTZ_DRIVER_FUNCTIONS(WOOTZ_FIND)};
  return functions;
}

const Nvrtc& nvrtc() {
  static const Library library("libnvrtc.so.13",
                               "run `pip install 'nvidia-cuda-nvrtc==13.*'`, or install CUDA 13");
  static const Nvrtc functions{WOOTZ_NVRTC_FUNCTIONS(WOOTZ_FIND)};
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
  const char* reason = "unknown error";
  driver().cuGetErrorString(status, &reason);
  fail<std::runtime_error>("CUDA could not {}: {}", action, reason);
}

void check(nvrtcResult status, std::string_view action) {
  if (status != NVRTC_SUCCESS)
    fail<std::runtime_error>("NVRTC could not {}: {}", action, nvrtc().nvrtcGetErrorString(status));
}

void check(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail<std::runtime_error>("cuBLAS could not {}: {}", action, cublas().cublasLtGetStatusString(status));
}

}  // namespace wootz::cuda
