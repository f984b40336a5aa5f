#pragma once

#include "kernel/families/sort.h"

namespace wootz::cpu {

/// Elements are sorted as unsigned keys of 4, 8 or 16 bytes. When positions are wanted, each is
/// the low half of its key, so that no two keys are equal.
struct KeyCode {
  int64_t key_bytes;
  /// The first element has `position`.
  void (*encode)(const char* elements, char* keys, int64_t count, int64_t position,
                 const family::KeyFormat& format);
  /// Writes elements, or positions of `position_bytes`. It may work in place if the sizes agree.
  void (*decode)(const char* keys, char* results, int64_t count, int64_t position_bytes,
                 const family::KeyFormat& format);
  void (*sort)(char* keys, int64_t count);
  /// Bucket b has the keys from splitter b - 1 to below splitter b. Adds the size of each to `ends`.
  /// With `to`, it first puts the bucket's keys there, in order, from that end on.
  void (*distribute)(const char* keys, int64_t count, const char* splitters, int64_t buckets, int64_t* ends,
                     char* to);
};

KeyCode key_code(size_t item, bool positions);

}  // namespace wootz::cpu
