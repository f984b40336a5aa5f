#include "cuda/geometry.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "core/buffer.h"
#include "core/util.h"
#include "cuda/target.h"
#include "kernel/instructions.h"

namespace wootz::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kBlock = 256;
constexpr int kLargestBlock = 1024;
// Enough blocks to fill the largest GPU several times over, so that the last wave costs little.
constexpr int64_t kEnoughBlocks = 2048;

/// Whether a load is scattered along rows but adjacent across them, on an axis where `other` stays put.
bool is_coalesced_across(const FusedKernel& kernel, const Strides& strides, const Strides& other) {
  const size_t adjacent = std::ranges::find(strides, 1) - strides.begin();
  return adjacent < kernel.outer_rank && std::abs(strides.back()) > 1 && other[adjacent] == 0;
}

/// The load that moves along rows and that threads should follow; null if there is none. It is the one
/// that reads the most, unless following another serves both, as in a product of matrices.
const Strides* main_strides(const FusedKernel& kernel) {
  const Strides* best = nullptr;
  for (const Instruction& each : kernel.code) {
    if (each.kind != Kind::Load || !kernel.varies_in_row(each.access)) continue;
    const Strides& strides = kernel.strides_of(each.access);
    if (best == nullptr || distinct_elements(kernel.shape, strides) > distinct_elements(kernel.shape, *best))
      best = &strides;
  }
  for (const Instruction& each : kernel.code) {
    if (each.kind != Kind::Load || best == nullptr || std::abs(best->back()) != 1) continue;
    const Strides& strides = kernel.strides_of(each.access);
    if (is_coalesced_across(kernel, strides, *best)) best = &strides;
  }
  return best;
}

/// How many elements a thread should have in hand: enough loads in flight to cover the latency of
/// memory, but not so many copies of a long body that it is slow to compile.
int elements_per_thread(const FusedKernel& kernel, int most) {
  constexpr int64_t kMostUnrolledWork = 200, kLoadWork = 4;
  const Passes passes(kernel);
  int64_t work = 1;
  for (size_t i = 0; i < kernel.code.size(); ++i) {
    const Instruction& each = kernel.code[i];
    if (each.kind == Kind::Reduce) work += finds_position(each.reducer) ? 4 * kLoadWork : 1;
    if (!passes.per_row[i]) work += each.kind == Kind::Apply ? info(each.op).cost : kLoadWork;
  }
  return static_cast<int>(
      std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(kMostUnrolledWork / work, 1, most))));
}

RowGeometry for_map(const FusedKernel& kernel, int64_t rows, int64_t length) {
  // A small map is over sooner with an element for each thread, and a long body compiles sooner.
  constexpr int64_t kSmall = 1 << 15;
  constexpr size_t kLongBody = 96;
  RowGeometry geometry{.one_round = true};
  if (rows * length > kSmall && kernel.code.size() <= kLongBody) {
    geometry.vector = vector_width(kernel, std::max(elements_per_thread(kernel, 16), 2));
    geometry.packs = geometry.vector == 1 ? std::max(elements_per_thread(kernel, 8), 4) : 1;
    geometry.packs = power_of_two(ceil_div(length, geometry.vector), geometry.packs);
  }
  // Rows that are neighbours share a block, and so a stencil's loads share its cache.
  geometry.lanes = rows == 1
                       ? kBlock
                       : power_of_two(ceil_div(length, geometry.round()), geometry.vector == 1 ? 64 : kBlock);
  geometry.rows = kBlock / geometry.lanes;
  return geometry;
}

/// How many neighbouring rows a thread can load and store at once.
int rows_abreast(FusedKernel kernel) {
  if ((*main_strides(kernel))[kernel.outer_rank - 1] != 1 || finds_positions(kernel)) return 1;
  for (size_t i = 0; i < kernel.strides.size(); ++i) {
    // What belongs to a whole row is moved one element at a time.
    if (!kernel.varies_in_row({.strides = static_cast<int>(i)})) std::ranges::fill(kernel.strides[i], 0);
  }
  kernel.move_axis(--kernel.outer_rank, kernel.shape.size() - 1);
  return vector_width(kernel, 8);
}

RowGeometry across_rows(const FusedKernel& kernel, int64_t rows, int64_t length, bool one_pass) {
  constexpr int64_t kShortRow = 16, kManyRows = 1 << 16, kLongRow = 1024;
  RowGeometry geometry{.packs = power_of_two(length, elements_per_thread(kernel, 16)), .across = true};
  const bool thread_per_row = length <= kShortRow || (rows >= kManyRows && length <= kLongRow);
  geometry.rows = thread_per_row ? kBlock : power_of_two(rows, 64);
  // Rows abreast pay where few lanes would be slow to collect many splits, and where loads of two bytes
  // keep too few in flight. In a small kernel they leave too few threads for what follows the sums.
  constexpr int kMostSlots = 16;
  constexpr int64_t kFewRows = 256, kVeryLongRow = 1 << 14, kLarge = 1 << 24;
  const int width = one_pass && !thread_per_row && kernel.outer_rank > 0 ? rows_abreast(kernel) : 1;
  if ((width >= 4 && rows <= kFewRows && length >= kVeryLongRow) ||
      (width == 8 && length >= kLongRow && rows * length >= kLarge)) {
    geometry.abreast = true;
    geometry.vector = width;
    geometry.packs = std::max(geometry.packs / 4, 1);
    geometry.rows = power_of_two(rows / width, kMostSlots);
  }
  geometry.lanes = kBlock / geometry.rows;
  return geometry;
}

RowGeometry along_rows(const FusedKernel& kernel, int64_t length, bool one_pass) {
  RowGeometry geometry{.vector = vector_width(kernel, 8)};
  // Fewer elements for each thread compile sooner, but the largest blocks wait too long at their joins.
  const int elements = elements_per_thread(kernel, one_pass ? 32 : length > 4 * kBlock ? 8 : 4);
  geometry.packs =
      power_of_two(ceil_div(length, geometry.vector), std::clamp(elements / geometry.vector, 1, 8));
  geometry.lanes = power_of_two(ceil_div(length, geometry.round()), one_pass ? kBlock : kLargestBlock);
  // A row that is swept again stays in registers if 16 elements for each thread can hold it.
  if (!one_pass && length > geometry.round() && length <= int64_t{16} * kLargestBlock)
    geometry.packs = std::max(16 / geometry.vector, 1);
  const Instruction* load = kernel.main_load();
  if (!one_pass && geometry.vector == 1 && length > 4 * kBlock && length <= int64_t{16} * kLargestBlock &&
      elements >= 4 && load != nullptr && size_of(load->dtype) <= 4) {
    // Single elements need small blocks to keep enough rows in flight, and an idle one costs a whole turn.
    geometry.lanes = power_of_two(ceil_div(length, 16), kLargestBlock);
    geometry.packs = static_cast<int>(round_up(ceil_div(length, geometry.lanes), 2));
    geometry.masked = true;
  }
  geometry.rows = std::max(kBlock / geometry.lanes, 1);
  return geometry;
}

/// One round, in as few warps as will do.
RowGeometry for_scans(const FusedKernel& kernel, int64_t length) {
  constexpr int kElements = kLongestFusedScan / kLargestBlock;
  RowGeometry geometry{.vector = vector_width(kernel, 4)};
  geometry.packs = power_of_two(ceil_div(length, 32 * geometry.vector), kElements / geometry.vector);
  geometry.lanes = power_of_two(ceil_div(length, geometry.round()), kLargestBlock);
  geometry.rows = std::max(kBlock / geometry.lanes, 1);
  return geometry;
}

/// Whether neighbouring threads should take neighbouring rows. If so, the axis that they should follow
/// becomes the last of the outer ones.
bool arrange_across(FusedKernel& kernel) {
  // Further apart than this, the elements of a warp share no sectors of memory.
  constexpr int64_t kLongestStep = 4;
  const Strides* strides = main_strides(kernel);
  if (strides == nullptr || std::abs(strides->back()) == 1 || kernel.outer_rank == 0) return false;
  const auto step = [](int64_t stride) { return stride == 0 ? INT64_MAX : std::abs(stride); };
  const auto nearest =
      std::ranges::min_element(strides->begin(), strides->begin() + kernel.outer_rank, {}, step);
  if (step(*nearest) <= kLongestStep && step(*nearest) < step(strides->back())) {
    kernel.move_axis(nearest - strides->begin(), kernel.outer_rank - 1);
    return true;
  }
  // If every row reads the same scattered elements, a warp across rows reads each just once.
  return distinct_elements(kernel.shape, *strides) <= element_count(kernel.inner_shape());
}

/// A row that is too long for one block's registers may fit in those of a cluster.
void spread_over_cluster(RowGeometry& geometry, int64_t length) {
  constexpr int64_t kLargestCluster = 8, kMostElements = 32;
  if (length <= geometry.round() || length > kLargestCluster * kLargestBlock * kMostElements) return;
  geometry.clustered = true;
  geometry.masked = geometry.vector == 1;
  geometry.packs = kMostElements / geometry.vector;
  geometry.lanes =
      std::max(power_of_two(ceil_div(length, kLargestCluster * kMostElements), kLargestBlock), kBlock);
}

}  // namespace

int power_of_two(int64_t at_least, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(at_least, most))));
}

Divisor make_divisor(int32_t value) {
  const uint32_t shift = std::bit_width(static_cast<uint32_t>(value - 1));
  const uint64_t magic = (((uint64_t{1} << shift) - value) << 32) / value + 1;
  return {value, static_cast<uint32_t>(magic), shift};
}

bool needs_wide_index(const Shape& shape, std::span<const Strides> strides) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  return element_count(shape) > kLimit || std::ranges::any_of(strides, [&](const Strides& each) {
           const Reach reach = reach_of(shape, {each});
           return reach.highest - reach.lowest > kLimit;
         });
}

int vector_width(const FusedKernel& kernel, int most) {
  int64_t width = most;
  const auto fit = [&](const Access& access, Dtype dtype, bool is_store) {
    const Strides& strides = kernel.strides_of(access);
    if (strides.back() == 0) return;
    width = std::min(width, kBufferAlignment / static_cast<int64_t>(size_of(dtype)));
    if (strides.back() != 1 && (is_store || access.buffer >= 0)) width = 1;
    if (access.buffer < 0) return;
    int64_t all_bits = access.offset;
    for (size_t axis = 0; axis + 1 < strides.size(); ++axis) all_bits |= strides[axis];
    while (all_bits % width != 0) width /= 2;
  };
  for (const Instruction& each : kernel.code) {
    if (each.access.strides >= 0) fit(each.access, each.dtype, false);
  }
  for (const Store& store : kernel.stores) fit(store.access, kernel.code[store.value].dtype, true);
  // A run must not straddle two of a row's axes.
  while (kernel.shape.size() > kernel.outer_rank + 1 && kernel.shape.back() % width != 0) width /= 2;
  return static_cast<int>(width);
}

std::vector<int> neighbouring_loads(const FusedKernel& kernel, int vector) {
  const int size = static_cast<int>(kernel.code.size());
  std::vector<int> leader(size, -1);
  // With several passes, a pack's loads might be needed in different ones.
  if (vector > 1 || !Passes(kernel).splittable()) return leader;
  for (int first = 0; first < size; ++first) {
    const Instruction& load = kernel.code[first];
    const int64_t width = kBufferAlignment / static_cast<int64_t>(size_of(load.dtype));
    if (load.kind != Kind::Load || load.access.offset % width != 0 ||
        std::ranges::any_of(kernel.strides_of(load.access),
                            [&](int64_t stride) { return stride % width != 0; })) {
      continue;
    }
    std::vector<int> pack(width, -1);
    for (int i = 0; i < size; ++i) {
      const Access& other = kernel.code[i].access;
      const int64_t place = other.offset - load.access.offset;
      if (kernel.code[i].kind == Kind::Load && other.buffer == load.access.buffer &&
          other.strides == load.access.strides && place >= 0 && place < width && pack[place] < 0)
        pack[place] = i;
    }
    if (pack[0] != first || std::ranges::find(pack, -1) != pack.end()) continue;
    for (const int each : pack) leader[each] = first;
  }
  return leader;
}

RowGeometry choose_rows(FusedKernel& kernel, bool clusters) {
  const bool map = kernel.is_map();
  if (kernel.shape.empty()) kernel.insert_axis(0);
  if (map) kernel.outer_rank = kernel.shape.size() - 1;
  const int64_t rows = element_count(kernel.outer_shape());
  const int64_t length = element_count(kernel.inner_shape());
  const Passes passes(kernel);
  const bool one_pass = passes.splittable(), scans = passes.scans > 0;
  const bool across = !map && !scans && arrange_across(kernel);
  RowGeometry geometry = map      ? for_map(kernel, rows, length)
                         : scans  ? for_scans(kernel, length)
                         : across ? across_rows(kernel, rows, length, one_pass)
                                  : along_rows(kernel, length, one_pass);
  if (clusters && !one_pass && !across) spread_over_cluster(geometry, length);
  const int abreast = geometry.abreast ? geometry.vector : 1;
  geometry.row_tiles = ceil_div(rows / abreast, geometry.rows);

  const int64_t rounds = ceil_div(length * abreast, geometry.round());
  int64_t rounds_per_split = map || geometry.clustered ? 1 : rounds;
  if (!map && one_pass && geometry.row_tiles <= kCounters) {
    // A split must be worth its share of the joining, and short enough for a float32 sum.
    constexpr int64_t kFewestRounds = 4, kMostRounds = 512;
    const int64_t to_fill =
        ceil_div(rounds, ceil_div(geometry.abreast ? kEnoughBlocks / 4 : kEnoughBlocks, geometry.row_tiles));
    rounds_per_split = std::min(std::clamp(to_fill, kFewestRounds, kMostRounds), rounds);
  }
  geometry.splits = ceil_div(rounds, rounds_per_split);
  geometry.split_length = rounds_per_split * geometry.round();
  geometry.one_round = rounds_per_split == 1;
  return geometry;
}

void fold_abreast(FusedKernel& kernel, int vector) {
  const size_t axis = kernel.outer_rank - 1;
  kernel.shape[axis] /= vector;
  kernel.shape.push_back(vector);
  for (Strides& each : kernel.strides) each.push_back(std::exchange(each[axis], each[axis] * vector));
}

bool arrange_transpose(FusedKernel& kernel) {
  // Shorter sides leave too much of a tile idle, and the cache copes with them.
  constexpr int64_t kShortestSide = 16;
  if (!kernel.is_map() || kernel.shape.size() < 2 || kernel.shape.back() < kShortestSide) return false;
  for (const Instruction& each : kernel.code) {
    if (each.kind != Kind::Load) continue;
    const Strides& strides = kernel.strides_of(each.access);
    const size_t adjacent = std::ranges::find(strides, 1) - strides.begin();
    if (std::abs(strides.back()) > 1 && adjacent < strides.size() &&
        kernel.shape[adjacent] >= kShortestSide) {
      kernel.move_axis(adjacent, kernel.shape.size() - 2);
      return true;
    }
  }
  return false;
}

}  // namespace wootz::cuda
