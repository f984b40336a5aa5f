// A weight's gradient is the output's product with the two tables exchanged: its rows are taps and
// input channels, and its terms are the pixels of a box.

#include <fmt/format.h>

#include "core/util.h"
#include "cpu/conv/gradient.h"
#include "cpu/pages.h"

namespace wootz::cpu::conv {
namespace {

// The sums of a task, and its two stages, share an L2.
constexpr int64_t kMostColumns = 128, kMostRows = 640, kMostPixels = 384;

class DirectGradient final : public WeightGradient {
 public:
  DirectGradient(const ConvolutionProblem& problem, const Phase& phase, const Boxes& boxes)
      : WeightGradient(problem, phase, Channels(problem, choose_lanes(problem, 0), true, kMostColumns),
                       boxes.size(), ceil_div(kMostRows, phase.taps())),
        boxes_(boxes),
        input_(phase.input, boxes.extents(), channels_.format(band_)),
        output_(phase.output, boxes.extents(), channels_.format(channels_.slices[0].channels)) {
    ScratchPlan plan;
    plan.add(input_.bytes);
    staged_output_ = plan.add(output_.bytes);
    stages_bytes_ = plan.size();
    second_stages_ = plan.add((channels_.per_term - 1) * stages_bytes_);
    offsets_ = plan.add((kMostPixels + 2 * phase.taps() * band_) * int64_t{sizeof(int64_t)});
    scratch_bytes_ = plan.size();
  }

  std::string name() const override {
    return fmt::format("direct weight gradient, with lanes across {}, in {} parts", channels_.name(), parts_);
  }

 private:
  bool compute(const Task& task, char* workspace) const override {
    const Microkernels& code = channels_.code;
    const Slice& slice = task.slice;
    char* memory = scratch(scratch_bytes_);
    const int64_t row_count = phase_.taps() * task.channels;
    auto* rows = reinterpret_cast<int64_t*>(memory + offsets_);
    int64_t* sum_rows = rows + row_count;
    input_.list_terms(rows, task.channels);

    const auto fill = [&](char* stages, const Box& box) {
      input_.fill(stages, task.input, box, slice.groups * task.channels, code.widen);
      output_.fill(stages + staged_output_, task.output, box, slice.groups * slice.channels, code.widen);
    };
    for (int64_t block = task.first_block; block < task.end_block; ++block) {
      const Box box = boxes_[block];
      const bool is_first = block == task.first_block;
      fill(memory, box);
      // A pair is a pixel of each of two boxes. A widened element alone is a pair with a zero.
      if (channels_.per_term == 2 && block + 1 < task.end_block && boxes_[block + 1].count == box.count) {
        fill(memory + second_stages_, boxes_[++block]);
        code.pair_widened(memory, memory + second_stages_, stages_bytes_);
      }
      Sums tile{.rows = {rows, sum_rows},
                .terms = list_offsets(sum_rows + row_count, box.count, input_.pixel_steps),
                .b_stride = output_.pixel_steps.back(),
                .c_rows = sum_rows,
                .accumulate = !is_first};
      for (const Panel& panel : channels_.panels_of(slice)) {
        list_offsets(sum_rows, row_count, panel.padded * channels_.sum_item);
        tile.a = memory + input_.channel_offset((panel.group - slice.group) * band_);
        tile.b = memory + staged_output_ + output_.channel_offset(channels_.start(slice, panel));
        tile.c = sums_of(task, panel, workspace);
        tile.c_count = panel.padded;
        panel.multiply(tile);
      }
    }
    return true;
  }

  Boxes boxes_;
  Stage input_, output_;
  int64_t staged_output_ = 0, stages_bytes_ = 0, second_stages_ = 0, offsets_ = 0, scratch_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Method> direct_gradient(const ConvolutionProblem& problem, const Phase& phase) {
  // Boxes are best paired if they are equal, and so divide the axis that they cut.
  Boxes boxes(phase.output, kMostPixels);
  for (int64_t most = kMostPixels; most >= kMostPixels / 2; --most) {
    const Boxes even(phase.output, most);
    if (even.size() * even[0].pixels() != phase.pixels()) continue;
    boxes = even;
    break;
  }
  return std::make_unique<DirectGradient>(problem, phase, boxes);
}

}  // namespace wootz::cpu::conv
