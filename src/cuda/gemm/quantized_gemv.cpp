#include "cuda/gemm/quantized_gemv.h"

#include "cuda/geometry.h"
#include "cuda/launches.h"

namespace wootz::cuda {
namespace {

using Form = QuantizedTiling::Form;

constexpr int kMostWarps = 8, kMostThreads = 32 * kMostWarps;
constexpr int kTileHeight = 16, kStepDepth = 128;

int power_of_two_from(int64_t count, int least, int most) {
  return power_of_two(std::max<int64_t>(count, least), most);
}

/// The values that a thread of the float32 kernels decodes at once: at most 16 bytes where it can.
int run_length(const Problem& problem) {
  const int64_t line = problem.p.along_k() ? problem.kernel.k : problem.p.rows;
  return problem.kernel.quantized->format.bits == 8 || line % 32 != 0 ? 16 : 32;
}

/// So many that every thread takes the same number of runs, or one fewer.
int warps_for_dots(const Problem& problem) {
  const int64_t runs =
      (problem.split_depth > 0 ? problem.split_depth : problem.kernel.k) / run_length(problem);
  return static_cast<int>(ceil_div(runs, 32 * ceil_div(runs, kMostThreads)));
}

QuantizedTiling on_tensor_cores(int64_t all_rows, int64_t vectors, int64_t k, int bits) {
  // A stage of the vectors, of which a block has two, is at most 32 KiB.
  constexpr int kMostVectors = 64, kMostStageElements = 16 << 10;
  QuantizedTiling tiling{Form::TensorCores, power_of_two_from(vectors, 8, kMostVectors)};
  // More rows to a block share the vectors' traffic, and fewer make more blocks.
  const int64_t fitting = all_rows * ceil_div(vectors, tiling.vectors) / kProcessors;
  tiling.rows = power_of_two_from(fitting / 2, 2 * tiling.vectors, vectors > 8 ? 128 : 32);
  tiling.tiles = tiling.rows > 2 * kTileHeight ? 2 : 1;
  tiling.steps = bits == 8 && tiling.tiles == 2 ? 1 : 2;
  const int most_along = std::min(kMostWarps * kTileHeight * tiling.tiles / tiling.rows,
                                  kMostStageElements / (tiling.steps * kStepDepth * tiling.vectors));
  tiling.along = power_of_two_from(ceil_div(k, int64_t{tiling.steps} * kStepDepth), 1, most_along);
  return tiling;
}

}  // namespace

std::optional<QuantizedTiling> choose_quantized_tiling(const Problem& problem, int64_t vectors, int64_t count,
                                                       bool takes_codes) {
  // Beyond these, the GEMM's tiles waste less than decoding again for more vectors does.
  constexpr int64_t kMostOnTensorCores = 128, kMostBesideCodes = 32, kMostInDots = 16,
                    kMostInCombinations = 4;
  const MatmulKernel& kernel = problem.kernel;
  const Quantization& format = kernel.quantized->format;
  const int64_t all_rows = problem.p.rows * count;
  QuantizedTiling tiling{};
  if (!problem.p.along_k()) {
    if (vectors > kMostInCombinations) return std::nullopt;
    tiling = {Form::Combining, vectors > 1 ? 2 : 1, 16 * run_length(problem)};
  } else if (is_half(kernel.a.dtype) && kernel.k % 32 == 0 && problem.q.aligned(problem.rank()) &&
             vectors > 1) {
    if (vectors > (takes_codes ? kMostBesideCodes : kMostOnTensorCores)) return std::nullopt;
    tiling = on_tensor_cores(all_rows, vectors, kernel.k, format.bits);
  } else {
    if (vectors > kMostInDots) return std::nullopt;
    const int together = power_of_two_from(vectors, 1, kMaxVectors);
    // A block takes its rows in turn, so it has only as many as it must for all blocks to run at once.
    constexpr int64_t kResidentWarps = 24 * kProcessors;
    tiling = {Form::Dots, together,
              power_of_two_from(all_rows * warps_for_dots(problem) / (2 * kResidentWarps) + 1, 2, 32)};
  }
  const int64_t blocks = count * ceil_div(problem.p.rows, tiling.rows) * ceil_div(vectors, tiling.vectors);
  // A block with this much to read is over before a second kernel could add up its parts; or with a quarter
  // of it, if it is slow for having many vectors or lines that lie apart.
  constexpr int64_t kBlockBytes = 64 << 10;
  const bool combining = tiling.form == Form::Combining;
  const int64_t worthwhile =
      format.bytes_of(kernel.k * tiling.rows) * (combining || vectors > 8 ? 4 : 1) / kBlockBytes;
  tiling.splits = std::max<int64_t>(std::min((combining ? 8 : 2) * kProcessors / blocks, worthwhile), 1);
  return tiling;
}

Launch quantized_gemv_launch(const Problem& problem, const QuantizedTiling& tiling) {
  Writer out = problem.start(1);
  const int64_t row_tiles = ceil_div(problem.p.rows, tiling.rows);
  const int64_t vector_tiles = ceil_div(problem.q.rows, tiling.vectors);
  out.fields.divisor("row_tiles", row_tiles);
  out.fields.divisor("vector_tiles", vector_tiles);
  const int run = run_length(problem);
  std::string call = fmt::format("by_combining<Kernel, {}, {}, {}>", tiling.vectors, tiling.rows, run);
  int threads = kMostThreads, shared_bytes = 0, blocks_at_once = 2;
  if (tiling.form == Form::Dots) {
    threads = 32 * warps_for_dots(problem);
    out.index("block_rows", tiling.rows);
    call = fmt::format("by_dots<Kernel, {}, {}, {}, {}>", tiling.vectors, run, std::min(tiling.rows, 4),
                       problem.q.aligned(problem.rank()));
    blocks_at_once = tiling.vectors == 1 ? 3 : tiling.vectors * run > 64 ? 1 : 2;
  } else if (tiling.form == Form::TensorCores) {
    const int down = tiling.rows / kTileHeight / tiling.tiles;
    threads = 32 * down * tiling.along;
    call = fmt::format("by_tensor_cores<Kernel, {}, {}, {}, {}, {}>", tiling.vectors, tiling.tiles, down,
                       tiling.along, tiling.steps);
    // For each vector: two stages of halves, and later its sums.
    shared_bytes = tiling.vectors * 4 * tiling.along * std::max(tiling.steps * kStepDepth, tiling.rows + 4);
    // As many as there are registers for, which more sums and wider codes take.
    const int with_few_sums = problem.kernel.quantized->format.bits > 4 ? 3 : 4;
    blocks_at_once = (tiling.vectors * tiling.tiles > 32 ? 1
                      : tiling.vectors > 8               ? 2
                                                         : with_few_sums) *
                     kMostThreads / threads;
  }
  out.line("__forceinline__ void run() const {{ quantized::{}(*this); }}", call);
  const int64_t blocks = row_tiles * (problem.grouping ? vector_tiles + problem.p.index->axis_size
                                                       : vector_tiles * problem.kernel.batch_count());
  Launch launch =
      make_launch("quantized_gemv", "quantized_gemv.cuh", std::move(out.fields), out.text, blocks,
                  tiling.form == Form::Dots ? kMostThreads : threads, {shared_bytes, blocks_at_once});
  // The source does not depend on the threads that the dots happen to need.
  launch.threads = threads;
  return launch;
}

}  // namespace wootz::cuda
