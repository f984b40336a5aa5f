// Instantiates our product kernels for a problem.

#include <algorithm>
#include <numeric>

#include "core/dtype.h"
#include "core/util.h"
#include "cuda/gemm/problem.h"
#include "cuda/launches.h"
#include "cuda/tensor_map.h"

namespace wootz::cuda {
namespace {

using Side = Problem::Side;

Launch finished(Writer out, std::string_view header, std::string_view name, const std::string& call,
                int64_t blocks, int threads, Demands demands = {.blocks_at_once = 1}) {
  out.line("__forceinline__ void run() const {{ {}(*this); }}", call);
  return make_launch(name, header, std::move(out.fields), out.text, blocks, threads, demands);
}

bool is_scaled(const Problem& problem) {
  return (problem.p.mask && problem.p.mask->dtype != bool_) ||
         (problem.q.mask && problem.q.mask->dtype != bool_);
}

/// Adds the fields by which a block finds its tile, and returns how many tiles there may be.
int64_t add_tiles(Writer& out, const Problem& problem, int64_t tile_rows, int64_t tile_columns) {
  // A band of q this large stays in L2 while all the rows of p go by.
  constexpr int64_t kBandBytes = int64_t{8} << 20;
  const int64_t across = ceil_div(problem.q.rows, tile_columns);
  const int64_t down = ceil_div(problem.p.rows, tile_rows);
  const int64_t column_bytes = problem.kernel.k * static_cast<int64_t>(size_of(problem.kernel.a.dtype));
  const int64_t band = std::min(std::max<int64_t>(kBandBytes / (tile_columns * column_bytes), 1), across);
  const int64_t count =
      down * (problem.grouping ? across + problem.p.index->axis_size : across * problem.kernel.batch_count());
  out.fields.divisor("row_tiles", down);
  out.index("column_tiles", across);
  out.fields.divisor("tiles_per_batch", down * across);
  out.fields.divisor("tiles_per_band", down * band);
  out.index("band", band);
  out.index("tile_count", count);
  return count;
}

/// Declares a tensor map over a side's matrices, which loads `count` boxes of `unit` rows by `depth` of k.
/// With `quantized`, it loads their codes as they lie, 16 bytes at least.
void add_map(Writer& out, const std::string& name, const Side& side, const Problem& problem, int unit,
             int depth, int count = 1, const QuantizedOperand* quantized = nullptr) {
  // The map counts in units of 16 bits.
  const auto units = [&](int64_t values) {
    return quantized != nullptr ? quantized->format.bytes_of(values) / 2 : values;
  };
  const Operand& stored = quantized != nullptr ? quantized->codes : side.matrix;
  const MatmulKernel& kernel = problem.kernel;
  const int64_t step = side.matrix_step(problem.rank());
  const int64_t last = reach_of(kernel.batch, {side.matrix.layout.strides}).highest +
                       (side.index ? (side.index->axis_size - 1) * side.index->axis_stride : 0);
  const bool along_k = side.along_k();
  const int64_t boxes = along_k ? 1 : count;
  const std::array<cuuint64_t, 4> lengths{cuuint64_t(along_k     ? units(kernel.k)
                                                     : boxes > 1 ? unit
                                                                 : side.rows),
                                          cuuint64_t(along_k ? side.rows : kernel.k),
                                          cuuint64_t(boxes > 1 ? side.rows / unit : 1),
                                          cuuint64_t(step > 0 ? last / step + 1 : 1)};
  const std::array<cuuint64_t, 3> strides{cuuint64_t(2 * units(side.pitch())), cuuint64_t(2 * unit),
                                          cuuint64_t(2 * units(step > 0 ? step : side.pitch()))};
  const std::array<cuuint32_t, 4> box{cuuint32_t(along_k ? round_up(units(depth), 8) : unit),
                                      cuuint32_t(along_k ? unit * count : depth), cuuint32_t(boxes), 1};
  out.fields.divisor(name + "_matrix", std::max<int64_t>(step, 1));
  // Without a mask the next box is wanted too, and memory is faster in longer runs.
  const CUtensorMapL2promotion promotion =
      side.mask || kernel.mask_out ? CU_TENSOR_MAP_L2_PROMOTION_NONE : CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
  const CUtensorMapSwizzle swizzle = quantized != nullptr ? CU_TENSOR_MAP_SWIZZLE_NONE
                                     : box[0] == 64       ? CU_TENSOR_MAP_SWIZZLE_128B
                                                          : CU_TENSOR_MAP_SWIZZLE_64B;
  add_tensor_map(out.fields, name + "_map",
                 {stored.buffer, stored.layout.offset * static_cast<int64_t>(size_of(stored.dtype)), lengths,
                  strides, box, swizzle, promotion});
}

/// The sorted rows of a grouped product, as one matrix: in the copy, or where they were.
Side sorted_rows(const Problem& problem, bool in_place) {
  Side side = problem.q;
  side.index.reset();
  side.row_stride = problem.grouping->pitch;
  side.matrix.layout.strides = Strides(problem.rank() + 2, 0);
  if (!in_place) {
    side.matrix.buffer = kWorkspaceBuffer;
    side.matrix.layout.offset = problem.grouping->sorted / static_cast<int64_t>(size_of(side.matrix.dtype));
  }
  return side;
}

}  // namespace

bool suits_hopper(const Problem& problem) {
  const MatmulKernel& kernel = problem.kernel;
  // TMA's coordinates have 32 bits.
  const bool small = std::max({problem.p.rows, problem.q.rows, kernel.k, kernel.batch_count()}) < int64_t{1}
                                                                                                      << 30;
  // Codes are decoded 32 at a time.
  if (kernel.quantized && problem.p.pitch() % 32 != 0) return false;
  return is_half(kernel.a.dtype) && small && !is_scaled(problem) && !kernel.segments &&
         problem.p.aligned(problem.rank()) && (problem.grouping || problem.q.aligned(problem.rank()));
}

bool decodes_in_registers(const Problem& problem) {
  const auto& parts = problem.kernel.quantized;
  return parts && problem.p.along_k() && parts->format.bytes_of(problem.kernel.k) % kBufferAlignment == 0 &&
         parts->codes.layout.offset * static_cast<int64_t>(size_of(parts->codes.dtype)) % kBufferAlignment ==
             0;
}

Launch hopper_launch(const Problem& problem, int64_t tile_columns, const Target& target) {
  // Three warpgroups; the ring, two squares of sums and the stages' messages.
  constexpr int kThreads = 384, kSharedBytes = (192 + 32 + 2) << 10;
  const auto unit_under = [&](bool masked) { return masked ? std::min(problem.kernel.block_size, 64) : 64; };
  const int p_unit = unit_under(problem.p.mask || problem.kernel.mask_out);
  // Each block of a cluster loads half of a tile's boxes of q.
  const int q_unit = std::gcd(unit_under(problem.q.mask || problem.kernel.mask_out),
                              std::max(static_cast<int>(tile_columns) / 2, 64));
  const int depth = unit_under(problem.p.mask || problem.q.mask);
  // The blocks of a cluster must take the same steps, and should all have work.
  const bool same_steps = !problem.q.mask && !problem.kernel.mask_out && !problem.grouping;
  const bool whole_q = problem.q.rows >= tile_columns && !problem.grouping && !problem.q.mask &&
                       !problem.kernel.mask_out && (problem.q.along_k() || problem.q.rows % q_unit == 0);
  const bool stacked = problem.kernel.quantized.has_value();
  const int64_t in_line =
      stacked ? ceil_div(problem.p.rows, kTileRows) : ceil_div(problem.q.rows, tile_columns);
  const int cluster =
      (stacked ? whole_q && tile_columns > q_unit : same_steps) && (in_line % 2 == 0 || in_line > 8) ? 2 : 1;
  const int down = stacked ? cluster : 1;
  Writer out = problem.start(4);
  const int64_t items = add_tiles(out, problem, kTileRows * down, tile_columns * cluster / down);
  out.fields.pointer("claims", "u32", Fields::Late::Counters);
  if (!stacked) add_map(out, "p", problem.p, problem, p_unit, depth);
  if (decodes_in_registers(problem))
    add_map(out, "p", problem.p, problem, kTileRows, depth, 1, &*problem.kernel.quantized);
  add_map(out, "q", problem.grouping ? sorted_rows(problem, problem.grouping->usable) : problem.q, problem,
          q_unit, depth, whole_q ? static_cast<int>(tile_columns) / q_unit / down : 1);
  if (problem.grouping) add_map(out, "sorted", sorted_rows(problem, false), problem, q_unit, depth);
  return finished(std::move(out), "gemm_hopper.cuh", "gemm_hopper",
                  fmt::format("hopper::Gemm<Kernel, {}, {}, {}, {}, {}, {}, hopper::{}>::run", p_unit, q_unit,
                              depth, cluster, whole_q, tile_columns,
                              !stacked                        ? "Values"
                              : decodes_in_registers(problem) ? "Codes"
                                                              : "DecodedValues"),
                  std::min(items, target.multiprocessors / cluster) * cluster, kThreads,
                  {kSharedBytes, 1, cluster});
}

Launch portable_launch(const Problem& problem) {
  // Three stages take 60 KiB, and the warps' squares of float64 sums 64.
  constexpr int kThreads = 256, kSharedBytes = 64 << 10;
  const Dtype dtype = problem.kernel.a.dtype;
  Writer out = problem.start(4);
  const int64_t tiles = add_tiles(out, problem, kTileRows, kPortableColumns);
  const std::string call = fmt::format(
      "portable::gemm<Kernel, portable::{}, {}, {}, {}, {}>", is_half(dtype) ? "TensorCell" : "ScalarCell",
      problem.p.aligned(problem.rank()), problem.grouping || problem.q.aligned(problem.rank()),
      is_scaled(problem), problem.kernel.block_size == 32 || is_scaled(problem) ? 1 : 2);
  return finished(std::move(out), "gemm_portable.cuh", "gemm", call, tiles, kThreads,
                  {kSharedBytes, dtype == float64 || is_scaled(problem) ? 1 : 2});
}

int gemv_rows(const Problem& problem) {
  // Fewer rows to a block make more blocks; more rows share the loads of the vectors.
  constexpr int64_t kManyRows = 8192;
  const bool many = problem.p.rows * problem.kernel.batch_count() >= kManyRows;
  if (problem.p.along_k()) return many ? 32 : 8;
  return std::min(many ? 128 : 64, problem.kernel.masked() ? problem.kernel.block_size : 128);
}

int gemv_width(const Problem& problem) {
  const Side& p = problem.p;
  return static_cast<int>(std::gcd(p.width(problem.rank()), p.along_k() ? problem.kernel.k : p.rows));
}

Launch gemv_launch(const Problem& problem) {
  constexpr int kThreads = 256, kWarps = 8;
  const Side& p = problem.p;
  const int rows = gemv_rows(problem);
  const int width = gemv_width(problem);
  const int block = problem.kernel.masked() ? problem.kernel.block_size : 0;
  Side vectors = problem.q;
  if (vectors.rows == 1) vectors.row_stride = 0;
  const bool packed = vectors.along_k() && vectors.width(problem.rank()) >= width;
  Writer out = problem.start(1);
  const int64_t tiles = ceil_div(p.rows, rows);
  out.fields.divisor("row_tiles", tiles);
  const std::string call = p.along_k() ? fmt::format("gemv::by_dots<Kernel, {}, {}, {}, {}, {}>",
                                                     problem.q.rows, block, width, packed, rows / kWarps)
                                       : fmt::format("gemv::by_combining<Kernel, {}, {}, {}, {}>",
                                                     problem.q.rows, block, width, rows);
  // Narrow loads need more warps to keep as many bytes in flight.
  const bool narrow = is_half(problem.kernel.a.dtype) && width <= 2;
  const int blocks_at_once = problem.q.rows > 1 ? 2 : p.along_k() ? (narrow ? 6 : 2) : (block > 0 ? 2 : 4);
  return finished(std::move(out), "gemv.cuh", "gemv", call, tiles * problem.kernel.batch_count(), kThreads,
                  {.blocks_at_once = blocks_at_once});
}

std::vector<Launch> grouping_launches(const Problem& problem, int64_t tile_columns) {
  constexpr int kCopyThreads = 256, kRowsPerBlock = 8, kMostBlocks = 1024;
  Writer sort = problem.start(0);
  sort.index("members", problem.kernel.batch_count());
  Writer copy = problem.start(0);
  copy.index("a_row", problem.q.row_stride);
  const int64_t width = std::gcd(problem.q.width(problem.rank()), problem.kernel.k);
  return {finished(std::move(sort), "grouping.cuh", "group",
                   fmt::format("grouping::sort<Kernel, {}, {}>", problem.grouping->usable, tile_columns), 1,
                   kMaxGroups),
          finished(std::move(copy), "grouping.cuh", "group_rows",
                   fmt::format("grouping::copy_rows<Kernel, {}>", width),
                   std::min<int64_t>(ceil_div(problem.q.rows, kRowsPerBlock), kMostBlocks), kCopyThreads)};
}

}  // namespace wootz::cuda
