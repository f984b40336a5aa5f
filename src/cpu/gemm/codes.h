#pragma once

#include <bit>

#include "cpu/pages.h"
#include "kernel/backend.h"

namespace wootz::cpu {

/// Quantized values in memory, from some value on whose number is a multiple of 16.
struct Codes {
  Codes from(int64_t count) const {
    Codes later = *this;
    later.bytes += format.bytes_of(count);
    later.first += count;
    return later;
  }
  int group_shift() const { return std::countr_zero(static_cast<unsigned>(format.group_size)); }
  /// Where the first value's group has its element of `scales` or `biases`.
  const char* of_group(const char* part) const { return part + (first >> group_shift()) * scale_item; }
  /// How many groups `count` values touch.
  int64_t groups(int64_t count) const {
    return ((first + count - 1) >> group_shift()) - (first >> group_shift()) + 1;
  }

  void prefetch(int64_t count) const {
    const auto run = [](const void* start, int64_t length) {
      for (int64_t at = 0; at < length; at += kCacheLine)
        prefetch_to_l2(static_cast<const char*>(start) + at);
    };
    run(bytes, format.bytes_of(count));
    run(of_group(scales), groups(count) * scale_item);
    if (biases != nullptr) run(of_group(biases), groups(count) * scale_item);
  }

  Quantization format;
  /// The first value's code, and the end of those that may be read.
  const uint8_t *bytes, *end;
  /// The number of the first value among those that `scales` and `biases` are for.
  int64_t first;
  const char *scales, *biases;
  int64_t scale_item;
};

/// `count` values from number `first` on.
inline Codes codes_of(const QuantizedOperand& parts, const Arguments& arguments, int64_t first,
                      int64_t count) {
  const auto start = [&](const Operand& part) -> const char* {
    return arguments.buffers[part.buffer] + part.layout.offset * static_cast<int64_t>(size_of(part.dtype));
  };
  const auto* bytes = reinterpret_cast<const uint8_t*>(start(parts.codes));
  return Codes{parts.format,
               bytes,
               bytes + parts.format.bytes_of(first + count),
               0,
               start(parts.scales),
               parts.biases ? start(*parts.biases) : nullptr,
               static_cast<int64_t>(size_of(parts.scales.dtype))}
      .from(first);
}

}  // namespace wootz::cpu
