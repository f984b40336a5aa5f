#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace wootz::cuda {

/// A file of `cuda/kernels/`, which generated sources may include by name.
struct Header {
  const char* name;
  const char* text;
};
/// The build embeds them.
std::span<const Header> embedded_headers();

/// The machine code of each source: from the disk cache, else from NVRTC, several at a time.
std::vector<std::string> compile(std::span<const std::string> sources, std::string_view architecture);

}  // namespace wootz::cuda
