// Elements as unsigned keys that sort as they do.

#pragma once

#include "reduce.cuh"

/// `kSign` is flipped, and so are all the other bits of a negative float. A magnitude above
/// `kInfinity` is NaN, and comes last; it is 0 for integers.
template <class Stored, u64 kSign, u64 kInfinity, bool kWithPositions>
struct Keys {
  using Bits = Stored;
  using Key = Choice<sizeof(Bits) == 8, u64, u32>;
  static constexpr bool kPositions = kWithPositions;
  static constexpr Key kAll = Bits(~0ULL);

  static __forceinline__ Key encode(Key bits) {
    if constexpr (kInfinity == 0) return bits ^ Key(kSign);
    const Key magnitude = bits & Key(kSign - 1);
    // Where ties go by position, the two zeros must tie, and so must all NaNs.
    if (magnitude > Key(kInfinity)) bits = kPositions ? kAll >> 1 : magnitude;
    if (kPositions && magnitude == 0) bits = 0;
    return bits ^ (bits & Key(kSign) ? kAll : Key(kSign));
  }

  static __forceinline__ Bits decode(Key key) {
    return key ^ (kInfinity == 0 || key & Key(kSign) ? Key(kSign) : kAll);
  }
};
