#include "runtime/plan_cache.h"

#include <xxhash.h>

#include "runtime/runtime.h"
#include "runtime/summary.h"

namespace wootz::runtime {
namespace {

// A node takes about six words of key, so this is room for some 150,000 nodes.
constexpr size_t kMaxKeyWords = size_t{1} << 20;
constexpr size_t kMaxEntries = 2048;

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
  const std::span<const int64_t> key = graph.key();
  const uint64_t hash = XXH3_64bits(key.data(), key.size_bytes());
  if (const auto found = by_hash_.find(hash); found != by_hash_.end()) {
    if (std::ranges::equal(found->second->key, key)) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return entries_.front().program;
    }
    evict(found->second);
  }
  while (entries_.size() >= kMaxEntries || (!entries_.empty() && key_words_ + key.size() > kMaxKeyWords)) {
    evict(std::prev(entries_.end()));
  }
  auto program = observed(planning_label, [&] {
    return std::make_shared<const Program>(prepare(plan::make_plan(graph, fusion)));
  });
  entries_.push_front({hash, {key.begin(), key.end()}, std::move(program)});
  by_hash_[hash] = entries_.begin();
  key_words_ += key.size();
  ++plans_made_;
  return entries_.front().program;
}

void PlanCache::evict(std::list<Entry>::iterator entry) {
  key_words_ -= entry->key.size();
  by_hash_.erase(entry->hash);
  entries_.erase(entry);
}

void PlanCache::clear() {
  while (!entries_.empty()) evict(entries_.begin());
}

}  // namespace wootz::runtime
