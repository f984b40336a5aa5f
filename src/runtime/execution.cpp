#include "runtime/execution.h"

#include <algorithm>

#include "cuda/backend.h"
#include "runtime/interrupts.h"
#include "runtime/runtime.h"

namespace wootz::runtime {
namespace {

class GraphExecution final : public Execution {
 public:
  // One reference is the slot's, and one the dying node's.
  GraphExecution(const plan::Snapshot& graph, const Program& program, Borrowed& borrowed)
      : Execution(program, borrowed, 2), graph_(graph) {}

 private:
  uint64_t scalar(int node) const override { return graph_.node(node).as<primitive::Constant>()->bits; }

  void commit(std::span<const plan::Commit> commits) override {
    if (commits.empty()) return;
    // Committing one node lets go of its inputs, which may be among the others.
    SmallVector<Node*> nodes;
    for (const plan::Commit& each : commits) {
      nodes.push_back(graph_[each.node].node);
      nodes.back()->references.fetch_add(1, std::memory_order_relaxed);
    }
    for (size_t i = 0; i < commits.size(); ++i) {
      const array kept = array::adopt(nodes[i]);
      nodes[i]->commit(storage_of(commits[i]));
    }
  }

  const plan::Snapshot& graph_;
};

}  // namespace

void execute(const plan::Snapshot& graph, const Program& program, Borrowed& borrowed, Pace pace) {
  GraphExecution execution(graph, program, borrowed);
  for (int index = 0; index < graph.size(); ++index) {
    if (graph[index].leaf) execution.bind_leaf(index, graph.node(index));
  }
  execution.run(pace);
}

void inherit_checks(Buffer& buffer, Fences& checks) {
  std::erase_if(buffer.checks, [](const auto& each) { return each->passed(); });
  // Failed checks never pass, so they would pile up along a chain. One is enough to spoil a value.
  constexpr size_t kMany = 8;
  if (buffer.checks.size() > kMany && cuda::has_reached(*buffer.checks[0]) && !buffer.checks[0]->passed())
    buffer.checks.resize(1);
  for (const auto& each : buffer.checks) {
    if (std::ranges::find(checks, each) == checks.end()) checks.push_back(each);
  }
}

Execution::Execution(const Program& program, Borrowed& borrowed, long own_references)
    : slots_(program.plan.slot_count),
      program_(program),
      borrowed_(borrowed),
      own_references_(own_references) {}

void Execution::bind_leaf(int slot, const Node& leaf) {
  const int64_t origin = leaf.storage.layout.offset - plan::misalignment(leaf);
  slots_[slot] = {leaf.storage.buffer, origin, origin * static_cast<int64_t>(size_of(leaf.dtype))};
  if (leaf.storage.buffer->shared()) borrowed_.push_back(leaf.storage.buffer);
}

Execution::~Execution() {
  place_marker();
  for (const auto& buffer : borrowed_) keep_only(*buffer, buffer->home);
}

void Execution::run(Pace pace) {
  // Long enough that few evaluations have two, since waiting for a stretch holds the lock.
  constexpr double kStretchSeconds = 0.25;
  const plan::Plan& plan = program_.plan;
  if (plan.launches.size() > 1) watch_for_interrupts();
  for (; next_step_ < plan.launches.size(); ++next_step_) {
    try {
      if (pace == Pace::NearGpu && stretch_ > kStretchSeconds) end_stretch();
      pause_if_interrupted();
    } catch (const Paused&) {
      place_marker();
      throw;
    }
    const plan::Launch& each = plan.launches[next_step_];
    launch(next_step_);
    stretch_ += program_.gpu_seconds[next_step_];
    commit(each.commits);
    for (const int slot : each.releases) slots_[slot].buffer = nullptr;
  }
  commit(plan.views);
}

void Execution::end_stretch() {
  const std::shared_ptr<Marker> earlier = std::exchange(stretch_end_, marker_);
  place_marker();
  stretch_ = 0;
  if (earlier != nullptr) await_or_pause(*earlier);
}

void Execution::launch(size_t step) {
  const plan::Launch& launch = program_.plan.launches[step];
  const Executable& executable = *program_.executables[step];
  if (launch.device == Device::cpu) place_marker();
  SmallVector<char*, 16> pointers;
  const auto bind = [&](size_t first, size_t last) {
    for (size_t i = first; i < last; ++i) {
      const Slot& slot = slots_[launch.slots[i]];
      pointers.push_back(resident(*slot.buffer, launch.device) + slot.origin_bytes);
    }
  };
  bind(0, launch.input_count);
  const Memory workspace =
      executable.workspace_bytes() > 0 ? allocate(launch.device, executable.workspace_bytes()) : Memory();
  for (const plan::Allocation& allocation : launch.allocations) {
    if (!take_over(allocation, launch.device)) {
      slots_[allocation.slot].buffer = new_buffer(launch.device, allocation.bytes);
    } else if (launch.plain_copy) {
      return;
    }
  }
  bind(launch.input_count, launch.slots.size());

  SmallVector<uint64_t, 16> scalars;
  for (const int node : launch.scalars) scalars.push_back(scalar(node));
  if (launch.device == Device::gpu && marker_ == nullptr) marker_ = backend(Device::gpu).new_marker();
  std::shared_ptr<const Fence> check = program_.launch(step, {pointers, scalars, workspace.data()});
  if (launch.device == Device::gpu) track_gpu_work(launch, std::move(check));
}

bool Execution::take_over(const plan::Allocation& allocation, DeviceType device) {
  if (allocation.donor < 0) return false;
  const Slot& donor = slots_[allocation.donor];
  if (donor.buffer.use_count() != own_references_ || donor.buffer->shared() || donor.origin != 0 ||
      donor.buffer->bytes != static_cast<size_t>(allocation.bytes)) {
    return false;
  }
  keep_only(*donor.buffer, device);
  slots_[allocation.slot] = donor;
  return true;
}

void Execution::track_gpu_work(const plan::Launch& launch, std::shared_ptr<const Fence> check) {
  Fences checks;
  if (check != nullptr) checks.push_back(std::move(check));
  for (const int slot : launch.slots) inherit_checks(*slots_[slot].buffer, checks);
  for (size_t i = launch.input_count; i < launch.slots.size(); ++i) {
    Buffer& output = *slots_[launch.slots[i]].buffer;
    output.written = marker_;
    output.checks = checks;
  }
}

Storage Execution::storage_of(const plan::Commit& commit) const {
  const Slot& slot = slots_[commit.slot];
  return {slot.buffer, {commit.layout.strides, commit.layout.offset + slot.origin}};
}

void Execution::place_marker() {
  if (marker_ != nullptr) std::exchange(marker_, nullptr)->place();
}

}  // namespace wootz::runtime
