#include "runtime/flops.h"

#include <cmath>

#include "kernel/attention.h"
#include "kernel/convolution_problem.h"
#include "kernel/families.h"

namespace wootz::runtime {
namespace {

/// Products of lengths can pass 2^63.
template <class... Lengths>
double product(Lengths... lengths) {
  return (static_cast<double>(lengths) * ...);
}

double elements(const Tensor& array) { return product(element_count(array.shape)); }
double per_real_flop(Dtype dtype) { return dtype == complex64 ? 4 : 1; }

double count(const FusedKernel& kernel) {
  using Kind = Instruction::Kind;
  const double all = product(element_count(kernel.shape)),
               rows = product(element_count(kernel.outer_shape()));
  const Passes passes(kernel);
  double flops = 0;
  for (size_t i = 0; i < kernel.code.size(); ++i) {
    const Instruction& each = kernel.code[i];
    if (each.kind == Kind::Reduce || each.kind == Kind::Scan) flops += all;
    if (each.kind == Kind::Apply && each.op != Op::Cast && each.op != Op::Bitcast)
      flops += passes.per_row[i] ? rows : all;
  }
  return flops;
}

double count(const ChainKernel& kernel) {
  double flops = 0;
  for (const FusedKernel& stage : kernel.stages) flops += count(stage);
  return flops;
}

double count(const MatmulKernel& kernel) {
  // Segments are taken to cover k once between them.
  const int64_t products = kernel.segments ? 1 : kernel.batch_count();
  return product(2, products, kernel.m, kernel.n, kernel.k) * per_real_flop(kernel.a.dtype) +
         count(kernel.epilogue);
}

double count(const GatherKernel& /*kernel*/) { return 0; }

template <class Family>
double count(const Family& /*family*/, const CallKernel& /*call*/) {
  return 0;
}

double count(const family::Scan& /*family*/, const CallKernel& call) { return elements(call.outputs[0]); }

double count(const family::Scatter& family, const CallKernel& call) {
  return family.mode == family::Scatter::Mode::Assign ? 0 : elements(call.inputs[1]);
}

double count(const family::Dequantize& family, const CallKernel& call) {
  return (family.format.is_affine() ? 2 : 1) * elements(call.outputs[0]);
}

double count(const family::Hadamard& /*family*/, const CallKernel& call) {
  return elements(call.inputs[0]) * std::log2(call.inputs[0].shape.back());
}

double count(const family::Fourier& family, const CallKernel& call) {
  const auto [outer, length, inner] = family.lines(call);
  return (family.real ? 2.5 : 5) * product(outer, length, inner) * std::log2(length);
}

double count(const family::Convolution& family, const CallKernel& call) {
  const ConvolutionProblem problem = describe_convolution(family, call);
  double flops = product(2, problem.batch, problem.groups, problem.in_channels, problem.out_channels);
  // The zeros that a transposed convolution puts between its inputs are no work.
  for (const ConvolutionProblem::Axis& axis : problem.axes)
    flops *= product(axis.taps, axis.input_dilation > 1 ? std::min(axis.inputs, axis.outputs) : axis.outputs);
  return flops;
}

double count(const family::Attention& family, const CallKernel& call) {
  const AttentionProblem p(family, call);
  // The pairs of a query i and a key before i + `shift`.
  const auto before = [&](int64_t shift) {
    const auto triangle = [](int64_t side) { return side > 0 ? product(side, side - 1) / 2 : 0; };
    return triangle(p.queries + shift) - triangle(shift) - triangle(p.queries + shift - p.keys) +
           triangle(shift - p.keys);
  };
  const double pairs = before(p.band.highest + 1) - before(p.band.lowest);
  const int64_t features = family.backward ? 3 * p.depth + 2 * p.width : p.depth + p.width;
  return product(2, p.matrices, p.group, features) * pairs;
}

/// The leading terms; those of the iterative kinds are the usual estimates.
double count(const family::Factor& family, const CallKernel& call) {
  using Kind = family::Factor::Kind;
  const Shape& shape = call.inputs.back().shape;
  const double k = product(std::min(shape[1], shape[2])), m = product(std::max(shape[1], shape[2]));
  const double cube = k * k * k, tall = m * k * k;
  double each = 0;
  switch (family.kind) {
    case Kind::Lu: each = tall - cube / 3; break;
    case Kind::Cholesky: each = cube / 3; break;
    case Kind::Qr: each = 4 * tall - 4 * cube / 3; break;
    case Kind::Svd:
      each = family.vectors ? 4 * m * m * k + 8 * tall + 9 * cube : 4 * tall - 4 * cube / 3;
      break;
    case Kind::Eigh: each = family.vectors ? 9 * cube : 4 * cube / 3; break;
    case Kind::Eig: each = family.vectors ? 25 * cube : 10 * cube; break;
    case Kind::Solve: each = product(shape[1], shape[2], shape[2]); break;
  }
  return product(shape[0]) * each * per_real_flop(call.inputs[0].dtype);
}

double count(const CallKernel& call) {
  return (call.prologue ? count(*call.prologue) : 0) +
         std::visit([&](const auto& family) { return count(family, call); }, call.family->parameters);
}

}  // namespace

double flops_of(const Kernel& kernel) {
  return std::visit([](const auto& each) { return count(each); }, kernel);
}

}  // namespace wootz::runtime
