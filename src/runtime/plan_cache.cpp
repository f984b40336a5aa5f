#include "runtime/plan_cache.h"

#include "runtime/runtime.h"
#include "runtime/summary.h"

namespace wootz::runtime {
namespace {

double seconds_on_gpu(const ProfiledKernel& kernel) {
  // Half of what an H100 can do.
  constexpr double kBytes = 1.5e12, kFlops = 2.5e13, kHalfFlops = 4e14;
  return std::max(static_cast<double>(kernel.bytes_read + kernel.bytes_written) / kBytes,
                  kernel.flops / (is_half(kernel.dtype) ? kHalfFlops : kFlops));
}

Program prepare(plan::Plan plan) {
  Program program{std::move(plan)};
  const std::vector<plan::Launch>& launches = program.plan.launches;
  program.executables.resize(launches.size());
  for (const plan::Launch& launch : launches)
    program.gpu_seconds.push_back(launch.device == Device::gpu ? seconds_on_gpu(summarize(launch)) : 0);
  for (const DeviceType device : {Device::cpu, Device::gpu}) {
    std::vector<const Kernel*> kernels;
    for (const plan::Launch& launch : launches) {
      if (launch.device == device) kernels.push_back(&launch.kernel);
    }
    if (kernels.empty()) continue;
    auto made = backend(device).prepare(kernels);
    for (size_t i = 0, next = 0; i < launches.size(); ++i) {
      if (launches[i].device == device) program.executables[i] = std::move(made[next++]);
    }
  }
  return program;
}

}  // namespace

std::shared_ptr<const Label> Program::label(size_t step) const {
  labels.resize(executables.size());
  if (labels[step] == nullptr) labels[step] = kernel_label(summarize(plan.launches[step]));
  return labels[step];
}

const std::shared_ptr<const Program>& PlanCache::program_for(const plan::Snapshot& graph, bool fusion) {
  return programs_.get(graph.key(), [&] {
    auto program = observed(planning_label, [&] {
      return std::make_shared<const Program>(prepare(plan::make_plan(graph, fusion)));
    });
    ++plans_made_;
    return program;
  });
}

}  // namespace wootz::runtime
