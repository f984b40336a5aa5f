#include <cstring>

#include "core/layout.h"
#include "cpu/conv/phase.h"
#include "cpu/kernels.h"

namespace wootz::cpu {
namespace {

class Convolution final : public CpuKernel {
 public:
  Convolution(const ConvolutionProblem& problem, Tensor result)
      : problem_(problem), result_(std::move(result)), phases_(conv::phases_of(problem)) {
    int64_t reached = 0;
    for (const conv::Phase& phase : phases_) {
      Methods& methods = methods_.emplace_back();
      if (auto winograd = conv::winograd_method(problem, phase)) methods.push_back(std::move(winograd));
      std::unique_ptr<conv::Method> sure = conv::depthwise_method(problem, phase);
      if (!sure) sure = (problem.makes_weight ? conv::direct_gradient : conv::direct_output)(problem, phase);
      methods.push_back(std::move(sure));
      for (const auto& method : methods)
        workspace_bytes_ = std::max(workspace_bytes_, method->workspace_bytes);
      reached += problem.makes_weight ? phase.taps() * problem.in_channels : phase.pixels();
    }
    has_gaps_ = reached * problem.groups * problem.out_channels < element_count(result_.shape);
  }

  size_t workspace_bytes() const override { return workspace_bytes_; }

  void run(const Arguments& arguments) const override {
    const auto item = static_cast<int64_t>(size_of(problem_.dtype));
    const auto start = [&](ConvolutionProblem::Place place) {
      return arguments.buffers[place.buffer] + place.offset * item;
    };
    if (has_gaps_)
      std::memset(start({result_.buffer, result_.layout.offset}), 0, element_count(result_.shape) * item);
    for (size_t i = 0; i < phases_.size(); ++i) {
      const conv::Arrays arrays{start(problem_.input), start(problem_.weight) + phases_[i].weight_bytes,
                                start(problem_.output) + phases_[i].output_bytes, arguments.workspace};
      for (const auto& method : methods_[i]) {
        if (method->run(arrays)) break;
      }
    }
  }

  std::string listing() const override {
    std::string text;
    for (const Methods& methods : methods_) text += methods[0]->name() + "\n";
    return text;
  }

 private:
  /// Those of one phase, in the order in which they are tried.
  using Methods = std::vector<std::unique_ptr<conv::Method>>;

  ConvolutionProblem problem_;
  Tensor result_;
  std::vector<conv::Phase> phases_;
  std::vector<Methods> methods_;
  int64_t workspace_bytes_ = 0;
  /// Whether some of the result is in no phase, and so is zero.
  bool has_gaps_ = false;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const family::Convolution& family, const CallKernel& call) {
  return std::make_unique<Convolution>(describe_convolution(family, call), call.outputs[0]);
}

}  // namespace wootz::cpu
