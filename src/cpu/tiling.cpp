#include "cpu/tiling.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "core/util.h"
#include "cpu/pages.h"
#include "kernel/instructions.h"

namespace wootz::cpu {
namespace {

// Tiles that are staged, or swept several times, should stay in L1.
constexpr int64_t kStagedElements = 4096;
// Other tiles are only as large as it takes to hide the cost of starting one.
constexpr int64_t kDirectElements = 16384;
// A row with several passes is swept in pieces of this length, each of which is summed in float32.
constexpr int64_t kLongestWholeRow = 32768;
// What is kept of a longer one comes from L3, which pays only for values that take this much work.
constexpr int64_t kLongestKeptRow = 1 << 18, kCostlyWork = 8;
// A transposed tile reads runs of this many elements.
constexpr int64_t kTransposedRun = 256;
// Unaligned rows can bypass the cache only in runs so long that their tile is in L2.
constexpr int64_t kUnalignedRun = 1024;
// Starting a smaller tile takes longer than running it.
constexpr int64_t kSmallTile = 512;
// A float32 lane adds up about this many values before they go to a double.
constexpr int64_t kLongestRun = 128;
// Each split leaves a total for every row, which must be little beside what it read.
constexpr int64_t kShortestSplit = 4 * kLongestRun;
// The cost, in additions of 32 bits, of a task that is worth handing to another thread.
constexpr int64_t kTaskWork = 1 << 18;
// Splitting rows stops when there are this many units, enough for any machine.
constexpr int64_t kEnoughUnits = 256;

/// Calls `visit` with the strides of each load and store.
template <class Visit>
void each_access(const FusedKernel& kernel, Visit visit) {
  for (const Instruction& each : kernel.code) {
    if (each.access.strides >= 0) visit(kernel.strides_of(each.access));
  }
  for (const Store& store : kernel.stores) visit(kernel.strides_of(store.access));
}

/// The outer axis along which some access that is scattered along the row is adjacent. Else the
/// last, unless that makes small tiles.
size_t row_axis_of_map(const FusedKernel& kernel, int64_t per_lane) {
  size_t chosen = kernel.outer_rank - 1;
  // Along another axis each line has cache lines of its own, and this many cost more than starting a tile.
  constexpr int64_t kFewLines = 32;
  const int64_t enough =
      std::min(ceil_div(per_lane * kSmallTile, element_count(kernel.inner_shape())), kFewLines);
  for (size_t axis = chosen; axis-- > 0 && kernel.shape[chosen] < enough;)
    chosen = kernel.shape[axis] > kernel.shape[chosen] ? axis : chosen;
  each_access(kernel, [&](const Strides& strides) {
    const auto* adjacent = std::find(strides.begin(), strides.begin() + kernel.outer_rank, 1);
    if (std::abs(strides.back()) > 1 && adjacent != strides.begin() + kernel.outer_rank)
      chosen = adjacent - strides.begin();
  });
  return chosen;
}

/// The outer axis along which the main load's rows are nearest each other, unless it is too short.
size_t row_axis_of_reduction(const FusedKernel& kernel, int64_t width) {
  const Instruction* load = kernel.main_load();
  const auto rank = [&](size_t axis) {
    const int64_t stride = load != nullptr ? std::abs(kernel.strides_of(load->access)[axis]) : 0;
    const bool too_short = kernel.shape[axis] < width / 8 && kernel.shape.back() < width;
    return std::tuple(too_short, stride == 0, stride);
  };
  size_t best = kernel.outer_rank - 1;
  for (size_t axis = best; axis-- > 0;) best = rank(axis) < rank(best) ? axis : best;
  return best;
}

/// Whether a reduction's elements are adjacent from row to row, or nearly, and not along a row.
bool sums_columns(const FusedKernel& kernel) {
  // As far apart as a stage takes several with one load.
  constexpr int64_t kClose = 4;
  const Instruction* load = kernel.main_load();
  if (load == nullptr) return false;
  const int64_t across = std::abs(kernel.strides_of(load->access)[kernel.outer_rank - 1]);
  const int64_t along = kernel.strides_of(load->access).back();
  return across == 1 ? along != 1 : across > 1 && across <= kClose && std::abs(along) > kClose;
}

/// Whether a counter would outgrow L1 in a larger tile. One that is the same in every line has just one.
bool stages_counter(const FusedKernel& kernel, size_t line_axis, size_t lane_axis) {
  return std::ranges::any_of(kernel.code, [&](const Instruction& each) {
    if (each.kind != Instruction::Kind::Index) return false;
    const Strides& strides = kernel.strides_of(each.access);
    return strides[lane_axis] != 0 && (strides[line_axis] != 0 || kernel.shape[lane_axis] > kStagedElements);
  });
}

/// Whether a map's last two axes are so short that they should make one row. Apart, each would touch a
/// piece of every cache line, or of every page.
bool has_row_of_two_axes(const FusedKernel& kernel) {
  // Each part is staged by a call of its own, which can turn only what fits in a vector.
  constexpr int64_t kMostParts = 16, kLargestTurned = 16;
  const size_t rank = kernel.shape.size();
  if (rank < 3 || kernel.shape[rank - 2] > kMostParts) return false;
  const int64_t length = kernel.shape[rank - 2] * kernel.shape.back();
  bool turned = false;
  each_access(kernel, [&](const Strides& strides) { turned = turned || std::abs(strides.back()) > 1; });
  return length <= (turned ? kLargestTurned : kSmallTile / 2);
}

/// A tile has only the last of a row's axes. If that is very short, the nearest longer one takes its
/// place, unless the reduction reports positions.
void lengthen_tiles(FusedKernel& kernel) {
  constexpr int64_t kShort = 8;
  size_t axis = kernel.shape.size() - 1;
  while (axis > kernel.outer_rank && kernel.shape[axis] < kShort) --axis;
  if (kernel.shape[axis] >= kShort && !finds_positions(kernel))
    kernel.move_axis(axis, kernel.shape.size() - 1);
}

bool streams_unaligned_rows(const FusedKernel& kernel) {
  return std::ranges::any_of(kernel.stores, [&](const Store& store) {
    const Strides& strides = kernel.strides_of(store.access);
    const auto item = static_cast<int64_t>(size_of(kernel.code[store.value].dtype));
    return is_streamed(kernel, store) && strides.back() == 1 &&
           strides[kernel.outer_rank - 1] * item % kCacheLine != 0;
  });
}

/// Whether a reduction's rows lie end to end in all that it reads, or are all the same.
bool can_pack(const FusedKernel& kernel) {
  const auto fits = [&](const Instruction& each) {
    if (each.kind == Instruction::Kind::Reduce) return !finds_position(each.reducer);
    if (each.access.strides < 0) return true;
    const Strides& strides = kernel.strides_of(each.access);
    const int64_t next_row = strides[kernel.outer_rank - 1];
    return next_row == 0 || (next_row == kernel.shape.back() && strides.back() == 1);
  };
  return kernel.shape.size() == kernel.outer_rank + 1 && std::ranges::all_of(kernel.code, fits);
}

int64_t work_per_element(const FusedKernel& kernel) {
  // A load or a store costs about as much as this many additions.
  constexpr int64_t kMoveWork = 2;
  int64_t work = kMoveWork * static_cast<int64_t>(kernel.stores.size());
  for (const Instruction& each : kernel.code) {
    work += each.kind == Instruction::Kind::Apply    ? info(each.op).cost
            : each.kind == Instruction::Kind::Scalar ? 0
                                                     : kMoveWork;
  }
  return work;
}

int64_t work_before_last_pass(const FusedKernel& kernel) {
  const std::vector<int64_t> work = work_of_passes(kernel);
  return std::reduce(work.begin(), work.end() - 1);
}

}  // namespace

std::vector<int64_t> work_of_passes(const FusedKernel& kernel) {
  std::vector<int64_t> totals;
  for (const std::vector<bool>& made : Passes(kernel).work(kernel, true)) {
    int64_t& total = totals.emplace_back();
    for (size_t i = 0; i < made.size(); ++i)
      total += made[i] && kernel.code[i].kind == Instruction::Kind::Apply ? info(kernel.code[i].op).cost : 0;
  }
  return totals;
}

Tiling choose_tiling(FusedKernel& kernel, bool one_pass, const MachineSetup& setup) {
  // Sizes are for lanes of 32 bits or more, each of which does the work of four of a byte.
  const int64_t per_lane = setup.lanes == Lanes::Bytes ? 4 : 1;
  const int64_t width = setup.width() / per_lane;
  const bool map = kernel.is_map();
  if (kernel.shape.empty()) kernel.insert_axis(0);
  Tiling tiling{};
  if (map && has_row_of_two_axes(kernel)) tiling.parts = kernel.shape[kernel.shape.size() - 2];
  if (map) kernel.outer_rank = kernel.shape.size() - (tiling.parts > 1 ? 2 : 1);
  if (kernel.outer_rank == 0) kernel.insert_axis(kernel.outer_rank++);
  const size_t row_axis = kernel.outer_rank - 1;
  kernel.move_axis(map ? row_axis_of_map(kernel, per_lane) : row_axis_of_reduction(kernel, width), row_axis);
  const bool columns = sums_columns(kernel);
  if (!map && columns) lengthen_tiles(kernel);
  const int64_t rows = kernel.shape[row_axis];
  const int64_t length = kernel.shape.back();

  tiling.packed = map ? tiling.parts > 1 || (rows > 1 && length < 2 * width && length % width != 0)
                      : one_pass && length < width && rows > length && can_pack(kernel);
  tiling.across =
      !map && !tiling.packed && ((length < width * 3 / 4 && rows > length) || (columns && rows >= width / 2));
  if (!map && columns && rows < width * 3 / 4 && length >= rows && !finds_positions(kernel))
    tiling.across = tiling.packed = true;
  const size_t lane_axis = tiling.across ? row_axis : kernel.shape.size() - 1;
  const size_t line_axis = tiling.across ? kernel.shape.size() - 1 : row_axis;
  bool staged = false;
  bool transposed = false;
  each_access(kernel, [&](const Strides& strides) {
    const bool scattered = strides[lane_axis] != 0 && strides[lane_axis] != 1;
    staged = staged || scattered;
    transposed = transposed || (scattered && strides[line_axis] == 1);
  });
  staged = staged || stages_counter(kernel, line_axis, lane_axis);

  const int64_t task_elements = ceil_div(kTaskWork * static_cast<int64_t>(Lanes::Narrow),
                                         work_per_element(kernel) * static_cast<int64_t>(setup.lanes));
  // A transposed tile is in L1 twice: as it came, and turned.
  const auto rounds_that_fit = [&](int64_t others) {
    return std::max(kStagedElements / 2 / others / width, int64_t{1}) * width;
  };
  if (tiling.across && tiling.packed) {
    tiling.rows = rows;
    tiling.length = std::min(length, kStagedElements / rows);
  } else if (tiling.across && columns && staged && !transposed && one_pass) {
    // The hardware's prefetcher needs long lines, so a stage can hold only a few.
    tiling.length = std::min(length, kLongestRun / 4);
    tiling.rows = std::min(rows, kStagedElements / 4);
  } else if (tiling.across) {
    tiling.length = std::min(length, one_pass ? kLongestRun : 2 * kLongestRun);
    tiling.rows = std::min(rows, staged || !one_pass ? rounds_that_fit(tiling.length) : kStagedElements);
    // Columns that are too short to split can still give two threads half each.
    if (tiling.rows == rows && rows >= 4 * setup.width() && length < 2 * kShortestSplit &&
        rows * length >= 2 * task_elements)
      tiling.rows = round_up(rows / 2, setup.width());
  } else if (tiling.packed) {
    tiling.length = length;
    tiling.rows = std::min(
        rows, std::max(per_lane * kStagedElements / 2 / (tiling.parts * length) / 16, int64_t{2}) * 16);
  } else if (transposed && one_pass) {
    const bool long_runs = map && streams_unaligned_rows(kernel);
    tiling.rows = std::min(rows, long_runs ? kTransposedRun / 2 : kTransposedRun);
    tiling.length = std::min(length, long_runs ? kUnalignedRun : rounds_that_fit(tiling.rows));
  } else {
    const int64_t elements = per_lane * (one_pass && !staged ? kDirectElements : kStagedElements);
    tiling.length =
        std::min(length, one_pass ? std::min(elements, kLongestRun * setup.width()) : kLongestWholeRow);
    tiling.rows = std::clamp(elements / tiling.length, int64_t{1}, rows);
  }

  const int64_t row_length = element_count(kernel.inner_shape()) / tiling.parts;
  tiling.chunks = row_length / length * ceil_div(length, tiling.length);
  tiling.keeps = tiling.chunks == 1 || (!one_pass && work_before_last_pass(kernel) >= kCostlyWork &&
                                        !tiling.across && tiling.rows == 1 && row_length <= kLongestKeptRow);
  if (tiling.across && tiling.packed) tiling.keeps = false;
  tiling.row_tiles = element_count(kernel.outer_shape()) / rows * ceil_div(rows, tiling.rows);
  const int64_t tiles_per_task = ceil_div(task_elements, tiling.rows * tiling.parts * tiling.length);
  if (map) {
    tiling.splits = tiling.chunks;
  } else if (one_pass) {
    const int64_t fewest_chunks = std::max(tiles_per_task, ceil_div(kShortestSplit, tiling.length));
    tiling.splits =
        std::clamp(tiling.chunks / fewest_chunks, int64_t{1}, ceil_div(kEnoughUnits, tiling.row_tiles));
  }
  // Long tasks give the prefetchers long runs.
  tiling.units_per_task = std::max(ceil_div(tiles_per_task, ceil_div(tiling.chunks, tiling.splits)),
                                   tiling.row_tiles * tiling.splits / kEnoughUnits);
  return tiling;
}

bool has_byte_tiling(FusedKernel kernel) {
  const Tiling tiling = choose_tiling(kernel, true, MachineSetup(kernel).along_rows(kernel));
  return !tiling.packed && !(tiling.across && finds_positions(kernel));
}

}  // namespace wootz::cpu
