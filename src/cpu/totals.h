#pragma once

#include <cstdint>

#include "kernel/elementwise.h"
#include "wootz/dtype.h"

namespace wootz::cpu {

/// A reduction of part of a row. Floats are held as double, so that adding up many parts loses nothing.
struct Total {
  uint64_t bits;
  int64_t position;
};

/// Puts together the parts of rows that were reduced apart. Parts must come in the order of the row.
struct TotalsCode {
  /// Takes in the machine's results for the part of each row that starts at `start`.
  void (*add)(Total* totals, const void* values, const void* positions, int64_t start, int64_t rows,
              bool first);
  void (*join)(Total* totals, const Total* later, int64_t rows);
  /// Bytes come out as 32 bits.
  void (*finish)(const Total* totals, void* results, Dtype dtype, int64_t rows);
};

TotalsCode totals_code(Reducer reducer, Dtype lane);

}  // namespace wootz::cpu
