#include "cpu/conv/stage.h"

#include <cstring>
#include <numeric>
#include <optional>

#include "core/util.h"
#include "cpu/pages.h"

namespace wootz::cpu::conv {

Boxes::Boxes(const Readings& output, int64_t most_pixels) {
  for (int axis = kAxes - 1; axis >= 0; --axis) {
    lengths_[axis] = output[axis].length;
    counts_[axis] = ceil_div(lengths_[axis], most_pixels);
    extents_[axis] = ceil_div(lengths_[axis], counts_[axis]);
    most_pixels = std::max<int64_t>(most_pixels / lengths_[axis], 1);
  }
}

Box Boxes::operator[](int64_t index) const {
  Box box{};
  for (int axis = kAxes - 1; axis >= 0; --axis) {
    box.first[axis] = index % counts_[axis] * extents_[axis];
    box.count[axis] = std::min(extents_[axis], lengths_[axis] - box.first[axis]);
    index /= counts_[axis];
  }
  return box;
}

std::span<const int64_t> list_offsets(int64_t* to, const Extents& count, const Extents& steps) {
  int64_t* end = to;
  for (int64_t n = 0; n < count[0]; ++n) {
    for (int64_t z = 0; z < count[1]; ++z) {
      for (int64_t y = 0; y < count[2]; ++y) {
        const int64_t line = n * steps[0] + z * steps[1] + y * steps[2], step = steps[3];
        for (int64_t x = 0, length = count[3]; x < length; ++x) *end++ = line + x * step;
      }
    }
  }
  return {to, end};
}

Stage::Stage(const Readings& readings, const Extents& extents, Format format)
    : readings_(readings), format_(format), copy_(tile_copy(format.item)) {
  // A line of padding keeps the pixels of a tile, and the planes, out of each other's cache sets.
  constexpr int64_t kAliasing = 512;
  int64_t size = format.channels / format.planes * format.item;
  if (format.planes == 1 && size % kAliasing == 0) size += kCacheLine;
  for (int at = kAxes - 1; at >= 0; --at) {
    const auto [length, element_bytes, first, stride, taps, dilation] = readings[at];
    const int64_t lanes = at == kAxes - 1 ? format.line_lanes : 1;
    const int64_t count = round_up(extents[at], lanes);
    // The smallest of: a piece for each tap, a piece for each remainder of the stride, and the
    // elements as they lie, which are the fastest to copy.
    const int64_t common = std::gcd(stride, dilation), period = stride / common;
    const Axis by_remainder{period, count + (taps - 1) / period * (dilation / common), stride, 1,
                            dilation / common};
    const Axis whole{1, (count - 1) * stride + (taps - 1) * dilation + 1, 1, stride, dilation};
    Axis& axis = axes_[at] = {taps, count, stride, 1, 0};
    if (period < taps && period * by_remainder.length < taps * count) axis = by_remainder;
    if (lanes == 1 && whole.length <= axis.pieces * axis.length) axis = whole;
    axis.bytes = size;
    pixel_steps[at] = axis.pixel_step * size;
    size *= axis.pieces * axis.length;
  }
  plane_bytes_ = round_up(size, kCacheLine) | kCacheLine;
  // The last vectors of a panel may reach past the last pixel.
  spare_ = format.planes * plane_bytes_ + Microkernels::kMostVectors * kCacheLine;
  bytes = spare_ + (format.planes == 1 ? 0 : axes_.back().length * format.channels * format.item);
}

void Stage::list_terms(int64_t* to, int64_t channels) const {
  const auto offset = [&](int at, int64_t tap) {
    const Axis& axis = axes_[at];
    return (tap % axis.pieces * axis.length + tap / axis.pieces * axis.tap_step) * axis.bytes;
  };
  const int64_t step = format_.planes == 1 ? format_.item : plane_bytes_;
  for (int64_t z = 0; z < readings_[1].taps; ++z) {
    for (int64_t y = 0; y < readings_[2].taps; ++y) {
      for (int64_t x = 0; x < readings_[3].taps; ++x) {
        const int64_t tap = offset(1, z) + offset(2, y) + offset(3, x);
        for (int64_t i = 0; i < channels; ++i) *to++ = tap + i * step;
      }
    }
  }
}

/// Calls `line(staged, source, begin, end)` for each piece of the last axis, with its offset in the
/// stage, the range of it that lies in the array, and the offset there of the start of that range.
template <class Line>
void Stage::each_line(const Box& box, Line line) const {
  const auto start_of = [&](int at, int64_t piece) {
    return readings_[at].first + box.first[at] * readings_[at].stride + piece * readings_[at].dilation;
  };
  const auto along = [&](int at, std::optional<int64_t> outer, auto inner) {
    for (int64_t piece = 0; piece < axes_[at].pieces; ++piece) {
      for (int64_t i = 0; i < axes_[at].length; ++i) {
        const int64_t index = start_of(at, piece) + i * axes_[at].step;
        const bool inside = outer && index >= 0 && index < readings_[at].length;
        inner(inside ? std::optional(*outer + index * readings_[at].bytes) : std::nullopt);
      }
    }
  };
  const Axis& last = axes_.back();
  int64_t staged = 0;
  const auto pieces = [&](std::optional<int64_t> outer) {
    for (int64_t piece = 0; piece < last.pieces; ++piece, staged += last.length * last.bytes) {
      const int64_t start = start_of(kAxes - 1, piece);
      const auto before = [&](int64_t index) {
        return outer ? std::clamp<int64_t>(ceil_div(index - start, last.step), 0, last.length) : 0;
      };
      const int64_t begin = before(0), end = before(readings_.back().length);
      line(staged, begin < end ? *outer + (start + begin * last.step) * readings_.back().bytes : 0, begin,
           end);
    }
  };
  along(0, 0, [&](auto n) { along(1, n, [&](auto z) { along(2, z, pieces); }); });
}

void Stage::fill(char* stage, const char* array, const Box& box, int64_t channels, Convert convert) const {
  const Axis& last = axes_.back();
  const int64_t planes = format_.planes, pitch = last.bytes * planes;
  each_line(box, [&](int64_t staged, int64_t source, int64_t begin, int64_t end) {
    char* line = stage + (planes == 1 ? staged : spare_);
    if (begin > 0) std::memset(line, 0, begin * pitch);
    convert(line + begin * pitch, pitch, array + source, last.step * readings_.back().bytes, end - begin,
            channels);
    if (end < last.length) std::memset(line + end * pitch, 0, (last.length - end) * pitch);
    if (planes == 1) return;
    copy_(stage + staged, {plane_bytes_ / format_.item, 1}, line, {1, planes}, planes,
          last.length * format_.channels / planes);
  });
}

void Stage::drain(char* stage, char* array, const Box& box, int64_t channels, Convert convert) const {
  const int64_t planes = format_.planes, pitch = axes_.back().bytes * planes;
  each_line(box, [&](int64_t staged, int64_t source, int64_t /*begin*/, int64_t end) {
    char* line = stage + (planes == 1 ? staged : spare_);
    // A line of whole vectors reaches into the next box.
    end = std::min(end, box.count.back());
    if (planes > 1 && end > 0) {
      copy_(line, {1, planes}, stage + staged, {plane_bytes_ / format_.item, 1}, planes,
            end * format_.channels / planes);
    }
    convert(array + source, readings_.back().bytes, line, pitch, end, channels);
  });
}

}  // namespace wootz::cpu::conv
