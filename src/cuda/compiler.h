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

/// The lines that a source with a user's text starts with. It is then compiled with `options` in place of
/// ours, may include CUDA's headers, and has `title` in its errors. Neither may have a line break.
std::string user_source_heading(std::string_view title, std::string_view options);

/// The machine code of each source: from the disk cache, else from NVRTC, several at a time.
std::vector<std::string> compile(std::span<const std::string> sources, std::string_view architecture);

}  // namespace wootz::cuda
