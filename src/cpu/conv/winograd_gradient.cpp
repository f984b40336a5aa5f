#include <fmt/format.h>

#include <cstring>

#include "cpu/conv/gradient.h"
#include "cpu/conv/winograd.h"

namespace wootz::cpu::conv::winograd {
namespace {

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

}  // namespace

std::unique_ptr<Method> gradient_method(const ConvolutionProblem& problem, const Phase& phase,
                                        const Tiles& tiles) {
  return std::make_unique<WinogradGradient>(problem, phase, tiles);
}

}  // namespace wootz::cpu::conv::winograd
