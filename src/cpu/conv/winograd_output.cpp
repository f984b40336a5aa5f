#include <fmt/format.h>

#include <atomic>
#include <cstring>

#include "cpu/conv/winograd.h"
#include "cpu/threads.h"

namespace wootz::cpu::conv::winograd {
namespace {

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

}  // namespace

std::unique_ptr<Method> output_method(const ConvolutionProblem& problem, const Phase& phase,
                                      const Tiles& tiles) {
  return std::make_unique<WinogradOutput>(problem, phase, tiles);
}

}  // namespace wootz::cpu::conv::winograd
