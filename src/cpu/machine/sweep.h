#pragma once

#include <span>
#include <string>
#include <vector>

#include "cpu/copy.h"
#include "cpu/machine/step.h"
#include "kernel/fused.h"

namespace wootz::cpu {

/// Where the elements of one value are, for any tile.
struct Place {
  enum class Home : uint8_t {
    Buffer,   // a kernel's buffer, read with `access`
    Counter,  // nowhere: the value is the element number of `access`
    Scratch,  // at `offset` in the thread's scratch, with room to run over
    Scalars,  // at `offset` among the kernel's scalars
    Given,    // at `offset` in what the caller gives with each tile, with room to run over
  };

  Home home;
  Dtype dtype;
  TileStrides strides{0, 0};
  int64_t offset = 0;
  Access access{};
  /// The step to the next part of a line, if lines have several.
  int64_t part_stride = 0;
};

/// A piece of a kernel's index space, and what its places are relative to.
struct Tile {
  std::span<char* const> buffers;
  const void* scalars;
  char* scratch;
  /// Of the tile's first element, for each of the kernel's stride vectors.
  const int64_t* offsets;
  int64_t lines;
  int64_t lanes;
  const void* given = nullptr;
};

/// A program of the accumulator machine, with what it takes to run it over a tile. The machine
/// sees only adjacent or repeated elements; any other layout is staged through scratch.
class Sweep {
 public:
  /// Call it before the first `run` with newly acquired scratch.
  void forget_staged(char* scratch) const;
  void run(const Tile& tile) const;
  bool is_empty() const { return steps_.empty() && move_ == nullptr; }
  /// The steps, one to a line, if the builder was asked to name them.
  const std::string& listing() const { return listing_; }

 private:
  friend class SweepBuilder;

  using Pointers = SmallVector<char*, 64>;

  struct Port {
    Place place;
    bool output = false;
    /// How the machine sees it, in bytes.
    int64_t line_bytes = 0;
    int64_t lane_bytes = 0;
    /// If it is staged: the scratch offset of a `Staged`, which the elements follow.
    int64_t stage = -1;
    /// If it loads from a buffer, where a last, partial round must not run over: a stand-in for that round in
    /// scratch, and where in its buffer the memory ends.
    int64_t stand_in = -1;
    int64_t end = 0;
    TileCopy copy = nullptr;
  };

  /// What a stage holds, so that a tile that needs the same again can skip the copy.
  struct Staged {
    const char* source;
    /// Of a counter, which has no source.
    int64_t first;
    int64_t lines;
    int64_t lanes;
  };

  static char* address_of(const Place& place, const Tile& tile);
  /// The step between the lines of a port's stage.
  int64_t stage_pitch(const Port& port, const Tile& tile) const;
  /// Copies a tile between two places, each of which starts at the address before it.
  void copy_parts(TileCopy copy, char* target, const Place& to, const char* source, const Place& from,
                  int64_t lines, int64_t lanes) const;
  char* stage_in(const Port& port, const Tile& tile) const;
  /// Whether a round from `at` on would read beyond the end of the port's memory.
  bool runs_over(const Port& port, const char* line, int64_t at, const Tile& tile) const;
  /// With `again`, the line before had the same last round.
  void run_last_round(Pointers& ports, int64_t at, int64_t count, const Tile& tile, bool again) const;

  Machine machine_{};
  /// Elements in one round of the machine.
  int64_t width_ = 0;
  /// A tile's lines are run as one, end to end.
  bool packed_ = false;
  /// Each of those lines is this many runs of the tile's lanes.
  int64_t parts_ = 1;
  std::vector<Step> steps_;
  /// If the sweep only moves port 1 to port 2, this does that with no steps and no stages.
  TileCopy move_ = nullptr;
  /// Port 0 is the number of the line.
  std::vector<Port> ports_;
  SmallVector<int> moving_, bounded_, staged_;
  /// The port whose stores bypass the cache, and so should start on a cache line.
  int aligned_ = 0;
  std::string listing_;
};

}  // namespace wootz::cpu
