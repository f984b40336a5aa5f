#include "cpu/conv/gradient.h"

#include <atomic>

#include "core/util.h"
#include "cpu/threads.h"

namespace wootz::cpu::conv {

WeightGradient::WeightGradient(const ConvolutionProblem& problem, const Phase& phase, Channels channels,
                               int64_t blocks, int64_t widest_band)
    : phase_(phase), channels_(std::move(channels)), band_(problem.in_channels), blocks_(blocks) {
  // Enough tasks for many cores, each with enough pixels to pay for its own copy of the sums.
  constexpr int64_t kWantedTasks = 32, kFewestPixels = 1024;
  // A band of several groups would not be one run of a pixel.
  if (channels_.slices[0].groups == 1)
    band_ = std::min(even_part(band_, widest_band, channels_.code.lanes), band_);
  tasks_per_part_ = ceil_div(problem.in_channels, band_) * std::ssize(channels_.slices);
  parts_ = std::clamp<int64_t>(std::min(kWantedTasks / tasks_per_part_, phase.pixels() / kFewestPixels), 1,
                               blocks);
  // The threads of most machines share an even number equally.
  if (parts_ > 1) parts_ -= parts_ % 2;
  part_bytes_ = phase.taps() * problem.in_channels * channels_.padded_columns * channels_.sum_item;
  workspace_bytes = parts_ * part_bytes_;
}

bool WeightGradient::run(const Arrays& arrays) const {
  std::atomic<bool> done = true;
  parallel_for(parts_ * tasks_per_part_, [&](int64_t index) {
    if (!compute(task_at(index, arrays), arrays.workspace)) done = false;
  });
  parallel_for(tasks_per_part_, [&](int64_t index) { finish(task_at(index, arrays), arrays); });
  return done;
}

WeightGradient::Task WeightGradient::task_at(int64_t index, const Arrays& arrays) const {
  const int64_t slices = std::ssize(channels_.slices), part = index / tasks_per_part_;
  const int64_t channel = index % tasks_per_part_ / slices * band_;
  const Slice& slice = channels_.slices[index % slices];
  return {part,
          part * blocks_ / parts_,
          (part + 1) * blocks_ / parts_,
          channel,
          std::min(band_, channels_.in_channels - channel),
          slice,
          arrays.input + (slice.group * channels_.in_channels + channel) * channels_.item,
          arrays.output + channels_.start(slice) * channels_.item};
}

char* WeightGradient::sums_of(const Task& task, const Panel& panel, char* workspace) const {
  return workspace + task.part * part_bytes_ +
         (panel.position * channels_.in_channels + task.first_channel * panel.padded) * phase_.taps() *
             channels_.sum_item;
}

void WeightGradient::finish(const Task& task, const Arrays& arrays) const {
  for (const Panel& panel : channels_.panels_of(task.slice)) {
    const int64_t per_tap = task.channels * panel.padded;
    for (int64_t tap = 0; tap < phase_.taps(); ++tap) {
      char* sums = sums_of(task, panel, arrays.workspace) + tap * per_tap * channels_.sum_item;
      channels_.code.add_parts(sums, part_bytes_, parts_, per_tap);
      channels_.write_weights(arrays.weight, sums, panel, phase_.tap_offset(tap), task.first_channel,
                              task.channels);
    }
  }
}

}  // namespace wootz::cpu::conv
