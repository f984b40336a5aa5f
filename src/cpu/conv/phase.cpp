#include "cpu/conv/phase.h"

#include <numeric>
#include <unordered_map>

#include "core/util.h"

namespace wootz::cpu::conv {

int64_t Phase::tap_offset(int64_t tap) const {
  int64_t offset = 0;
  for (int axis = kAxes - 1; tap != 0; --axis) {
    offset += tap % input[axis].taps * tap_strides[axis];
    tap /= input[axis].taps;
  }
  return offset;
}

std::vector<Phase> phases_of(const ConvolutionProblem& problem) {
  const auto item = static_cast<int64_t>(size_of(problem.dtype));
  int64_t input_step = problem.groups * problem.in_channels * item;
  int64_t output_step = problem.groups * problem.out_channels * item;
  std::vector<Phase> phases(1);
  for (int at = kAxes - 1; at >= 0; --at) {
    const ConvolutionProblem::Axis axis =
        at == 0 ? ConvolutionProblem::Axis{problem.batch, 1, problem.batch} : problem.axes[at - 1];
    // Outputs and taps each come back to the same place between two inputs after a period.
    const int64_t gap = axis.input_dilation;
    const int64_t output_period = gap / std::gcd(gap, axis.stride);
    const int64_t tap_period = gap / std::gcd(gap, axis.kernel_dilation);
    const auto place = [&](int64_t position) { return (position % gap + gap) % gap; };
    std::unordered_map<int64_t, int64_t> tap_at;
    for (int64_t tap = 0; tap < std::min(axis.taps, tap_period); ++tap)
      tap_at[place(axis.padding - tap * axis.kernel_dilation)] = tap;

    std::vector<Phase> finer;
    for (int64_t output = 0; output < std::min(axis.outputs, output_period); ++output) {
      const auto found = tap_at.find(place(output * axis.stride));
      if (found == tap_at.end()) continue;
      const int64_t tap = found->second;
      for (Phase phase : phases) {
        phase.input[at] = {axis.inputs,
                           input_step,
                           (output * axis.stride + tap * axis.kernel_dilation - axis.padding) / gap,
                           output_period * axis.stride / gap,
                           ceil_div(axis.taps - tap, tap_period),
                           tap_period * axis.kernel_dilation / gap};
        phase.output[at] = {ceil_div(axis.outputs - output, output_period),
                            std::min(output_period, axis.outputs) * output_step};
        phase.tap_strides[at] = std::min(tap_period, axis.taps) * axis.tap_stride;
        phase.output_bytes += output * output_step;
        phase.weight_bytes += tap * axis.tap_stride * item;
        finer.push_back(phase);
      }
    }
    phases = std::move(finer);
    input_step *= axis.inputs;
    output_step *= axis.outputs;
  }
  return phases;
}

}  // namespace wootz::cpu::conv
