#include <fmt/ranges.h>

#include <climits>
#include <map>

#include "core/error.h"
#include "cuda/backend.h"
#include "plan/plan.h"
#include "runtime/runtime.h"
#include "wootz/eval.h"

namespace wootz {
namespace {

using Kind = Instruction::Kind;

plan::Plan plan_for(std::span<const array> arrays, std::optional<DeviceType> device = {}) {
  plan::Snapshot graph;
  graph.take(arrays, device);
  return plan::make_plan(graph, runtime::fusion_enabled());
}

std::string lengths(const Shape& shape) {
  return shape.empty() ? "1" : fmt::format("{}", fmt::join(shape.begin(), shape.end(), "x"));
}

int64_t bytes_of(const Shape& shape, const Strides& strides, Dtype dtype) {
  return distinct_elements(shape, strides) * static_cast<int64_t>(size_of(dtype));
}

/// Adds a fused kernel's ops and traffic. Overlapping loads of one buffer count once, and those
/// of buffers from `link` on not at all.
void summarize_code(const FusedKernel& kernel, KernelSummary& summary, int link = INT_MAX) {
  struct Reads {
    int64_t total = 0;
    int64_t lowest = INT64_MAX;
    int64_t end = INT64_MIN;
  };
  std::map<int, Reads> by_buffer;
  for (const Instruction& each : kernel.code) {
    if (each.kind == Kind::Apply) summary.ops.emplace_back(info(each.op).name);
    if (each.kind == Kind::Reduce) summary.ops.emplace_back(name_of(each.reducer));
    if (each.kind == Kind::Index) summary.ops.emplace_back("arange");
    if (each.kind != Kind::Load || each.access.buffer >= link) continue;
    const Strides& strides = kernel.strides_of(each.access);
    const Reach reach = reach_of(kernel.shape, {strides, each.access.offset});
    const auto item = static_cast<int64_t>(size_of(each.dtype));
    Reads& reads = by_buffer[each.access.buffer];
    reads = {reads.total + bytes_of(kernel.shape, strides, each.dtype),
             std::min(reads.lowest, reach.lowest * item), std::max(reads.end, (reach.highest + 1) * item)};
  }
  for (const auto& [buffer, reads] : by_buffer)
    summary.bytes_read += std::min(reads.total, reads.end - reads.lowest);
  for (const Store& store : kernel.stores) {
    if (store.access.buffer < link)
      summary.bytes_written +=
          bytes_of(kernel.shape, kernel.strides_of(store.access), kernel.code[store.value].dtype);
  }
}

void summarize(const FusedKernel& kernel, KernelSummary& summary) {
  const Passes passes(kernel);
  summary.kind = passes.reductions == 0 ? "map" : passes.splittable() ? "reduce" : "row";
  summary.extent = kernel.is_map() ? lengths(kernel.shape)
                                   : fmt::format("{} rows of {}", lengths(kernel.outer_shape()),
                                                 lengths(kernel.inner_shape()));
  summarize_code(kernel, summary);
  if (summary.ops.empty()) summary.ops.emplace_back(summary.bytes_read > 0 ? "copy" : "fill");
}

void summarize(const ChainKernel& kernel, KernelSummary& summary) {
  summary.kind = "chain";
  summary.extent = fmt::format("{} in {} stages", lengths(kernel.stages.back().shape), kernel.stages.size());
  for (const FusedKernel& stage : kernel.stages) summarize_code(stage, summary, kernel.link);
}

void summarize(const MatmulKernel& kernel, KernelSummary& summary) {
  summary.kind = "matmul";
  summary.extent =
      fmt::format("{} of {}x{} @ {}x{}", lengths(kernel.batch), kernel.m, kernel.k, kernel.k, kernel.n);
  summary.ops.emplace_back(kernel.name());
  const auto matrices = [&](const Operand& matrix, const std::optional<IndexOperand>& index) {
    return index ? std::min(index->axis_size, kernel.batch_count())
                 : distinct_elements(kernel.batch, matrix.layout.strides);
  };
  const auto item = static_cast<int64_t>(size_of(kernel.a.dtype));
  const int64_t of_b = matrices(kernel.b, kernel.b_index) * kernel.k * kernel.n;
  summary.bytes_read = matrices(kernel.a, kernel.a_index) * kernel.m * kernel.k * item;
  if (const auto& parts = kernel.quantized) {
    const int64_t per_group = static_cast<int64_t>(size_of(parts->scales.dtype)) * (parts->biases ? 2 : 1);
    summary.bytes_read += parts->format.bytes_of(of_b) + of_b / parts->format.group_size * per_group;
  } else {
    summary.bytes_read += of_b * item;
  }
  summarize_code(kernel.epilogue, summary);
}

void summarize(const GatherKernel& kernel, KernelSummary& summary) {
  summary.kind = "gather";
  summary.extent = lengths(kernel.shape);
  summary.ops.emplace_back("take");
  summary.bytes_written = element_count(kernel.shape) * static_cast<int64_t>(size_of(kernel.source.dtype));
  summary.bytes_read = summary.bytes_written;
  for (const IndexOperand& each : kernel.indices) {
    summary.bytes_read += bytes_of(kernel.shape, each.indices.layout.strides, each.indices.dtype);
  }
}

void summarize(const CallKernel& kernel, KernelSummary& summary) {
  summary.kind = name_of(*kernel.family);
  summary.extent = lengths(kernel.outputs[0].shape);
  if (kernel.prologue) summarize_code(*kernel.prologue, summary);
  summary.ops.push_back(summary.kind);
  summary.bytes_written = 0;
  for (const Tensor& each : std::span(kernel.inputs).subspan(kernel.prologue ? 1 : 0))
    summary.bytes_read += bytes_of(each.shape, each.layout.strides, each.dtype);
  for (const Tensor& each : kernel.outputs)
    summary.bytes_written += bytes_of(each.shape, each.layout.strides, each.dtype);
}

std::string readable(int64_t bytes) {
  auto amount = static_cast<double>(bytes);
  for (const char* unit : {"B", "kB", "MB", "GB"}) {
    if (amount < 999.5) return fmt::format("{:.3g} {}", amount, unit);
    amount /= 1000;
  }
  return fmt::format("{:.3g} TB", amount);
}

}  // namespace

std::vector<KernelSummary> planned_kernels(std::span<const array> arrays, bool with_source) {
  const std::scoped_lock guard(runtime::evaluation_lock());
  std::vector<KernelSummary> summaries;
  for (const plan::Launch& launch : plan_for(arrays).launches) {
    KernelSummary& summary = summaries.emplace_back(KernelSummary{.device = launch.device});
    std::visit([&](const auto& kernel) { summarize(kernel, summary); }, launch.kernel);
    if (launch.plain_copy && launch.allocations[0].donor >= 0)
      summary.ops = {"copy (skipped if the buffer is unshared)"};
    if (with_source) summary.source = runtime::backend(launch.device).source(launch.kernel);
  }
  return summaries;
}

std::string explain(std::span<const array> arrays, bool with_source) {
  const std::vector<KernelSummary> kernels = planned_kernels(arrays, with_source);
  std::string text = fmt::format("{} kernel{}", kernels.size(), kernels.size() == 1 ? "" : "s");
  for (size_t i = 0; i < kernels.size(); ++i) {
    const KernelSummary& each = kernels[i];
    text += fmt::format("\n{:3}. {} on {}, {}: reads {}, writes {}\n     {}", i + 1, each.kind,
                        each.device == Device::cpu ? "cpu" : "gpu", each.extent, readable(each.bytes_read),
                        readable(each.bytes_written), fmt::join(each.ops, " "));
    if (with_source) text += "\n" + each.source;
  }
  return text;
}

size_t precompile(std::span<const array> arrays, std::string_view architecture) {
  const std::scoped_lock guard(runtime::evaluation_lock());
  const plan::Plan plan = plan_for(arrays, Device::gpu);
  std::vector<const Kernel*> kernels;
  kernels.reserve(plan.launches.size());
  for (const plan::Launch& launch : plan.launches) kernels.push_back(&launch.kernel);
  return cuda::precompile(kernels, architecture);
}

}  // namespace wootz
