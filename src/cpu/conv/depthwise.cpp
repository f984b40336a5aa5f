// A depthwise convolution makes too few products of each input to pay for staging it, so the usual
// ones are read where they lie.

#include "core/dtype.h"
#include "core/util.h"
#include "cpu/conv/depthwise_line.h"
#include "cpu/conv/microkernels.h"
#include "cpu/copy.h"
#include "cpu/threads.h"

namespace wootz::cpu::conv {
namespace {

class Depthwise final : public Method {
 public:
  Depthwise(const ConvolutionProblem& problem, const Phase& phase)
      : phase_(phase),
        channels_(problem.groups),
        group_stride_(problem.group_stride),
        item_(static_cast<int64_t>(size_of(problem.dtype))),
        tap_bytes_(channels_ * static_cast<int64_t>(size_of(widened(problem.dtype)))),
        kernel_(depthwise_kernel(problem.dtype, phase.input.back().stride)),
        widen_(microkernels(problem.dtype).widen) {
    workspace_bytes = (phase.taps() + 1) * tap_bytes_;
  }

  std::string name() const override { return "depthwise, with lanes across groups"; }

  bool run(const Arrays& arrays) const override {
    char* unconverted = arrays.workspace + phase_.taps() * tap_bytes_;
    for (int64_t tap = 0; tap < phase_.taps(); ++tap) {
      copy_(unconverted, {0, 1}, arrays.weight + phase_.tap_offset(tap) * item_, {0, group_stride_}, 1,
            channels_);
      widen_(arrays.workspace + tap * tap_bytes_, 0, unconverted, 0, 1, channels_);
    }
    // Products that pay for a task. Tasks take whole lines where there are enough.
    constexpr int64_t kSmallestWork = 1 << 17;
    const int64_t width = phase_.output.back().length, pixels = phase_.pixels();
    const int64_t tasks =
        std::min(ceil_div(pixels * channels_ * phase_.taps(), kSmallestWork), int64_t{8} * thread_count());
    const int64_t unit = pixels / width >= tasks ? width : 1, units = pixels / unit;
    parallel_for(tasks, [&](int64_t task) {
      compute(arrays, task * units / tasks * unit, (task + 1) * units / tasks * unit);
    });
    return true;
  }

 private:
  void compute(const Arrays& arrays, int64_t pixel, int64_t end) const {
    const auto& [batch, depth, rows, columns] = phase_.input;
    const Readings& out = phase_.output;
    SmallVector<DepthwiseLine::Source, 16> sources;
    for (int64_t count = 0; pixel < end; pixel += count) {
      const int64_t x = pixel % out[3].length, line = pixel / out[3].length, y = line % out[2].length;
      const int64_t z = line / out[2].length % out[1].length, n = line / out[2].length / out[1].length;
      count = std::min(out[3].length - x, end - pixel);
      sources.clear();
      for (int64_t i = 0; i < depth.taps; ++i) {
        for (int64_t j = 0; j < rows.taps; ++j) {
          const int64_t plane = depth.first + z * depth.stride + i * depth.dilation;
          const int64_t row = rows.first + y * rows.stride + j * rows.dilation;
          if (plane < 0 || plane >= depth.length || row < 0 || row >= rows.length) continue;
          sources.push_back({arrays.input + n * batch.bytes + plane * depth.bytes + row * rows.bytes,
                             arrays.workspace + (i * rows.taps + j) * columns.taps * tap_bytes_});
        }
      }
      kernel_({{sources.data(), sources.size()},
               std::min<size_t>(rows.stride, sources.size()),
               columns,
               arrays.output + n * out[0].bytes + z * out[1].bytes + y * out[2].bytes,
               out[3].bytes,
               x,
               x + count,
               channels_});
    }
  }

  Phase phase_;
  int64_t channels_, group_stride_, item_, tap_bytes_;
  DepthwiseKernel kernel_;
  TileCopy copy_ = tile_copy(item_);
  Convert widen_;
};

}  // namespace

std::unique_ptr<Method> depthwise_method(const ConvolutionProblem& problem, const Phase& phase) {
  // The kernel sums all the taps in registers.
  constexpr int64_t kMostTaps = 1024;
  const Reading& line = phase.input.back();
  if (problem.makes_weight || problem.in_channels * problem.out_channels != 1 || line.stride > 2 ||
      (line.dilation != 1 && line.taps > 1) || phase.taps() > kMostTaps ||
      problem.groups < microkernels(problem.dtype).lanes)
    return nullptr;
  return std::make_unique<Depthwise>(problem, phase);
}

}  // namespace wootz::cpu::conv
