// A user's kernel, and what must run before it.

#include "cuda/custom/launches.h"

#include <algorithm>

#include "core/error.h"
#include "cuda/launches.h"

namespace wootz::cuda {
namespace {

using Language = CustomCode::Language;

/// Users read arrays as vectors, and hold offsets in unsigned integers. Either would fault on these.
bool needs_copy(const Tensor& input) {
  if (element_count(input.shape) == 1) return false;
  const bool aligned =
      input.layout.offset * static_cast<int64_t>(size_of(input.dtype)) % kBufferAlignment == 0;
  if (is_row_major(input.shape, input.layout.strides)) return !aligned;
  return reach_of(input.shape, input.layout).lowest < input.layout.offset;
}

void copy_to_workspace(Tensor& input, Recipe& recipe) {
  const auto size = static_cast<int64_t>(size_of(input.dtype));
  const Layout to{row_major_strides(input.shape),
                  reserve_workspace(recipe, element_count(input.shape) * size) / size};
  const Instruction load{.kind = Instruction::Kind::Load,
                         .dtype = input.dtype,
                         .access = {input.buffer, 0, input.layout.offset}};
  FusedKernel copy{input.shape,
                   input.shape.size(),
                   {input.layout.strides, to.strides},
                   {load},
                   {{0, {kWorkspaceBuffer, 1, to.offset}}}};
  copy.collapse_axes();
  recipe.launches.push_back(fused_launch(copy, recipe.workspace_bytes));
  input.buffer = kWorkspaceBuffer;
  input.layout = to;
}

Launch fill_launch(const Tensor& output, double value) {
  constexpr int kThreads = 256;
  const auto size = static_cast<int64_t>(size_of(output.dtype));
  std::array<char, 16> pattern{};
  for (int64_t at = 0; at < std::ssize(pattern); at += size) Scalar(value).write(&pattern[at], output.dtype);
  const int64_t bytes = element_count(output.shape) * size;
  Fields fields(true);
  fields.values<char>("pattern", "Pack<u8, 16>", pattern);
  fields.buffer("out", uint8, output.buffer, output.layout.offset * size);
  fields.index("bytes", bytes);
  constexpr std::string_view kRun = R"(  void run() const {
    const Index at = (Index(blockIdx.x) * blockDim.x + threadIdx.x) * 16;
    pattern.store<true>(out + at, bytes - at);
  }
)";
  return make_launch("fill", "types.cuh", std::move(fields), kRun,
                     ceil_div(bytes, kThreads * std::ssize(pattern)), kThreads);
}

/// Sets `folded` if Metal's threadgroups are too many for CUDA's y or z.
Blocks blocks_for(const family::Custom& kernel, bool& folded) {
  constexpr int64_t kMostAlongX = INT32_MAX, kMostAlongOthers = 65535, kMostThreadsAlongZ = 64;
  const bool is_metal = kernel.code->language == Language::Metal;
  std::array<int64_t, 3> count{}, threads = kernel.threadgroup();
  for (size_t axis = 0; axis < 3; ++axis) count[axis] = ceil_div(kernel.call.grid[axis], threads[axis]);
  const std::string given = to_string(Shape(count.begin(), count.end()));

  folded = count[1] > kMostAlongOthers || count[2] > kMostAlongOthers;
  const double along_x =
      static_cast<double>(count[0]) * (folded ? static_cast<double>(count[1]) * count[2] : 1);
  if (!is_metal && (folded || along_x > kMostAlongX || threads[2] > kMostThreadsAlongZ)) {
    fail("{}: CUDA takes at most ({}, {}, {}) blocks, with {} threads along z, got {} blocks with {}",
         kernel.code->title(), kMostAlongX, kMostAlongOthers, kMostAlongOthers, kMostThreadsAlongZ, given,
         threads[2]);
  }
  if (along_x > kMostAlongX) fail("{}: a grid of {} threadgroups is too large", kernel.code->title(), given);
  if (folded) count = {static_cast<int64_t>(along_x), 1, 1};
  if (threads[2] > kMostThreadsAlongZ) threads = {threads[0], threads[1] * threads[2], 1};

  Blocks blocks{};
  std::ranges::copy(count, blocks.count.begin());
  std::ranges::copy(threads, blocks.threads.begin());
  return blocks;
}

}  // namespace

Recipe make_recipe(const family::Custom& family, const CallKernel& call, const Target& /*target*/) {
  Recipe recipe;
  for (const Tensor& output : call.outputs) {
    if (family.call.init_value && element_count(output.shape) > 0)
      recipe.launches.push_back(fill_launch(output, *family.call.init_value));
  }
  if (std::ranges::count(family.call.grid, 0) > 0) return recipe;

  CallKernel placed = call;
  for (Tensor& input : placed.inputs) {
    if (needs_copy(input)) copy_to_workspace(input, recipe);
  }
  bool folded = false;
  const Blocks blocks = blocks_for(family, folded);
  if (family.code->language == Language::Compiled) {
    recipe.library_steps.push_back(
        {family.name(), recipe.launches.size(), [placed, blocks] { return load_compiled(placed, blocks); }});
  } else {
    recipe.launches.push_back(source_launch(family, placed, blocks, folded));
  }
  return recipe;
}

}  // namespace wootz::cuda
