// Runs a chain of stencils in strips. Each stage keeps a sliding window of its result in scratch,
// so every element is computed once and only the two ends of the chain touch memory.

#include <hwy/cache_control.h>

#include <cstring>

#include "core/error.h"
#include "core/util.h"
#include "cpu/kernels.h"
#include "cpu/machine/patch_map.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

/// Indices along a stage's first axis, from `first` to before `last`.
struct Range {
  int64_t first = 0, last = 0;
};

class Chain final : public CpuKernel {
 public:
  Chain(const ChainKernel& kernel, bool named) : kernel_(kernel) {
    // All the windows together should stay in L2.
    constexpr int64_t kStripBytes = 128 << 10, kTileColumns = 4096;
    // A round of the machine may read beyond a window.
    constexpr int64_t kOverrun = 1024;
    const size_t count = kernel.stages.size();
    strip_ = ceil_div(kStripBytes, slice_bytes(count - 1));
    windows_.resize(count);
    int64_t slices = strip_;
    for (size_t i = count - 1; i > 0; --i) {
      // One more, for a range that starts at another place within a slice.
      const Range needed = needed_by(i, {0, slices});
      slices = needed.last - needed.first + 1;
      windows_[i - 1] = scratch_.add(slices * slice_bytes(i - 1) + kOverrun);
    }
    for (size_t i = 0; i < count; ++i) {
      FusedKernel stage = kernel.stages[i];
      PatchMap::Options options{.columns = kTileColumns, .streams_below = kernel.link};
      if (i == 1) options.prefetches = next_strip(stage);
      if (stage.shape.size() == 1) stage.insert_axis(0);
      maps_.emplace_back(std::move(stage), options, scratch_, named);
    }
  }

  void run(const Arguments& arguments) const override {
    // Each task starts with empty windows, so it computes a few slices that its neighbour does too.
    constexpr int64_t kTasksPerThread = 4;
    const int64_t length = kernel_.stages.back().shape[0];
    const int64_t per_task = round_up(ceil_div(length, kTasksPerThread * thread_count()), strip_);
    std::vector<SmallVector<uint64_t, 16>> scalars;
    scalars.reserve(maps_.size());
    for (const PatchMap& map : maps_) scalars.push_back(map.setup().scalars(arguments.scalars));
    parallel_for(ceil_div(length, per_task), [&](int64_t task) {
      char* own = scratch(scratch_.size());
      SmallVector<char*, 16> buffers(arguments.buffers.begin(), arguments.buffers.end());
      buffers.resize(kernel_.link + 2);
      const size_t last = maps_.size() - 1;
      SmallVector<Range, 8> held(maps_.size()), fresh(maps_.size());
      const int64_t end = std::min(length, (task + 1) * per_task);
      for (int64_t first = task * per_task; first < end; first += strip_) {
        fresh[last] = {first, std::min(first + strip_, end)};
        for (size_t i = last; i > 0; --i)
          fresh[i - 1] = fresh[i].first < fresh[i].last
                             ? slide(i - 1, held[i - 1], needed_by(i, fresh[i]), own)
                             : Range{};
        for (size_t i = 0; i <= last; ++i) {
          buffers[kernel_.link] = buffers[kernel_.link + 1];
          buffers[kernel_.link + 1] = own + windows_[i] - held[i].first * slice_bytes(i);
          run_stage(i, {buffers, scalars[i].data(), own}, fresh[i]);
        }
      }
      hwy::FlushStream();
    });
  }

  std::string listing() const override {
    std::string text = fmt::format("  strips of {} along the first axis\n", strip_);
    for (const PatchMap& map : maps_) text += "  for each element of a stage:\n" + map.listing();
    return text;
  }

 private:
  /// What a stage makes for each index of its first axis.
  int64_t slice_elements(size_t stage) const {
    return element_count(kernel_.stages[stage].shape) / kernel_.stages[stage].shape[0];
  }
  int64_t slice_bytes(size_t stage) const {
    const FusedKernel& map = kernel_.stages[stage];
    return slice_elements(stage) * static_cast<int64_t>(size_of(map.code[map.stores[0].value].dtype));
  }

  /// The slices of the stage before that `range` of this one reads.
  Range needed_by(size_t stage, Range range) const {
    const Reach reach = kernel_.stages[stage].reach_in(kernel_.link, range.first, range.last);
    return {reach.lowest / slice_elements(stage - 1), reach.highest / slice_elements(stage - 1) + 1};
  }

  /// The first stage's large inputs, a strip ahead. The second stage, which works from the cache, has the
  /// time to ask for them, and is given their strides.
  std::vector<Place> next_strip(FusedKernel& second) const {
    constexpr int64_t kSmallestInput = 4 << 20;
    const FusedKernel& first = kernel_.stages[0];
    std::vector<Place> places;
    for (const Instruction& each : first.code) {
      if (each.kind != Instruction::Kind::Load || first.shape.size() != second.shape.size()) continue;
      const Strides& strides = first.strides_of(each.access);
      const auto item = static_cast<int64_t>(size_of(each.dtype));
      if (strides.back() != 1 || distinct_elements(first.shape, strides) * item < kSmallestInput) continue;
      const auto known =
          std::ranges::find(places, each.access.buffer, [](const Place& p) { return p.access.buffer; });
      if (known != places.end()) {
        known->access.offset = std::max(known->access.offset, each.access.offset);
        continue;
      }
      Access access = each.access;
      access.strides = static_cast<int>(second.strides.size());
      second.strides.push_back(strides);
      const int64_t next_line = strides.size() > 1 ? strides[strides.size() - 2] : 0;
      places.push_back({Place::Home::Buffer,
                        each.dtype,
                        {next_line, 1},
                        needed_by(1, {0, strip_}).last * strides[0] * item,
                        access});
    }
    return places;
  }

  /// Moves a window to `needed`, keeping what it has of that. Returns what is left to compute.
  Range slide(size_t stage, Range& held, Range needed, char* own) const {
    const int64_t kept = needed.first >= held.first
                             ? std::max<int64_t>(std::min(held.last, needed.last) - needed.first, 0)
                             : 0;
    char* window = own + windows_[stage];
    if (kept > 0)
      std::memmove(window, window + (needed.first - held.first) * slice_bytes(stage),
                   kept * slice_bytes(stage));
    held = needed;
    return {needed.first + kept, needed.last};
  }

  void run_stage(size_t stage, const Tile& tile, Range range) const {
    const Shape& shape = kernel_.stages[stage].shape;
    const PatchMap& map = maps_[stage];
    const int64_t count = range.last - range.first;
    map.forget_staged(tile.scratch);
    if (shape.size() == 1) return map.run(tile, {0, 0, 1, range.first, count});
    if (shape.size() == 2) return map.run(tile, {0, range.first, count, 0, shape[1]});
    const int64_t rows = shape[shape.size() - 2];
    const int64_t planes = slice_elements(stage) / (rows * shape.back());
    for (int64_t plane = range.first * planes; plane < range.last * planes; ++plane)
      map.run(tile, {plane, 0, rows, 0, shape.back()});
  }

  ChainKernel kernel_;
  /// Slices of the last stage in one strip.
  int64_t strip_ = 0;
  ScratchPlan scratch_;
  SmallVector<int64_t, 8> windows_;
  std::vector<PatchMap> maps_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const ChainKernel& kernel, bool named) {
  return std::make_unique<Chain>(kernel, named);
}

}  // namespace wootz::cpu
