// A convolution as a product of pixels by terms (taps and input channels) with packed weights. A
// task stages one box of the input, and runs the panels of one slice over it.

#include <fmt/format.h>

#include "core/util.h"
#include "cpu/conv/channels.h"
#include "cpu/pages.h"
#include "cpu/threads.h"

namespace wootz::cpu::conv {
namespace {

// The terms that are summed in registers. Their weights take an eighth of a typical L2.
constexpr int64_t kLongestSlab = 640;
constexpr int64_t kStageBytes = 384 << 10;
// Enough pixels to pay for fetching the weights, and few enough for their offsets to stay in cache.
constexpr int64_t kFewestPixels = 112, kMostPixels = 8192;
// Products that pay for a task, and weights that do.
constexpr int64_t kSmallestWork = 1 << 18, kSmallestPacking = 1 << 14;

/// With few pixels, tasks share out the weights; else they would each read all of them.
int64_t most_columns(const ConvolutionProblem& problem, const Phase& phase) {
  constexpr int64_t kNarrow = 64, kWide = 256;
  return phase.pixels() < std::min(problem.out_channels, kFewestPixels * 2 * thread_count()) ? kNarrow
                                                                                             : kWide;
}

/// An odd number of channels is padded, which only the last group of a stage could be.
bool can_pair(const ConvolutionProblem& problem) {
  return problem.in_channels % 2 == 0 || (problem.groups == 1 && problem.in_channels > 1);
}

class DirectOutput final : public Method {
 public:
  DirectOutput(const ConvolutionProblem& problem, const Phase& phase)
      : phase_(phase),
        channels_(problem, choose_lanes(problem, phase.output.back().length), can_pair(problem),
                  most_columns(problem, phase)),
        depth_(ceil_div(problem.in_channels, channels_.per_term)),
        term_count_(phase.taps() * depth_),
        slab_(ceil_div(term_count_, ceil_div(term_count_, kLongestSlab))) {
    const Stage::Format in = channels_.format(depth_), out = channels_.format(channels_.slices[0].channels);
    in_place_ = channels_.item == channels_.sum_item && out.planes == 1 && out.line_lanes == 1;
    choose_boxes(in.channels, out.channels);
    input_ = Stage(phase.input, boxes_.extents(), in);
    output_ = Stage(phase.output, boxes_.extents(), out);
    terms_.resize(term_count_);
    input_.list_terms(terms_.data(), depth_);

    // Weights that few boxes read are packed by their tasks, straight into the cache.
    shared_weights_ = boxes_.size() > 2;
    if (shared_weights_) workspace_bytes = term_count_ * channels_.padded_columns * channels_.sum_item;
    const int64_t slab_bytes = slab_ * Microkernels::kMostVectors * channels_.code.lanes * channels_.sum_item;
    ScratchPlan plan;
    unconverted_ = plan.add(slab_bytes);
    packed_ = plan.add(slab_bytes);
    staged_ = plan.add(input_.bytes);
    sums_ = plan.add(in_place_ ? 0 : output_.bytes);
    offsets_ = plan.add(2 * Box{{}, boxes_.extents()}.pixels() * int64_t{sizeof(int64_t)});
    scratch_bytes_ = plan.size();
  }

  std::string name() const override {
    return fmt::format("direct, with lanes across {}, in {} boxes and {} slices", channels_.name(),
                       boxes_.size(), channels_.slices.size());
  }

  bool run(const Arrays& arrays) const override {
    if (shared_weights_) {
      const auto panels = static_cast<int64_t>(channels_.panels.size());
      const int64_t tasks =
          std::min(panels, ceil_div(term_count_ * channels_.padded_columns, kSmallestPacking));
      parallel_for(tasks, [&](int64_t task) {
        for (int64_t i = task; i < panels; i += tasks) {
          const Panel& panel = channels_.panels[i];
          for (int64_t term = 0; term < term_count_; term += slab_)
            pack(shared_slab(arrays, panel, term), arrays.weight, panel, term, scratch(scratch_bytes_));
        }
      });
    }
    const auto slices = static_cast<int64_t>(channels_.slices.size());
    parallel_for(boxes_.size() * slices, [&](int64_t task) {
      compute(arrays, boxes_[task / slices], channels_.slices[task % slices]);
    });
    return true;
  }

 private:
  void choose_boxes(int64_t staged_channels, int64_t columns) {
    int64_t per_pixel = staged_channels;
    for (const Reading& axis : phase_.input) per_pixel *= std::min(axis.stride, axis.taps);
    if (!in_place_) per_pixel += columns;
    int64_t pixels = std::clamp(kStageBytes / (per_pixel * channels_.sum_item), kFewestPixels, kMostPixels);
    // Several tasks for each thread even out their ends.
    constexpr int64_t kTasksPerThread = 8;
    const int64_t wanted =
        ceil_div(kTasksPerThread * thread_count(), static_cast<int64_t>(channels_.slices.size()));
    const int64_t fewest = std::max(kSmallestWork / (term_count_ * columns), kFewestPixels);
    if (thread_count() > 1) pixels = std::min(pixels, std::max(ceil_div(phase_.pixels(), wanted), fewest));
    boxes_ = Boxes(phase_.output, pixels);
  }

  char* shared_slab(const Arrays& arrays, const Panel& panel, int64_t term) const {
    return arrays.workspace + (panel.position * term_count_ + term * panel.padded) * channels_.sum_item;
  }

  /// Packs the slab that starts at `term`, as a line of columns for each term.
  void pack(char* to, const char* weight, const Panel& panel, int64_t term, char* memory) const {
    const int64_t item = channels_.item, line_bytes = panel.padded * item;
    const int64_t begin = term * channels_.per_term,
                  end = std::min(term + slab_, term_count_) * channels_.per_term;
    char* lines = item == channels_.sum_item ? to : memory + unconverted_;

    for (int64_t line = begin, count = 0; line < end; line += count) {
      const int64_t per_tap = depth_ * channels_.per_term, tap = line / per_tap, channel = line % per_tap;
      count = std::min(per_tap - channel, end - line);
      const int64_t real = std::min(count, channels_.in_channels - channel);
      char* first = lines + (line - begin) * line_bytes;
      channels_.read_weights(first, weight, panel, phase_.tap_offset(tap), channel, real);
      std::fill(first + real * line_bytes, first + count * line_bytes, 0);
    }
    if (channels_.per_term == 2) {
      channels_.code.pair_lines(to, lines, end - begin, panel.padded);
    } else if (lines != to) {
      channels_.code.widen(to, 0, lines, 0, 1, (end - begin) * panel.padded);
    }
  }

  void compute(const Arrays& arrays, const Box& box, const Slice& slice) const {
    const Microkernels& code = channels_.code;
    char* memory = scratch(scratch_bytes_);
    input_.fill(memory + staged_, arrays.input + slice.group * channels_.in_channels * channels_.item, box,
                slice.groups * channels_.in_channels, channels_.per_term == 2 ? code.copy_pairs : code.widen);

    char* output = arrays.output + channels_.start(slice) * channels_.item;
    char* sums = in_place_ ? output : memory + sums_;
    Extents count = box.count, steps = input_.pixel_steps, sum_steps = output_.pixel_steps;
    for (int axis = 0; in_place_ && axis < kAxes; ++axis) {
      sum_steps[axis] = phase_.output[axis].bytes;
      sums += box.first[axis] * sum_steps[axis];
    }
    const bool across_pixels = channels_.across == Lanes::Pixels;
    const int64_t vector_bytes = code.lanes * channels_.sum_item;
    if (across_pixels) {
      count.back() = ceil_div(count.back(), code.lanes);
      steps.back() = sum_steps.back() = vector_bytes;
    }
    auto* offsets = reinterpret_cast<int64_t*>(memory + offsets_);
    Sums tile{.rows = list_offsets(offsets, count, steps),
              .c_rows = list_offsets(offsets + box.pixels(), count, sum_steps).data(),
              .c_stride = output_.channel_offset(1)};

    for (const Panel& panel : channels_.panels_of(slice)) {
      tile.a = memory + staged_ + input_.channel_offset((panel.group - slice.group) * depth_);
      tile.b_stride = panel.padded * channels_.sum_item;
      tile.c = sums + output_.channel_offset(channels_.start(slice, panel));
      tile.c_count = panel.count * (across_pixels ? code.lanes : 1);
      for (int64_t term = 0; term < term_count_; term += slab_) {
        if (!shared_weights_) pack(memory + packed_, arrays.weight, panel, term, memory);
        tile.b = shared_weights_ ? shared_slab(arrays, panel, term) : memory + packed_;
        tile.terms = std::span(terms_).subspan(term, std::min(slab_, term_count_ - term));
        tile.accumulate = term > 0;
        panel.multiply(tile);
      }
    }
    if (!in_place_) output_.drain(sums, output, box, slice.groups * slice.channels, code.narrow);
  }

  Phase phase_;
  Channels channels_;

  /// The terms of one tap, of all, and of one slab.
  int64_t depth_, term_count_, slab_;
  bool in_place_ = false, shared_weights_ = false;
  Boxes boxes_;
  Stage input_, output_;
  std::vector<int64_t> terms_;
  int64_t unconverted_ = 0, packed_ = 0, staged_ = 0, sums_ = 0, offsets_ = 0, scratch_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Method> direct_output(const ConvolutionProblem& problem, const Phase& phase) {
  return std::make_unique<DirectOutput>(problem, phase);
}

}  // namespace wootz::cpu::conv
