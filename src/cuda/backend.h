#pragma once

#include <span>
#include <string>
#include <string_view>

#include "kernel/backend.h"

namespace wootz::cuda {

bool is_available();
/// Throws std::invalid_argument, naming what is missing, if there is no GPU to use.
Backend& backend();

/// Compiles the kernels' sources for `architecture` into the disk cache; returns how many differ.
size_t precompile(std::span<const Kernel* const> kernels, std::string_view architecture);
int64_t kernels_compiled();
std::string cache_directory();

}  // namespace wootz::cuda
