// A tile is brought into L1 by the machine, scanned there, and taken out by the machine again,
// which so does the prologue, any transposing or reversing, and the last cast.

#include <fmt/format.h>
#include <hwy/cache_control.h>

#include <cstring>

#include "core/util.h"
#include "cpu/kernels.h"
#include "cpu/machine/patch_map.h"
#include "cpu/scan/tiles.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

using Kind = Instruction::Kind;

// The length of a chunk, in which a float32 sum is made before it goes to a double: along a line,
// and down a lane.
constexpr int64_t kChunkAlong = 1024, kChunkAcross = 128;
// Small tiles let the reads of one overlap the writes of the one before.
constexpr int64_t kTileElements = 2048;
// A shorter scan, or fewer side by side, leaves too many lanes idle.
constexpr int64_t kFewestLanes = 8;
constexpr int64_t kElementsPerTask = 1 << 15;
constexpr int64_t kBytesAhead = 8 << 10;

class Scan final : public CpuKernel {
 public:
  Scan(const family::Scan& family, const CallKernel& call)
      : map_(family.oriented(call)),
        lane_(map_.code[map_.stores[0].value].dtype),
        item_(static_cast<int64_t>(size_of(lane_))),
        code_(scan_code(family.kind, lane_)),
        inclusive_(family.inclusive),
        length_(map_.shape[1]) {
    arrange();
    tile_ = scratch_.add((lines_ + 1) * pitch_ * item_ + kRegisters * kCacheLine);
    for (int64_t& each : state_) each = scratch_.add(round_up(strip_, kCacheLine) * 8);

    const Store out = map_.stores[0];
    FusedKernel storing{map_.shape, 3, map_.strides, {{.kind = Kind::Product, .dtype = lane_}}};
    if (const Dtype dtype = call.outputs[0].dtype; dtype != lane_)
      storing.code.push_back({.kind = Kind::Apply, .dtype = dtype, .op = Op::Cast, .args = {0, -1, -1}});
    storing.stores = {{static_cast<int>(storing.code.size()) - 1, out.access}};
    store_.emplace(std::move(storing), PatchMap::Options{pitch_, pitch_, out.access.buffer + 1}, scratch_,
                   false);

    const Instruction& first = map_.code[0];
    if (map_.code.size() == 1 && first.kind == Kind::Load && map_.strides_of(first.access)[2] == 1) return;
    // The output is the last buffer, and the tile stands in for it while the prologue runs.
    map_.strides[out.access.strides] = {0, pitch_, 1};
    map_.stores[0].access.offset = 0;
    load_.emplace(map_, PatchMap::Options{pitch_}, scratch_, false);
  }

  size_t workspace_bytes() const override { return parts_ > 1 ? strips() * chunks() * strip_ * item_ : 0; }

  void run(const Arguments& arguments) const override {
    const auto scalars = load_ ? load_->setup().scalars(arguments.scalars) : SmallVector<uint64_t, 16>();
    const int64_t per_task = parts_ > 1 ? 1 : ceil_div(kElementsPerTask, strip_ * length_);
    const auto sweep = [&](int64_t parts, bool stores) {
      parallel_for(
          ceil_div(strips(), per_task) * parts,
          [&](int64_t task) {
            const Tile tile{arguments.buffers, scalars.data(), scratch(scratch_.size())};
            if (load_) load_->forget_staged(tile.scratch);
            store_->forget_staged(tile.scratch);
            const int64_t first = task / parts * per_task;
            for (int64_t strip = first; strip < std::min(strips(), first + per_task); ++strip)
              run_part(tile, strip, task % parts, stores, arguments.workspace);
            hwy::FlushStream();
          },
          Deal::InRuns);
    };
    // Parts of one scan first leave the totals of their chunks, so the result is the same as if
    // one thread had made it.
    if (parts_ > 1) sweep(parts_ - 1, false);
    sweep(parts_, true);
  }

  std::string listing() const override {
    return fmt::format("  tiles of {} by {}, scanned {}, in {} parts\n", lines_, pitch_,
                       along_ ? "along lines" : "down lanes", parts_);
  }

 private:
  /// Puts the axes in the order batch, lines, lanes, and sizes the tiles.
  void arrange() {
    const int64_t outer = map_.shape[0], inner = map_.shape[2];
    // Transposing into lines pays only for longer ones.
    const bool is_long = inner == 1 ? length_ > kFewestLanes : length_ >= 4 * kFewestLanes;
    // Scans that run side by side are neighbours on the inner axis if that is long enough.
    const bool by_inner = inner >= kFewestLanes || (inner > 1 && (is_long || inner >= outer));
    along_ = inner < kFewestLanes && (is_long || std::max(outer, inner) < kFewestLanes);
    if (!by_inner) {
      map_.move_axis(2, 0);
      map_.move_axis(1, 2);
    }
    side_ = map_.shape[2];
    if (along_) map_.move_axis(2, 1);

    const int64_t threads = thread_count();
    const int64_t whole_line = kCacheLine / item_;
    if (along_) {
      pitch_ = round_up(std::min(length_, kChunkAlong), whole_line);
      // A long row is read in order, by itself.
      lines_ = strip_ =
          !by_inner && length_ > kChunkAlong ? 1 : std::min(side_, std::max(kTileElements / pitch_, inner));
    } else {
      const int64_t wanted = ceil_div(side_, ceil_div(threads, map_.shape[0]));
      strip_ = std::min({side_, round_up(wanted, 8 * whole_line), by_inner ? kTileElements : 256});
      pitch_ = round_up(strip_, whole_line);
      lines_ = std::min({length_, kChunkAcross, kTileElements / pitch_});
    }
    if (strips() < threads)
      parts_ =
          std::clamp(strip_ * length_ / (4 * kElementsPerTask), int64_t{1}, std::min(chunks(), 4 * threads));
  }

  int64_t chunk() const { return along_ ? kChunkAlong : kChunkAcross; }
  int64_t chunks() const { return ceil_div(length_, chunk()); }
  int64_t strips() const { return map_.shape[0] * ceil_div(side_, strip_); }

  void run_part(const Tile& tile, int64_t strip, int64_t part, bool stores, char* workspace) const {
    const int64_t batch = strip / ceil_div(side_, strip_);
    const int64_t side = strip % ceil_div(side_, strip_) * strip_;
    const int64_t count = std::min(strip_, side_ - side);
    const ScanState state{tile.scratch + state_[0], tile.scratch + state_[1], tile.scratch + state_[2]};
    const auto total_of = [&](int64_t i) { return workspace + (strip * chunks() + i) * strip_ * item_; };
    const int64_t first = chunks() * part / parts_, last = chunks() * (part + 1) / parts_;
    code_.reset(state, count);
    for (int64_t i = 0; stores && i < first; ++i) {
      std::memcpy(state.local, total_of(i), count * item_);
      code_.advance(state, count);
    }
    const int64_t step = along_ ? kChunkAlong : lines_;
    for (int64_t i = first; i < last; ++i) {
      const int64_t end = std::min(length_, (i + 1) * chunk());
      for (int64_t at = i * chunk(); at < end; at += step) {
        const int64_t length = std::min(step, end - at);
        run_tile(tile,
                 along_ ? PatchMap::Patch{batch, side, count, at, length}
                        : PatchMap::Patch{batch, at, length, side, count},
                 state, stores);
      }
      if (!stores) std::memcpy(total_of(i), state.local, count * item_);
      if (i + 1 < last) code_.advance(state, count);
    }
  }

  void run_tile(const Tile& tile, const PatchMap::Patch& patch, const ScanState& state, bool stores) const {
    char* held = tile.scratch + tile_;
    ScanTile scan{held, held, pitch_, pitch_, patch.rows, patch.columns, 0, inclusive_};
    if (load_) {
      SmallVector<char*, 16> buffers(tile.buffers.begin(), tile.buffers.end());
      buffers.back() = held - (patch.row * pitch_ + patch.column) * item_;
      load_->run({buffers, tile.scalars, tile.scratch}, patch);
    } else {
      const Access& access = map_.code[0].access;
      const Strides& strides = map_.strides_of(access);
      scan.from = tile.buffers[access.buffer] +
                  (access.offset + patch.batch * strides[0] + patch.row * strides[1] + patch.column) * item_;
      scan.from_pitch = strides[1];
      scan.ahead = along_ ? kBytesAhead : ceil_div(kBytesAhead, pitch_ * item_) * strides[1] * item_;
    }
    (along_ ? code_.along : code_.across)(scan, state);
    if (stores) store_->run(tile, patch, held);
  }

  FusedKernel map_;
  Dtype lane_;
  int64_t item_;
  ScanCode code_;
  bool inclusive_;
  int64_t length_;
  bool along_ = false;
  /// The scans of one batch, and how many of them run together.
  int64_t side_ = 0, strip_ = 0;
  int64_t lines_ = 0, pitch_ = 0;
  /// Into how many pieces each scan is cut, when there are too few for the threads.
  int64_t parts_ = 1;
  ScratchPlan scratch_;
  int64_t tile_ = 0;
  std::array<int64_t, 3> state_{};
  /// There is no `load_` if the input can be read as it lies.
  std::optional<PatchMap> load_, store_;
};

/// Short rows that lie one after another need neither tiles nor transposing. It takes only what `Scan`
/// would run down lanes, and gives the same bits.
class PackedScan final : public CpuKernel {
 public:
  PackedScan(const family::Scan& family, const FusedKernel& map)
      : in_(map.code[0].access),
        out_(map.stores[0].access),
        code_(scan_code(family.kind, map.code[0].dtype)),
        item_(static_cast<int64_t>(size_of(map.code[0].dtype))),
        rows_(map.shape[0]),
        length_(map.shape[1]),
        inclusive_(family.inclusive) {}

  static bool suits(const family::Scan& family, const FusedKernel& map, Dtype result) {
    const Instruction& first = map.code[0];
    const auto is_packed = [&](const Access& access) {
      return is_row_major(map.shape, map.strides_of(access));
    };
    // Each place in a row costs a step, which is too dear for logarithms.
    return family.kind != family::Scan::Kind::LogSumExp && map.code.size() == 1 && first.kind == Kind::Load &&
           first.dtype == result && map.shape[2] == 1 && map.shape[1] <= kFewestLanes &&
           map.shape[0] >= kFewestLanes && 2 * map.shape[1] <= scan_code(family.kind, result).vector_lanes &&
           is_packed(first.access) && is_packed(map.stores[0].access);
  }

  void run(const Arguments& arguments) const override {
    const int64_t per_task = kElementsPerTask / length_;
    parallel_for(ceil_div(rows_, per_task), [&](int64_t task) {
      const auto start = [&](const Access& access) {
        return arguments.buffers[access.buffer] + (access.offset + task * per_task * length_) * item_;
      };
      code_.packed({start(in_), start(out_), length_, length_, std::min(per_task, rows_ - task * per_task),
                    length_, 0, inclusive_});
    });
  }

  std::string listing() const override { return fmt::format("  rows of {}, several to a vector\n", length_); }

 private:
  Access in_, out_;
  ScanCode code_;
  int64_t item_, rows_, length_;
  bool inclusive_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const family::Scan& family, const CallKernel& call) {
  if (const FusedKernel map = family.oriented(call); PackedScan::suits(family, map, call.outputs[0].dtype))
    return std::make_unique<PackedScan>(family, map);
  return std::make_unique<Scan>(family, call);
}

}  // namespace wootz::cpu
