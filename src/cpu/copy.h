#pragma once

#include <cstddef>
#include <cstdint>

namespace wootz::cpu {

/// An output this large would be gone from the cache before it is read, so its stores bypass it.
inline constexpr int64_t kStreamFrom = int64_t{8} << 20;

/// How a tile lies in memory: the steps, in elements, to the next line and to the next lane.
struct TileStrides {
  int64_t line;
  int64_t lane;
};

/// Copies `lines` by `lanes` elements between any two layouts, touching no byte outside them.
using TileCopy = void (*)(void* to, TileStrides to_strides, const void* from, TileStrides from_strides,
                          int64_t lines, int64_t lanes);

/// The copy for elements of `item` bytes.
TileCopy tile_copy(size_t item);

/// Copies adjacent bytes, and meanwhile asks the cache for as many at `later`.
using RunCopy = void (*)(char* to, const char* from, int64_t bytes, const char* later, bool past_cache);
RunCopy run_copy();

/// Puts `count` runs of `bytes` end to end. Run i starts `offsets[i]` elements of `item` bytes into `from`.
using RunsCopy = void (*)(char* to, const char* from, const int64_t* offsets, int64_t item, int64_t count,
                          int64_t bytes, bool past_cache);
RunsCopy runs_copy();

}  // namespace wootz::cpu
