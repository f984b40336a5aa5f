// Winograd's F(2x2, 3x3): a tile of 2 by 2 outputs takes 16 products for each pair of channels,
// where a direct sum takes 36. Unlike larger tiles, it makes each output from its own window alone,
// and no less accurately. An infinity could turn into NaN, so a result that is not finite is refused.

#include <fmt/format.h>

#include <atomic>
#include <cstring>
#include <utility>

#include "cpu/conv/gradient.h"
#include "cpu/conv/winograd_transforms.h"
#include "cpu/pages.h"
#include "cpu/threads.h"

namespace wootz::cpu::conv {
namespace {

constexpr int kPoints = 16, kTaps = 9, kOutputs = 4;
constexpr int64_t kOffsetBytes = sizeof(int64_t);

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

class WinogradOutput final : public Method {
 public:
  WinogradOutput(const ConvolutionProblem& problem, const Phase& phase, const Tiles& tiles)
      : phase_(phase),
        tiles_(tiles),
        block_(choose_block(problem, tiles.size())),
        blocks_(ceil_div(tiles.size(), block_)),
        channels_(problem, Lanes::Channels, false,
                  blocks_ >= int64_t{4} * thread_count() ? kWideSlice : kNarrowSlice),
        transforms_(winograd_transforms(problem.dtype)),
        depth_taps_(phase.input[1].taps),
        term_count_(depth_taps_ * problem.in_channels),
        tap_bytes_(channels_.slices[0].groups * problem.in_channels * channels_.sum_item),
        inputs_(plan_, block_, depth_taps_ * tap_bytes_),
        sums_(plan_, block_, channels_.widest_panel() * channels_.sum_item),
        zeros_(plan_.add(tap_bytes_)),
        discarded_(plan_.add(channels_.slices[0].groups * channels_.slices[0].channels * channels_.item)),
        addresses_(plan_.add(block_ * kPoints * kOffsetBytes)),
        rows_(block_),
        sum_rows_(block_),
        terms_(term_count_) {
    list_offsets(rows_.data(), block_, inputs_.pitch);
    list_offsets(sum_rows_.data(), block_, sums_.pitch);
    list_offsets(terms_.data(), {1, 1, depth_taps_, problem.in_channels},
                 {0, 0, tap_bytes_, channels_.sum_item});
    workspace_bytes = weights_offset(channels_.padded_columns);
  }

  std::string name() const override {
    return fmt::format("Winograd, in {} blocks and {} slices", blocks_, channels_.slices.size());
  }

  bool run(const Arrays& arrays) const override {
    parallel_for(std::ssize(channels_.panels),
                 [&](int64_t i) { transform_weights(arrays, channels_.panels[i]); });
    std::atomic<bool> finite = true;
    // The threads work on one slice at a time, so that its weights stay in their caches.
    parallel_for(blocks_ * std::ssize(channels_.slices), [&](int64_t task) {
      if (finite && !compute(arrays, task % blocks_ * block_, channels_.slices[task / blocks_]))
        finite = false;
    });
    return finite;
  }

 private:
  static int64_t choose_block(const ConvolutionProblem& problem, int64_t tiles) {
    // The matrices of a block stay in L2 beside the weights if those fit. Else each block fetches
    // the weights anew. 24 rows are whole tiles of every microkernel.
    constexpr int64_t kRows = 24, kCachedWeights = 8192;
    const int64_t most = problem.in_channels * problem.out_channels <= kCachedWeights ? kRows : 3 * kRows;
    return std::min(even_part(tiles, most, kRows), tiles);
  }

  static constexpr int64_t kWideSlice = 512, kNarrowSlice = 64;

  /// Each of a panel's sixteen matrices has a line to spare, which keeps them in different cache sets.
  int64_t weights_offset(int64_t columns) const {
    return columns * kPoints * (term_count_ + 1) * channels_.sum_item;
  }

  void transform_weights(const Arrays& arrays, const Panel& panel) const {
    constexpr int64_t kLines = 32;
    const int64_t line_bytes = panel.padded * channels_.sum_item, step = (kLines + 1) * line_bytes;
    char* taps = scratch((kTaps + 1) * step);
    char* unconverted = taps + kTaps * step;
    char* to = arrays.workspace + weights_offset(panel.position);
    for (int64_t term = 0, lines = 0; term < term_count_; term += lines) {
      const int64_t depth_tap = term / channels_.in_channels, channel = term % channels_.in_channels;
      lines = std::min(kLines, channels_.in_channels - channel);
      for (int tap = 0; tap < kTaps; ++tap) {
        char* read = channels_.item == channels_.sum_item ? taps + tap * step : unconverted;
        channels_.read_weights(read, arrays.weight, panel, phase_.tap_offset(depth_tap * kTaps + tap),
                               channel, lines);
        if (read == unconverted) channels_.code.widen(taps + tap * step, 0, read, 0, 1, lines * panel.padded);
      }
      transforms_.from_weight({to + term * line_bytes, (term_count_ + 1) * line_bytes}, {taps, step},
                              lines * panel.padded);
    }
  }

  bool compute(const Arrays& arrays, int64_t first, const Slice& slice) const {
    const int64_t count = std::min(block_, tiles_.size() - first), item = channels_.item;
    char* memory = scratch(plan_.size());
    auto* addresses = reinterpret_cast<char**>(memory + addresses_);
    std::memset(memory + zeros_, 0, tap_bytes_);
    for (int64_t tap = 0; tap < depth_taps_; ++tap) {
      tiles_.list_inputs(addresses, arrays.input + slice.group * channels_.in_channels * item, first, count,
                         tap, memory + zeros_);
      for (int64_t i = 0; i < count; ++i) {
        transforms_.from_input(inputs_.line(memory, i, tap * tap_bytes_), {addresses + i * kPoints},
                               slice.groups * channels_.in_channels);
      }
    }

    tiles_.list_outputs(addresses, arrays.output + channels_.start(slice) * item, first, count,
                        memory + discarded_);
    bool finite = true;
    for (const Panel& panel : channels_.panels_of(slice)) {
      const int64_t line_bytes = panel.padded * channels_.sum_item,
                    offset = channels_.start(slice, panel) * item;
      const int64_t group_byte = (panel.group - slice.group) * channels_.in_channels * channels_.sum_item;
      for (int point = 0; point < kPoints; ++point) {
        for (int64_t i = point; i < count * kOutputs; i += kPoints) {
          for (int64_t byte = 0; byte < panel.count * item; byte += kCacheLine)
            prefetch_to_l2(addresses[i] + offset + byte);
        }
        panel.multiply(
            {.a = inputs_.line(memory, 0, group_byte)[point],
             .rows = std::span(rows_).first(count),
             .terms = terms_,
             .b = arrays.workspace + weights_offset(panel.position) + point * (term_count_ + 1) * line_bytes,
             .b_stride = line_bytes,
             .c = sums_.line(memory, 0)[point],
             .c_rows = sum_rows_.data(),
             .c_count = panel.padded});
      }
      for (int64_t i = 0; i < count; ++i)
        finite &=
            transforms_.to_output({addresses + i * kOutputs, offset}, sums_.line(memory, i), panel.count);
    }
    return finite;
  }

  Phase phase_;
  Tiles tiles_;
  int64_t block_, blocks_;
  Channels channels_;
  WinogradTransforms transforms_;
  /// The taps of a third axis are further terms.
  int64_t depth_taps_, term_count_, tap_bytes_;
  ScratchPlan plan_;
  Matrices inputs_, sums_;
  int64_t zeros_, discarded_, addresses_;
  std::vector<int64_t> rows_, sum_rows_, terms_;
};

class WinogradGradient final : public WeightGradient {
 public:
  WinogradGradient(const ConvolutionProblem& problem, const Phase& phase, const Tiles& tiles)
      : WeightGradient(problem, phase, Channels(problem, Lanes::Channels, false, kSide),
                       ceil_div(tiles.size(), kBlock), kSide),
        tiles_(tiles),

        transforms_(winograd_transforms(problem.dtype)),
        groups_(channels_.slices[0].groups),
        inputs_(plan_, kBlock, groups_ * band_ * channels_.sum_item),
        outputs_(plan_, kBlock,
                 (groups_ * channels_.slices[0].channels + channels_.code.lanes) * channels_.sum_item),
        sums_(plan_, 1, band_ * channels_.padded_columns_of(channels_.slices[0]) * channels_.sum_item),
        zeros_(plan_.add(std::max(inputs_.pitch, outputs_.pitch))),
        addresses_(plan_.add(kBlock * kPoints * kOffsetBytes)),
        sum_rows_(plan_.add(band_ * kOffsetBytes)),
        rows_(band_),
        terms_(kBlock) {
    list_offsets(rows_.data(), band_, channels_.sum_item);
    list_offsets(terms_.data(), kBlock, inputs_.pitch);
  }

  std::string name() const override { return fmt::format("Winograd weight gradient, in {} parts", parts_); }

 private:
  // Of tiles, and of channels on each side: the three sets of matrices share an L2.
  static constexpr int64_t kBlock = 48, kSide = 64;

  bool compute(const Task& task, char* workspace) const override {
    char* memory = scratch(plan_.size());
    std::memset(memory + zeros_, 0, addresses_ - zeros_);
    bool finite = true;
    for (int64_t tap = 0; tap < phase_.input[1].taps; ++tap) {
      for (int64_t block = task.first_block; block < task.end_block; ++block)
        add_block(task, block, tap, memory);
      for (const Panel& panel : channels_.panels_of(task.slice)) {
        const int64_t count = task.channels * panel.padded, step = count * channels_.sum_item;
        finite &= transforms_.to_weight({sums_of(task, panel, workspace) + tap * kTaps * step, step},
                                        sums_of_panel(task, panel, memory), count);
      }
    }
    return finite;
  }

  WinogradTransforms::Evenly sums_of_panel(const Task& task, const Panel& panel, char* memory) const {
    const int64_t columns = panel.position - channels_.panels[task.slice.first_panel].position;
    return sums_.line(memory, 0, columns * band_ * channels_.sum_item);
  }

  void add_block(const Task& task, int64_t block, int64_t depth_tap, char* memory) const {
    const Slice& slice = task.slice;
    const int64_t first = block * kBlock, count = std::min(kBlock, tiles_.size() - first),
                  item = channels_.sum_item;
    auto* addresses = reinterpret_cast<char**>(memory + addresses_);
    auto* sum_rows = reinterpret_cast<int64_t*>(memory + sum_rows_);
    tiles_.list_inputs(addresses, task.input, first, count, depth_tap, memory + zeros_);
    for (int64_t i = 0; i < count; ++i)
      transforms_.from_input(inputs_.line(memory, i), {addresses + i * kPoints},
                             slice.groups * task.channels);
    tiles_.list_outputs(addresses, task.output, first, count, memory + zeros_);
    for (int64_t i = 0; i < count; ++i)
      transforms_.from_output(outputs_.line(memory, i), {addresses + i * kOutputs},
                              slice.groups * slice.channels);

    for (const Panel& panel : channels_.panels_of(slice)) {
      list_offsets(sum_rows, task.channels, panel.padded * item);
      for (int point = 0; point < kPoints; ++point) {
        char* sums = sums_of_panel(task, panel, memory)[point];
        // The columns that pad a panel stay zero, and so finite.
        if (block == task.first_block && panel.count < panel.padded)
          std::memset(sums, 0, task.channels * panel.padded * item);
        panel.multiply({.a = inputs_.line(memory, 0, (panel.group - slice.group) * band_ * item)[point],
                        .rows = std::span(rows_).first(task.channels),
                        .terms = std::span(terms_).first(count),
                        .b = outputs_.line(memory, 0, channels_.start(slice, panel) * item)[point],
                        .b_stride = outputs_.pitch,
                        .c = sums,
                        .c_rows = sum_rows,
                        .c_count = panel.count,
                        .accumulate = block > task.first_block});
      }
    }
  }

  Tiles tiles_;
  WinogradTransforms transforms_;
  int64_t groups_;
  ScratchPlan plan_;
  Matrices inputs_, outputs_, sums_;
  int64_t zeros_, addresses_, sum_rows_;
  std::vector<int64_t> rows_, terms_;
};

/// Compares the two methods' times for one group and one tap of depth, in vector FMAs.
bool pays(const ConvolutionProblem& problem, const Phase& phase, const Tiles& tiles) {
  // To transform a vector of one tile, and a vector of weights together with its trip through memory.
  constexpr double kTileCost = 100, kWeightCost = 200;
  const Microkernels code = microkernels(problem.dtype);
  const auto vectors = [&](int64_t channels) { return static_cast<double>(ceil_div(channels, code.lanes)); };
  const double weights = static_cast<double>(problem.in_channels) * vectors(problem.out_channels);
  const double tile =
      kPoints * weights + kTileCost * (vectors(problem.in_channels) + vectors(problem.out_channels));
  const bool in_pairs = code.copy_pairs != nullptr;
  return static_cast<double>(tiles.size()) * tile + kWeightCost * weights <
         static_cast<double>(phase.pixels()) * kTaps * weights / (in_pairs ? 2 : 1);
}

}  // namespace

std::unique_ptr<Method> winograd_method(const ConvolutionProblem& problem, const Phase& phase) {
  for (const Reading& axis : std::span(phase.input).last(2)) {
    if (axis.taps != 3 || axis.stride != 1) return nullptr;
  }
  const Tiles tiles(phase);
  if (choose_lanes(problem, phase.output.back().length) != Lanes::Channels || !pays(problem, phase, tiles))
    return nullptr;
  if (problem.makes_weight) return std::make_unique<WinogradGradient>(problem, phase, tiles);
  return std::make_unique<WinogradOutput>(problem, phase, tiles);
}

}  // namespace wootz::cpu::conv
