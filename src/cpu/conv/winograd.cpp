// Where Winograd's method applies, and pays.

#include "cpu/conv/winograd.h"

namespace wootz::cpu::conv {
namespace {

using namespace winograd;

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
  return (problem.makes_weight ? gradient_method : output_method)(problem, phase, tiles);
}

}  // namespace wootz::cpu::conv
