#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "cuda/range.h"
#include "cuda/stopwatch.h"
#include "kernel/backend.h"

namespace wootz::cuda {

bool is_available();
/// Throws std::invalid_argument, naming what is missing, if there is no GPU to use.
Backend& backend();
/// True in a child of a process that had started the GPU, where CUDA cannot be called.
bool lost_in_fork();
/// False while the GPU has yet to come to the fence.
bool has_reached(const Fence& fence);

/// Compiles the kernels' sources for `architecture` into the disk cache; returns how many differ.
size_t precompile(std::span<const Kernel* const> kernels, std::string_view architecture);
/// One CUDA graph of the launches that `launches` makes, with the arguments that they have now. None
/// of them is run. Null if other threads' use of the GPU stands in the way.
std::unique_ptr<Executable> record_graph(const std::function<void()>& launches);
/// Copies within the GPU's memory, in order with launches.
void copy(void* to, const void* from, size_t bytes);
int64_t kernels_compiled();
std::string cache_directory();

}  // namespace wootz::cuda
