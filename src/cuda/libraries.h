#pragma once

// The driver, NVRTC and cuBLASLt. Each accessor loads its library on first use.

#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>

#include "core/library.h"

namespace wootz::cuda {

// clang-format off
#define WOOTZ_DRIVER_FUNCTIONS(F) \
  F(cuInit) F(cuDriverGetVersion) F(cuGetErrorString) F(cuDeviceGet) F(cuDeviceGetAttribute) F(cuDeviceGetName) \
  F(cuDeviceGetUuid) F(cuDeviceGetPCIBusId) F(cuDevicePrimaryCtxRetain) F(cuCtxSetCurrent) F(cuCtxSynchronize) \
  F(cuMemGetInfo) F(cuMemAllocAsync) F(cuMemFreeAsync) F(cuMemHostAlloc) F(cuMemsetD8Async) F(cuMemcpyHtoDAsync) \
  F(cuMemcpyDtoHAsync) F(cuStreamCreate) F(cuStreamSynchronize) F(cuEventCreate) F(cuEventRecord) F(cuEventQuery) \
  F(cuEventSynchronize) F(cuModuleGetFunction) F(cuFuncSetAttribute) F(cuLaunchKernelEx) \
  F(cuMemcpyDtoDAsync) F(cuMemcpy2DAsync) F(cuStreamBeginCapture) F(cuStreamEndCapture) F(cuGraphInstantiateWithFlags) \
  F(cuGraphLaunch) F(cuGraphDestroy) F(cuGraphExecDestroy) F(cuTensorMapEncodeTiled) F(cuModuleUnload) \
  F(cuModuleLoadDataEx) F(cuFuncGetParamInfo) F(cuEventElapsedTime) F(cuEventDestroy) F(cuDeviceGetCount)

#define WOOTZ_NVRTC_FUNCTIONS(F) \
  F(nvrtcVersion) F(nvrtcGetErrorString) F(nvrtcCreateProgram) F(nvrtcDestroyProgram) F(nvrtcCompileProgram) \
  F(nvrtcGetProgramLogSize) F(nvrtcGetProgramLog) F(nvrtcGetCUBINSize) F(nvrtcGetCUBIN)

#define WOOTZ_CUBLAS_FUNCTIONS(F) \
  F(cublasLtCreate) F(cublasLtGetStatusString) F(cublasLtMatmulDescInit_internal) F(cublasLtMatmulDescSetAttribute) \
  F(cublasLtMatrixLayoutInit_internal) F(cublasLtMatrixLayoutSetAttribute) F(cublasLtMatmulPreferenceInit_internal) \
  F(cublasLtMatmulPreferenceSetAttribute) F(cublasLtMatmulAlgoGetHeuristic) F(cublasLtMatmul)
// clang-format on

struct Driver {
  WOOTZ_DRIVER_FUNCTIONS(WOOTZ_MEMBER)
};
struct Nvrtc {
  WOOTZ_NVRTC_FUNCTIONS(WOOTZ_MEMBER)
};
struct Cublas {
  WOOTZ_CUBLAS_FUNCTIONS(WOOTZ_MEMBER)
};

const Driver& driver();
const Nvrtc& nvrtc();
const Cublas& cublas();

/// Each throws OutOfMemory or std::runtime_error, saying what failed and why, unless `status` is success.
void check(CUresult status, std::string_view action);
void check(nvrtcResult status, std::string_view action);
void check(cublasStatus_t status, std::string_view action);

}  // namespace wootz::cuda
