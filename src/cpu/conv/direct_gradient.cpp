// A weight's gradient is the output's product with the two tables exchanged: its rows are taps and
// input channels, and its terms are pixels. A task sums some boxes for a slice and a band of input
// channels. The order of a sum depends on the shapes alone.

#include <fmt/format.h>

#include "core/util.h"
#include "cpu/conv/channels.h"
#include "cpu/pages.h"
#include "cpu/threads.h"

namespace wootz::cpu::conv {
namespace {

// The sums of a task, and its two stages, share an L2.
constexpr int64_t kMostColumns = 128, kMostRows = 640, kMostPixels = 384;
// Enough tasks for many cores, each with enough products to pay for its own copy of the sums.
constexpr int64_t kWantedTasks = 32, kFewestPixelsPerPart = 1024;

class DirectGradient final : public Method {
 public:
  DirectGradient(const ConvolutionProblem& problem, const Phase& phase)
      : phase_(phase),
        channels_(problem, choose_lanes(problem, 0), false, kMostColumns),
        copy_(tile_copy(channels_.item)),
        in_channels_(problem.in_channels),
        band_(in_channels_),
        boxes_(phase.output, kMostPixels) {
    // A band of several groups would not be one run of a pixel.
    const int64_t lanes = channels_.code.lanes;
    if (channels_.slices[0].groups == 1) {
      const int64_t widest = round_up(ceil_div(kMostRows, phase.taps()), lanes);
      band_ = std::min(round_up(ceil_div(in_channels_, ceil_div(in_channels_, widest)), lanes), in_channels_);
    }
    bands_ = ceil_div(in_channels_, band_);
    parts_ =
        std::clamp<int64_t>(std::min(kWantedTasks / (bands_ * static_cast<int64_t>(channels_.slices.size())),
                                     phase.pixels() / kFewestPixelsPerPart),
                            1, boxes_.size());
    part_bytes_ = phase.taps() * in_channels_ * channels_.padded_columns * channels_.sum_item;
    workspace_bytes = parts_ * part_bytes_;

    input_ = Stage(phase.input, boxes_.extents(), channels_.format(band_));
    output_ = Stage(phase.output, boxes_.extents(), channels_.format(channels_.slices[0].channels));
    ScratchPlan plan;
    plan.add(input_.bytes);
    staged_output_ = plan.add(output_.bytes);
    offsets_ = plan.add((kMostPixels + 2 * phase.taps() * band_) * int64_t{sizeof(int64_t)});
    scratch_bytes_ = plan.size();
  }

  std::string name() const override {
    return fmt::format("direct weight gradient, with lanes across {}, in {} parts", channels_.name(), parts_);
  }

  void run(const Arrays& arrays) const override {
    const auto slices = static_cast<int64_t>(channels_.slices.size());
    parallel_for(parts_ * bands_ * slices, [&](int64_t task) {
      compute(arrays, task / slices / bands_, task / slices % bands_, channels_.slices[task % slices]);
    });
    parallel_for(bands_ * slices,
                 [&](int64_t task) { finish(arrays, task / slices, channels_.slices[task % slices]); });
  }

 private:
  int64_t channels_of(int64_t band) const { return std::min(band_, in_channels_ - band * band_); }

  /// They are a line of columns for each tap and each channel of the band.
  char* sums_of(const Arrays& arrays, int64_t part, int64_t band, const Panel& panel) const {
    return arrays.workspace + part * part_bytes_ +
           (panel.position * in_channels_ + band * band_ * panel.padded) * phase_.taps() * channels_.sum_item;
  }

  void compute(const Arrays& arrays, int64_t part, int64_t band, const Slice& slice) const {
    const Microkernels& code = channels_.code;
    char* memory = scratch(scratch_bytes_);
    const int64_t channels = channels_of(band), row_count = phase_.taps() * channels;
    auto* rows = reinterpret_cast<int64_t*>(memory + offsets_);
    int64_t* sum_rows = rows + row_count;
    for (int64_t tap = 0; tap < phase_.taps(); ++tap) {
      const int64_t offset = input_.tap_offset(tap);
      for (int64_t i = 0; i < channels; ++i) rows[tap * channels + i] = offset + input_.channel_offset(i);
    }

    const int64_t first = part * boxes_.size() / parts_, end = (part + 1) * boxes_.size() / parts_;
    for (int64_t index = first; index < end; ++index) {
      const Box box = boxes_[index];
      input_.fill(memory, arrays.input + (slice.group * in_channels_ + band * band_) * channels_.item, box,
                  slice.groups * channels, code.widen);
      output_.fill(memory + staged_output_, arrays.output + channels_.start(slice) * channels_.item, box,
                   slice.groups * slice.channels, code.widen);
      Sums tile{.rows = {rows, sum_rows},
                .terms = list_offsets(sum_rows + row_count, box.count, input_.pixel_steps),
                .b_stride = output_.pixel_steps.back(),
                .c_rows = sum_rows,
                .c_stride = code.lanes * channels_.sum_item,
                .accumulate = index > first};
      for (size_t i = slice.first_panel; i < slice.end_panel; ++i) {
        const Panel& panel = channels_.panels[i];
        list_offsets(sum_rows, {1, 1, 1, row_count}, {0, 0, 0, panel.padded * channels_.sum_item});
        tile.a = memory + input_.channel_offset((panel.group - slice.group) * band_);
        tile.b = memory + staged_output_ + output_.channel_offset(channels_.start(slice, panel));
        tile.c = sums_of(arrays, part, band, panel);
        tile.c_count = panel.padded;
        panel.multiply(tile);
      }
    }
  }

  void finish(const Arrays& arrays, int64_t band, const Slice& slice) const {
    const int64_t channels = channels_of(band), item = channels_.item;
    for (size_t i = slice.first_panel; i < slice.end_panel; ++i) {
      const Panel& panel = channels_.panels[i];
      const int64_t per_tap = channels * panel.padded;
      for (int64_t tap = 0; tap < phase_.taps(); ++tap) {
        char* sums = sums_of(arrays, 0, band, panel) + tap * per_tap * channels_.sum_item;
        channels_.code.add_parts(sums, part_bytes_, parts_, per_tap);
        if (item != channels_.sum_item) channels_.code.narrow(sums, 0, sums, 0, 1, per_tap);
        copy_(arrays.weight + (channels_.weight_offset(panel) + phase_.tap_offset(tap) + band * band_) * item,
              {1, channels_.column_stride()}, sums, {panel.padded, 1}, channels, panel.count);
      }
    }
  }

  Phase phase_;
  Channels channels_;
  TileCopy copy_;
  int64_t in_channels_, band_;
  Boxes boxes_;
  int64_t bands_ = 0, parts_ = 0, part_bytes_ = 0;
  Stage input_, output_;
  int64_t staged_output_ = 0, offsets_ = 0, scratch_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Method> direct_weight_gradient(const ConvolutionProblem& problem, const Phase& phase) {
  return std::make_unique<DirectGradient>(problem, phase);
}

}  // namespace wootz::cpu::conv
