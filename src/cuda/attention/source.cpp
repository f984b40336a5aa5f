#include "cuda/attention/source.h"

#include <cstring>

#include "core/dtype.h"
#include "core/error.h"
#include "core/util.h"
#include "cuda/tensor_map.h"

namespace wootz::cuda {

Recipe make_recipe(const family::Attention& family, const CallKernel& call, const Target& target) {
  const AttentionProblem problem(family, call);
  return family.backward ? attention::backward_recipe(problem, AttentionGradients(call), target)
                         : attention::forward_recipe(problem, target);
}

namespace attention {

constexpr int64_t kChunkBytes = 16;

bool in_chunks(std::initializer_list<const Tensor*> tensors) {
  return std::ranges::all_of(tensors, [](const Tensor* tensor) {
    int64_t bits = tensor->layout.offset | tensor->shape[3];
    for (size_t axis = 0; axis < 3; ++axis)
      bits |= tensor->shape[axis] > 1 ? tensor->layout.strides[axis] : 0;
    return bits * static_cast<int64_t>(size_of(tensor->dtype)) % kChunkBytes == 0;
  });
}

bool suits_hopper(std::initializer_list<const Tensor*> tensors, const Target& target) {
  const char* forced = std::getenv("WOOTZ_GEMM");
  if (!target.is_hopper() || (forced != nullptr && std::string_view(forced) == "portable")) return false;
  for (const Tensor* tensor : tensors) {
    for (size_t axis = 0; axis < 3; ++axis) {
      if (tensor->shape[axis] > 1 && tensor->layout.strides[axis] <= 0) return false;
    }
  }
  return is_half((*tensors.begin())->dtype) && in_chunks(tensors);
}

int64_t wgmma_features(int64_t features) {
  return round_up(features, (features - 1) % kLine < kLine / 2 ? 16 : kLine);
}

int64_t panel_bytes(int64_t rows, int64_t columns, Dtype dtype) {
  return rows * (columns * static_cast<int64_t>(size_of(dtype)) + kChunkBytes);
}

int64_t boxed_bytes(int64_t rows, int64_t features) { return rows * round_up(features, kLine) * 2; }

int64_t Source::checked(int64_t value) {
  // Kernels add a few of these together in 32 bits. Offsets have 64.
  constexpr int64_t kLimit = int64_t{1} << 29;
  if (value > kLimit)
    fail("scaled_dot_product_attention: expected at most {} positions and tiles on the GPU, got {}", kLimit,
         value);
  return value;
}

Source::Source(const AttentionProblem& problem) {
  const Dtype dtype = problem.q.dtype, sum = widened(dtype),
              mask = problem.mask ? problem.mask->dtype : bool_;
  declare("using ", "Element", type_name(dtype));
  declare("using ", "Sum", type_name(sum));
  declare("using ", "Mask", type_name(mask));
  constant("kMasked", problem.mask.has_value());
  constant("kAdditive", mask != bool_);
  constant("kWholeChunks", (problem.depth | problem.width) % 8 == 0);

  strided("q", problem.q);
  strided("k", problem.k);
  strided("v", problem.v);
  strided("out", problem.out);
  strided("statistics", problem.statistics);
  if (problem.mask) {
    const Layout& layout = problem.mask->layout;
    strided("mask", *problem.mask);
    index("mask_in_pairs",
          (layout.offset | layout.strides[0] | layout.strides[1] | layout.strides[2]) % 2 == 0);
  }
  fields_.computed("scale", type_name(sum), size_of(sum), size_of(sum),
                   [sum, scale = problem.scale](char* to, const Arguments&) {
                     const auto single = static_cast<float>(scale);
                     std::memcpy(to, sum == float32 ? static_cast<const void*>(&single) : &scale,
                                 size_of(sum));
                   });
  divisor("kv_heads", problem.kv_heads);
  divisor("group", problem.group);
  index("queries", problem.queries);
  index("keys", problem.keys);
  index("depth", problem.depth);
  index("width", problem.width);
  index("lowest", problem.band.lowest);
  index("highest", problem.band.highest);
}

void Source::strided(std::string_view name, const std::optional<Tensor>& tensor, Dtype dtype) {
  if (!tensor) return strided(name, type_name(dtype), -1, 0, {0, 0});
  strided(name, type_name(dtype), tensor->buffer,
          tensor->layout.offset * static_cast<int64_t>(size_of(dtype)), tensor->layout.strides);
}

void Source::strided(std::string_view name, std::string_view type, int buffer, int64_t first_byte,
                     const Strides& strides) {
  using Words = std::array<int64_t, 4>;
  const Words words{first_byte, strides[0], strides[1], strides.size() > 2 ? strides[2] : 0};
  fields_.computed(name, std::string("attention::Strided<").append(type).append(">"), sizeof words,
                   alignof(Words), [words, buffer](char* to, const Arguments& arguments) {
                     Words filled = words;
                     if (buffer >= 0) filled[0] += reinterpret_cast<int64_t>(buffer_of(arguments, buffer));
                     std::memcpy(to, filled.data(), sizeof filled);
                   });
}

void Source::tensor_map(std::string_view name, const Tensor& tensor, int64_t positions, int64_t group) {
  const std::array<size_t, 3> axes =
      group > 0 ? std::array<size_t, 3>{1, 2, 0} : std::array<size_t, 3>{2, 1, 0};
  std::array<cuuint64_t, 4> lengths{cuuint64_t(tensor.shape[3])};
  std::array<cuuint64_t, 3> strides{};
  for (size_t i = 0; i < axes.size(); ++i) {
    lengths[i + 1] = tensor.shape[axes[i]];
    strides[i] = 2 * (lengths[i + 1] > 1 ? tensor.layout.strides[axes[i]] : tensor.shape[3]);
  }
  const std::array<cuuint32_t, 4> box{kLine, cuuint32_t(group > 0 ? group : positions),
                                      cuuint32_t(group > 0 ? positions : 1), 1};
  add_tensor_map(fields_, name,
                 {tensor.buffer, 2 * tensor.layout.offset, lengths, strides, box, CU_TENSOR_MAP_SWIZZLE_128B,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_128B});
}

int64_t Source::items(int64_t matrices, int64_t tiles, int64_t splits, int64_t bytes) {
  // What stays in the half of an H100's L2 that a multiprocessor is near.
  constexpr int64_t kSectionBytes = int64_t{20} << 20;
  // But a section's longest tiles must not start so late that they end the kernel alone.
  constexpr int64_t kLeastItems = 128;
  const int64_t sections =
      std::min(ceil_div(matrices * bytes, kSectionBytes), matrices * tiles * splits / kLeastItems);
  const int64_t section = ceil_div(matrices, std::max<int64_t>(sections, 1));
  index("items", matrices * tiles * splits);
  index("matrices", matrices);
  index("section", section);
  divisor("section_tiles", section * tiles);
  divisor("splits", splits);
  return matrices * tiles * splits;
}

Launch Source::launch(std::string_view header, std::string_view name, std::string_view body,
                      Grid grid) const {
  const std::string members =
      fmt::format("{}  __forceinline__ void run() const {{\n    using namespace attention;\n    {}\n  }}\n",
                  members_, body);
  return make_launch(name, header, fields_, members, checked(grid.blocks), grid.threads,
                     {static_cast<int>(grid.shared_bytes), grid.blocks_at_once});
}

void Source::add_launches(Recipe& recipe, std::string_view header, std::string_view name,
                          std::string_view body, Grid grid, std::string_view then, int64_t then_blocks) {
  Fields second = then_blocks > 0 ? fields_ : Fields();
  index("is_second", 0);
  recipe.launches.push_back(
      launch(header, name, fmt::format("if (is_second) return {}\n    {}", then, body), grid));
  if (then_blocks == 0) return;
  second.index("is_second", 1);
  const Launch& first = recipe.launches.back();
  recipe.launches.push_back(
      {first.name, first.source, std::move(second), checked(then_blocks), grid.threads});
}

}  // namespace attention
}  // namespace wootz::cuda
