#include "cuda/conv/launches.h"

#include "core/dtype.h"
#include "core/util.h"
#include "cuda/launches.h"

namespace wootz::cuda {
namespace {

using Axis = ConvolutionProblem::Axis;

constexpr int kThreads = 256;

/// The fields that both kernels read.
Fields describe(const ConvolutionProblem& p) {
  int64_t largest = p.largest_array();
  for (const Axis& axis : p.axes)
    largest = std::max(
        largest, axis.outputs * axis.stride + axis.taps * axis.kernel_dilation + std::abs(axis.padding));
  // Tiles reach past the ends.
  Fields fields(largest > INT32_MAX / 2);
  fields.buffer("input", p.dtype, p.input.buffer, p.input.offset);
  fields.buffer("weight", p.dtype, p.weight.buffer, p.weight.offset);
  fields.buffer("output", p.dtype, p.output.buffer, p.output.offset);
  fields.divisor("groups", p.groups);
  fields.divisor("in_channels", p.in_channels);
  fields.index("out_channels", p.out_channels);
  fields.index("group_stride", p.group_stride);
  fields.index("out_stride", p.out_stride);
  fields.index("in_stride", p.in_stride);
  for (size_t i = 0; i < p.axes.size(); ++i) {
    const auto name = [&](std::string_view what) { return fmt::format("{}_{}", "zyx"[i], what); };
    const Axis& axis = p.axes[i];
    fields.index(name("inputs"), axis.inputs);
    fields.divisor(name("taps"), axis.taps);
    fields.divisor(name("outputs"), axis.outputs);
    fields.index(name("stride"), axis.stride);
    fields.index(name("padding"), axis.padding);
    fields.index(name("dilation"), axis.kernel_dilation);
    fields.divisor(name("gap"), axis.input_dilation);
    fields.index(name("tap_stride"), axis.tap_stride);
  }
  return fields;
}

Launch finish(std::string_view name, Fields fields, const ConvolutionProblem& p, std::string_view call,
              int64_t blocks, int blocks_at_once, int64_t shared_bytes = 0) {
  const std::string members = fmt::format(
      "  using Element = {};\n  static constexpr int kSharedBytes = {};\n  void run() const {{ {}(*this); "
      "}}\n",
      type_name(p.dtype), shared_bytes, call);
  return make_launch(name, fmt::format("{}.cuh", name), std::move(fields), members, blocks, kThreads,
                     {static_cast<int>(shared_bytes), blocks_at_once});
}

/// Adds the field through which a kernel writes each part's sums, in the weight's own layout.
void add_sums(Fields& fields, const ConvolutionProblem& p, const Tensor& result) {
  fields.index("part_size", element_count(result.shape));
  fields.buffer("sums", widened(p.dtype), kWorkspaceBuffer, p.weight.offset - result.layout.offset);
}

/// The launch and then, for a weight, one that adds up its parts.
Recipe with_total(Launch launch, const ConvolutionProblem& p, const Tensor& result, int64_t parts) {
  Recipe recipe{.launches = {std::move(launch)}};
  if (!p.makes_weight) return recipe;
  using Kind = Instruction::Kind;
  const int64_t count = element_count(result.shape);
  const Dtype sum_dtype = widened(p.dtype);
  FusedKernel total{
      {count, parts},
      1,
      {{1, count}, {1, 0}},
      {{.kind = Kind::Load, .dtype = sum_dtype, .access = {kWorkspaceBuffer, 0, 0}},
       {.kind = Kind::Reduce, .dtype = sum_dtype, .reducer = Reducer::Sum, .args = {0, -1, -1}}}};
  if (sum_dtype != p.dtype)
    total.code.push_back({.kind = Kind::Apply, .dtype = p.dtype, .op = Op::Cast, .args = {1, -1, -1}});
  total.stores.push_back({static_cast<int>(total.code.size()) - 1, {result.buffer, 1, result.layout.offset}});
  recipe.workspace_bytes =
      round_up(parts * count * static_cast<int64_t>(size_of(sum_dtype)), kBufferAlignment);
  recipe.launches.push_back(fused_launch(total, recipe.workspace_bytes));
  return recipe;
}

/// The outputs that a block of the thin kernel makes at once, and the inputs that they read.
struct Tile {
  int64_t height, width, staged_height, staged_width, count;
};

/// Of the tiles that have a pixel for each thread at most, the one that takes the least time.
Tile choose_tile(const Axis& y, const Axis& x) {
  const auto staged = [](const Axis& axis, int64_t outputs) {
    return (outputs - 1) * axis.stride + (axis.taps - 1) * axis.kernel_dilation + 1;
  };
  const auto cost = [&](const Tile& tile) {
    const auto pixels = static_cast<double>(tile.staged_height) * static_cast<double>(tile.staged_width);
    return static_cast<double>(tile.count) *
           (kThreads + pixels / static_cast<double>(2 * y.stride * x.stride));
  };
  Tile best{};
  for (int64_t most = 1; most <= std::min<int64_t>(x.outputs, kThreads); ++most) {
    const int64_t across = ceil_div(x.outputs, most), width = ceil_div(x.outputs, across);
    const int64_t down = ceil_div(y.outputs, kThreads / width), height = ceil_div(y.outputs, down);
    const Tile tile{height, width, staged(y, height), staged(x, width), down * across};
    if (most == 1 || cost(tile) <= cost(best)) best = tile;
  }
  return best;
}

}  // namespace

std::optional<Recipe> thin_convolution(const ConvolutionProblem& p, const Tensor& result,
                                       const Target& target) {
  // Two blocks share a multiprocessor of sm_80. The size is in the source, so it is rounded.
  constexpr int64_t kMostSharedBytes = 80 << 10, kSharedUnit = 16 << 10;
  constexpr int64_t kChunk = 8, kPairsPerStep = 8, kWarps = kThreads / 32;
  // With more channels or groups, the library's kernels are the faster. A warp has registers for so many
  // cells.
  constexpr int64_t kMostChannels = 16, kMostCells = 5;
  const auto& [z, y, x] = p.axes;
  const int64_t pairs = ceil_div(p.in_channels, 2), steps = ceil_div(y.taps * x.taps * pairs, kPairsPerStep);
  const int64_t cells = ceil_div(2 * steps, kWarps);
  if (!is_half(p.dtype) || p.groups > 1 || p.in_channels > kMostChannels ||
      (p.out_channels | p.output.offset) % kChunk != 0 || z.inputs * z.taps * z.outputs != 1 ||
      z.padding != 0 || y.input_dilation * x.input_dilation != 1 || (p.makes_weight && cells > kMostCells))
    return std::nullopt;

  const Tile tile = choose_tile(y, x);
  if (std::max(tile.staged_height, tile.staged_width) > kMostSharedBytes) return std::nullopt;
  // An odd number of chunks puts neighbouring pixels in different banks.
  const bool in_chunks = (p.in_channels | p.input.offset) % kChunk == 0;
  const int64_t pixel_words = in_chunks ? (p.in_channels / kChunk | 1) * kChunk / 2 : pairs;
  const int64_t columns = p.out_channels > 32 ? 64 : 32, panels = ceil_div(p.out_channels, columns);
  const int64_t stage_words = round_up(tile.staged_height * tile.staged_width * pixel_words, 4);
  const int64_t other_words =
      p.makes_weight ? kThreads * ((columns + kChunk) / 2 + 1) : steps * kPairsPerStep * (columns + 1);
  const int64_t shared_bytes = round_up(4 * (stage_words + other_words), kSharedUnit);
  if (shared_bytes > kMostSharedBytes) return std::nullopt;

  const int blocks_at_once = columns == 32 ? 3 : 2;
  const int64_t tiles = p.batch * tile.count;
  const int64_t sharers = std::clamp<int64_t>(blocks_at_once * target.multiprocessors / panels, 1, tiles);
  Fields fields = describe(p);
  fields.index("tiles", tiles);
  fields.index("sharers", sharers);
  fields.divisor("panels", panels);
  fields.divisor("tiles_across", ceil_div(x.outputs, tile.width));
  fields.divisor("tiles_down", ceil_div(y.outputs, tile.height));
  fields.index("tile_height", tile.height);
  fields.divisor("tile_width", tile.width);
  fields.index("staged_height", tile.staged_height);
  fields.divisor("staged_width", tile.staged_width);
  fields.index("stage_words", stage_words);
  fields.index("steps", steps);
  if (p.makes_weight) add_sums(fields, p, result);
  const std::string stage =
      fmt::format("thin::Stage<Kernel, {}, {}, {}>", p.in_channels, pixel_words, in_chunks);
  const std::string call = p.makes_weight
                               ? fmt::format("thin::make_weight<{}, {}, {}>", stage, columns, cells)
                               : fmt::format("thin::make_output<{}, {}>", stage, columns);
  return with_total(
      finish("convolution_thin", std::move(fields), p, call, sharers * panels, blocks_at_once, shared_bytes),
      p, result, sharers);
}

Recipe general_convolution(const ConvolutionProblem& p, const Tensor& result, const Target& target) {
  constexpr int64_t kSide = 64, kShortestPart = 512;
  const int64_t pixels = p.batch * p.product_of(&Axis::outputs),
                terms = p.product_of(&Axis::taps) * p.in_channels;
  const int64_t rows = p.makes_weight ? terms : pixels, depth = p.makes_weight ? pixels : terms;
  const int64_t tiles = p.groups * ceil_div(rows, kSide) * ceil_div(p.out_channels, kSide);
  // A weight has few tiles, so blocks take parts of their sums.
  const int64_t parts =
      p.makes_weight ? std::min(ceil_div(4 * target.multiprocessors, tiles), ceil_div(depth, kShortestPart))
                     : 1;

  Fields fields = describe(p);
  fields.index("rows", rows);
  fields.index("depth", depth);
  fields.index("part_depth", ceil_div(depth, parts));
  fields.divisor("column_tiles", ceil_div(p.out_channels, kSide));
  fields.divisor("row_tiles", ceil_div(rows, kSide));
  if (p.makes_weight) add_sums(fields, p, result);
  const std::string call = fmt::format("general::convolve<{}>", p.makes_weight);
  return with_total(finish("convolution_general", std::move(fields), p, call, tiles * parts, 0), p, result,
                    parts);
}

}  // namespace wootz::cuda
