#include "runtime/summary.h"

#include <fmt/ranges.h>

#include <climits>
#include <map>

#include "kernel/families.h"
#include "runtime/flops.h"

namespace wootz::runtime {
namespace {

using Kind = Instruction::Kind;

std::string lengths(const Shape& shape) {
  return shape.empty() ? "1" : fmt::format("{}", fmt::join(shape.begin(), shape.end(), "x"));
}

int64_t bytes_of(const Shape& shape, const Strides& strides, Dtype dtype) {
  return distinct_elements(shape, strides) * static_cast<int64_t>(size_of(dtype));
}

int64_t bytes_of(const Tensor& array) { return bytes_of(array.shape, array.layout.strides, array.dtype); }

Dtype main_dtype(const FusedKernel& kernel) {
  const Instruction* load = kernel.main_load();
  const bool by_result = load == nullptr || kernel.is_map();
  return by_result ? kernel.code[kernel.stores.back().value].dtype : load->dtype;
}

/// Adds a fused kernel's ops and traffic. Overlapping loads of one buffer count once, and those
/// of buffers from `link` on not at all.
void summarize_code(const FusedKernel& kernel, ProfiledKernel& summary, int link = INT_MAX) {
  struct Reads {
    int64_t total = 0;
    int64_t lowest = INT64_MAX;
    int64_t end = INT64_MIN;
  };
  std::map<int, Reads> by_buffer;
  for (const Instruction& each : kernel.code) {
    if (each.kind == Kind::Apply) summary.ops.emplace_back(info(each.op).name);
    if (each.kind == Kind::Reduce) summary.ops.emplace_back(name_of(each.reducer));
    if (each.kind == Kind::Scan) summary.ops.push_back(fmt::format("cum{}", name_of(each.reducer)));
    if (each.kind == Kind::Index) summary.ops.emplace_back("arange");
    if (each.kind == Kind::Pick) {
      summary.ops.emplace_back("take");
      summary.bytes_read += element_count(kernel.shape) * static_cast<int64_t>(size_of(each.dtype));
    }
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

void describe(const FusedKernel& kernel, ProfiledKernel& summary) {
  const Passes passes(kernel);
  summary.kind = passes.reductions + passes.scans == 0 ? "map" : passes.splittable() ? "reduce" : "row";
  summary.extent = kernel.is_map() ? lengths(kernel.shape)
                                   : fmt::format("{} rows of {}", lengths(kernel.outer_shape()),
                                                 lengths(kernel.inner_shape()));
  summary.dtype = main_dtype(kernel);
  summarize_code(kernel, summary);
  if (summary.ops.empty()) summary.ops.emplace_back(summary.bytes_read > 0 ? "copy" : "fill");
}

void describe(const ChainKernel& kernel, ProfiledKernel& summary) {
  summary.kind = "chain";
  summary.dtype = main_dtype(kernel.stages.back());
  summary.extent = fmt::format("{} in {} stages", lengths(kernel.stages.back().shape), kernel.stages.size());
  for (const FusedKernel& stage : kernel.stages) summarize_code(stage, summary, kernel.link);
}

void describe(const MatmulKernel& kernel, ProfiledKernel& summary) {
  summary.kind = "matmul";
  summary.dtype = kernel.a.dtype;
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

void describe(const GatherKernel& kernel, ProfiledKernel& summary) {
  summary.kind = "gather";
  summary.dtype = kernel.source.dtype;
  summary.extent = lengths(kernel.shape);
  summary.ops.emplace_back("take");
  summary.bytes_written = element_count(kernel.shape) * static_cast<int64_t>(size_of(kernel.source.dtype));
  summary.bytes_read = summary.bytes_written;
  for (const IndexOperand& each : kernel.indices) {
    summary.bytes_read += bytes_of(kernel.shape, each.indices.layout.strides, each.indices.dtype);
  }
}

void describe(const CallKernel& kernel, ProfiledKernel& summary) {
  summary.kind = name_of(*kernel.family);
  const Tensor& main = kernel.inputs.empty() ? kernel.outputs[0] : kernel.inputs[0];
  summary.dtype = is_inexact(kernel.outputs[0].dtype) ? kernel.outputs[0].dtype : main.dtype;
  summary.extent = lengths(kernel.outputs[0].shape);
  if (kernel.prologue) summarize_code(*kernel.prologue, summary);
  summary.ops.push_back(summary.kind);
  summary.bytes_written = 0;
  for (const Tensor& each : kernel.inputs) summary.bytes_read += each.buffer < 0 ? 0 : bytes_of(each);
  if (std::holds_alternative<family::Scatter>(kernel.family->parameters)) {
    summary.bytes_written = element_count(kernel.inputs[1].shape) * static_cast<int64_t>(size_of(main.dtype));
  } else if (!std::holds_alternative<family::Reinterpret>(kernel.family->parameters)) {
    for (const Tensor& each : kernel.outputs) summary.bytes_written += bytes_of(each);
  }
}

}  // namespace

ProfiledKernel summarize(const plan::Launch& launch) {
  ProfiledKernel summary{};
  summary.device = launch.device;
  summary.flops = flops_of(launch.kernel);
  std::visit([&](const auto& kernel) { describe(kernel, summary); }, launch.kernel);
  return summary;
}

}  // namespace wootz::runtime
