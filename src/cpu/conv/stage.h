#pragma once

#include "cpu/conv/microkernels.h"
#include "cpu/conv/phase.h"
#include "cpu/copy.h"

namespace wootz::cpu::conv {

struct Box {
  Extents first, count;
  int64_t pixels() const { return count[0] * count[1] * count[2] * count[3]; }
};

/// The outputs of a phase, cut into boxes of whole inner axes and a part of the next.
class Boxes {
 public:
  Boxes() = default;
  Boxes(const Readings& output, int64_t most_pixels);

  int64_t size() const { return Box{{}, counts_}.pixels(); }
  Box operator[](int64_t index) const;
  const Extents& extents() const { return extents_; }

 private:
  Extents lengths_{}, extents_{}, counts_{};
};

/// Writes the offset of each of `count` positions that are `steps` apart, and returns them.
std::span<const int64_t> list_offsets(int64_t* to, const Extents& count, const Extents& steps);
inline std::span<const int64_t> list_offsets(int64_t* to, int64_t count, int64_t step) {
  return list_offsets(to, {1, 1, 1, count}, {0, 0, 0, step});
}

/// What a box reads of an array, copied to working memory: widened, and with its padding written
/// out, so that any tap of any pixel is at the sum of two offsets.
class Stage {
 public:
  struct Format {
    /// Of one pixel, in staged elements, each of which may be a pair.
    int64_t channels;
    /// Channel `c` goes to plane `c % planes`.
    int64_t planes;
    int64_t item;
    /// If not 1, the pixels of a line are adjacent whatever the stride, in whole vectors of this many.
    int64_t line_lanes = 1;
  };

  Stage() = default;
  Stage(const Readings& readings, const Extents& extents, Format format);

  /// Each moves the first `channels` of the box. `array` is at the first of them in its first pixel.
  void fill(char* stage, const char* array, const Box& box, int64_t channels, Convert convert) const;
  void drain(char* stage, char* array, const Box& box, int64_t channels, Convert convert) const;

  /// Writes the offset of each of the first `channels` of each tap.
  void list_terms(int64_t* to, int64_t channels) const;
  int64_t channel_offset(int64_t channel) const {
    return channel % format_.planes * plane_bytes_ + channel / format_.planes * format_.item;
  }

  Extents pixel_steps{};
  int64_t bytes = 0;

 private:
  /// An axis is staged as pieces, of which piece `p` starts at tap `p` and takes every `step`th element.
  struct Axis {
    int64_t pieces, length, step;
    /// Within a piece: to the next pixel, and to the next tap that it has.
    int64_t pixel_step, tap_step;
    int64_t bytes;
  };

  template <class Line>
  void each_line(const Box& box, Line line) const;

  Readings readings_{};
  std::array<Axis, kAxes> axes_{};
  Format format_{};
  int64_t plane_bytes_ = 0;
  /// A line that is on its way to or from the planes.
  int64_t spare_ = 0;
  TileCopy copy_ = nullptr;
};

}  // namespace wootz::cpu::conv
