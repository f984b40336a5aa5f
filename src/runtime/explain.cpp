#include <fmt/ranges.h>

#include "core/error.h"
#include "cuda/backend.h"
#include "plan/plan.h"
#include "runtime/runtime.h"
#include "runtime/summary.h"
#include "wootz/eval.h"

namespace wootz {
namespace {

plan::Plan plan_for(std::span<const array> arrays, std::optional<DeviceType> device = {}) {
  plan::Snapshot graph;
  graph.take(arrays, device);
  return plan::make_plan(graph, runtime::fusion_enabled());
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
    KernelSummary& summary = summaries.emplace_back(runtime::summarize(launch));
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
