#include "cuda/range.h"

#include <nvtx3/nvToolsExt.h>

#include <cstdlib>

namespace wootz::cuda {

bool has_range_tool() { return std::getenv("NVTX_INJECTION64_PATH") != nullptr; }

Range::Range(const std::string& name) { nvtxRangePushA(name.c_str()); }
Range::~Range() { nvtxRangePop(); }

}  // namespace wootz::cuda
