#pragma once

#include "kernel/families/scan.h"

namespace wootz::cpu {

/// A scan is cut into chunks. Within one it runs from the identity, and each result is then combined
/// with the total of the chunks before. Each array has an element for each of the tile's scans, and
/// room for whole vectors.
struct ScanState {
  /// The chunk so far.
  char* local;
  /// The chunks before: in 64 bits, and in the scan's dtype.
  char* carried;
  char* base;
};

struct ScanTile {
  const char* from;
  /// Has room for whole vectors, and may be `from`.
  char* to;
  /// In elements.
  int64_t from_pitch, to_pitch;
  int64_t lines, lanes;
  /// What to prefetch, in bytes beyond what is read.
  int64_t ahead;
  bool inclusive;
};

struct ScanCode {
  /// Scans each line. The tile is a whole chunk.
  void (*along)(const ScanTile& tile, const ScanState& state);
  /// Scans each lane down the lines.
  void (*across)(const ScanTile& tile, const ScanState& state);
  /// Scans adjacent lines of at most `vector_lanes`, several to a vector, in the order of `across`.
  /// It writes no byte beyond them.
  void (*packed)(const ScanTile& tile);
  void (*reset)(const ScanState& state, int64_t count);
  /// Moves on to the next chunk.
  void (*advance)(const ScanState& state, int64_t count);
  int64_t vector_lanes;
};

ScanCode scan_code(family::Scan::Kind kind, Dtype lane);

}  // namespace wootz::cpu
