#pragma once

// Winograd's F(2x2, 3x3): a tile of 2 by 2 outputs takes 16 products for each pair of channels,
// where a direct sum takes 36. Unlike larger tiles, it makes each output from its own window alone,
// and no less accurately. An infinity could turn into NaN, so a result that is not finite is refused.

#include <utility>

#include "cpu/conv/channels.h"
#include "cpu/conv/winograd_transforms.h"
#include "cpu/pages.h"

namespace wootz::cpu::conv::winograd {

inline constexpr int kPoints = 16, kTaps = 9, kOutputs = 4;
inline constexpr int64_t kOffsetBytes = sizeof(int64_t);

/// The tiles of a phase. Under a dilation, a tile's outputs are that far apart.
class Tiles {
 public:
  explicit Tiles(const Phase& phase) : input_(phase.input), output_(phase.output) {
    for (int axis = 0; axis < kAxes; ++axis) {
      const int64_t length = output_[axis].length, gap = input_[axis].dilation;
      counts_[axis] = axis < 2 ? length : length / (2 * gap) * gap + std::min(length % (2 * gap), gap);
    }
  }

  int64_t size() const { return Box{{}, counts_}.pixels(); }

  /// Each writes the addresses of the points of `count` tiles, with `outside` for those that are.
  void list_inputs(char** to, char* input, int64_t first, int64_t count, int64_t depth_tap,
                   char* outside) const {
    list<4>(to, input, input_, first, count, depth_tap, outside);
  }
  void list_outputs(char** to, char* output, int64_t first, int64_t count, char* outside) const {
    list<2>(to, output, output_, first, count, 0, outside);
  }

 private:
  template <int kSide>
  void list(char** to, char* array, const Readings& readings, int64_t tile, int64_t count, int64_t depth_tap,
            char* outside) const {
    const auto& [batch, depth, rows, columns] = readings;
    const int64_t row_gap = input_[2].dilation, gap = input_[3].dilation;
    const auto inside = [](int64_t index, const Reading& axis) { return index >= 0 && index < axis.length; };
    while (count > 0) {
      const int64_t x = tile % counts_[3], y = tile / counts_[3] % counts_[2],
                    image = tile / counts_[3] / counts_[2];
      const int64_t z = depth.first + image % counts_[1] * depth.stride + depth_tap * depth.dilation;
      const int64_t n = image / counts_[1], top = rows.first + y + y / row_gap * row_gap;
      char* lines[kSide];
      for (int i = 0; i < kSide; ++i) {
        const int64_t row = top + i * row_gap;
        lines[i] = inside(z, depth) && inside(row, rows)
                       ? array + n * batch.bytes + z * depth.bytes + row * rows.bytes
                       : nullptr;
      }
      const int64_t run = std::min(count, counts_[3] - x);
      for (int64_t done = 0, left = columns.first + x + x / gap * gap, place = x % gap; done < run; ++done) {
        for (int j = 0; j < kSide; ++j) {
          const int64_t column = left + j * gap;
          for (int i = 0; i < kSide; ++i)
            to[i * kSide + j] =
                lines[i] != nullptr && inside(column, columns) ? lines[i] + column * columns.bytes : outside;
        }
        to += ptrdiff_t{kSide} * kSide;
        ++left;
        if (++place == gap) left += std::exchange(place, 0);
      }
      tile += run;
      count -= run;
    }
  }

  Readings input_, output_;
  Extents counts_{};
};

/// Sixteen matrices in working memory, padded so that neither they nor their lines share cache sets.
struct Matrices {
  Matrices(ScratchPlan& plan, int64_t lines, int64_t line_bytes)
      : pitch(round_up(line_bytes, kCacheLine) + (line_bytes % 512 == 0 ? kCacheLine : 0)),
        step(lines * pitch | kCacheLine),
        start(plan.add(kPoints * step)) {}
  WinogradTransforms::Evenly line(char* memory, int64_t index, int64_t byte = 0) const {
    return {memory + start + index * pitch + byte, step};
  }

  int64_t pitch, step, start;
};

std::unique_ptr<Method> output_method(const ConvolutionProblem& problem, const Phase& phase,
                                      const Tiles& tiles);
std::unique_ptr<Method> gradient_method(const ConvolutionProblem& problem, const Phase& phase,
                                        const Tiles& tiles);

}  // namespace wootz::cpu::conv::winograd
