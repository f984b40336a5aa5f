#pragma once

#include <string>

namespace wootz::cuda {

/// Whether the process was started by a tool that takes NVTX ranges, such as Nsight Systems.
bool has_range_tool();

/// An NVTX range on this thread. It needs no GPU, and does nothing without a tool.
class Range {
 public:
  explicit Range(const std::string& name);
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range();
};

}  // namespace wootz::cuda
