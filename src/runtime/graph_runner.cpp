#include "runtime/graph_runner.h"

#include <algorithm>

#include "core/util.h"
#include "cuda/backend.h"
#include "runtime/runtime.h"

namespace wootz::runtime {
namespace {

// State that feeds back has new addresses for three runs: its first, and the two that alternate.
constexpr int kRunsBeforeStaging = 5;
// A copy costs about as much as a launch, and up to this size little more.
constexpr int kMostStaged = 16;
constexpr int64_t kMostStagedBytes = 64 << 20;
// Two graphs for each of a few sets of inputs.
constexpr size_t kMostRecorded = 8;

std::vector<bool> slots_of(const Program& program, const std::vector<GraphRunner::Port>& ports) {
  std::vector<bool> among(program.plan.slot_count, false);
  for (const GraphRunner::Port& port : ports) among[port.slot] = true;
  return among;
}

}  // namespace

GraphRunner::GraphRunner(const Program& program, const std::vector<Port>& ports)
    : arena_(program, slots_of(program, ports)) {
  for (const Port& port : ports) ports_.push_back({port});
}

void GraphRunner::provide_outputs(std::vector<Execution::Slot>& slots) {
  // All the old blocks are claimed first, or a new one might be another output's.
  std::vector<Memory> blocks(ports_.size());
  for (size_t i = 0; i < ports_.size(); ++i) {
    if (ports_[i].output) blocks[i] = reclaim(Device::gpu, ports_[i].bytes, ports_[i].recent[1]);
  }
  for (size_t i = 0; i < ports_.size(); ++i) {
    if (ports_[i].output)
      slots[ports_[i].slot].buffer = new_buffer(Device::gpu, ports_[i].bytes, std::move(blocks[i]));
  }
}

void GraphRunner::follow(Tracked& port, char* address) {
  port.wandered = std::ranges::count(port.recent, address) > 0 ? 0 : port.wandered + 1;
  port.recent = {address, port.recent[0]};
  if (port.wandered >= kRunsBeforeStaging && port.staged_at == Arena::kOutside && port.bytes > 0 &&
      port.bytes <= kMostStagedBytes && staged_count_ < kMostStaged) {
    port.staged_at = std::exchange(arena_.bytes, arena_.bytes + round_up(port.bytes, kArenaAlignment));
    ++staged_count_;
  }
}

const Executable* GraphRunner::graph_for(const Addresses& addresses, const std::function<void()>& launches) {
  const auto found = std::ranges::find(recorded_, addresses, &Recorded::addresses);
  if (found == recorded_.end()) {
    if (recorded_.size() == kMostRecorded) recorded_.pop_back();
    recorded_.push_front({addresses, nullptr});
    return nullptr;
  }
  std::rotate(recorded_.begin(), found, found + 1);
  std::unique_ptr<Executable>& graph = recorded_.front().graph;
  if (graph == nullptr) graph = cuda::record_graph(launches);
  return graph.get();
}

void GraphRunner::launch_each(const Program& program, std::span<const uint64_t> scalars,
                              const Addresses& addresses, Fences& checks) const {
  char* const arena = addresses.back();
  std::vector<char*> places;
  places.reserve(arena_.offsets.size());
  for (const int64_t offset : arena_.offsets)
    places.push_back(offset == Arena::kOutside ? nullptr : arena + offset);
  for (size_t i = 0; i < ports_.size(); ++i) places[ports_[i].slot] = addresses[i];

  for (size_t step = 0; step < program.plan.launches.size(); ++step) {
    if (arena_.skipped[step]) continue;
    const plan::Launch& launch = program.plan.launches[step];
    SmallVector<char*, 16> pointers;
    SmallVector<uint64_t, 16> values;
    for (const int slot : launch.slots) pointers.push_back(places[slot]);
    for (const int node : launch.scalars) values.push_back(scalars[node]);
    if (auto check = program.launch(step, {pointers, values, arena + arena_.workspaces[step]}))
      checks.push_back(std::move(check));
  }
}

void GraphRunner::run(const Program& program, std::span<const uint64_t> scalars,
                      std::vector<Execution::Slot>& slots) {
  const int64_t reserved = arena_.bytes;
  Memory arena = reclaim(Device::gpu, reserved, last_arena_);
  provide_outputs(slots);
  Fences checks;
  for (Tracked& port : ports_) {
    const Execution::Slot& slot = slots[port.slot];
    follow(port, resident(*slot.buffer, Device::gpu) + slot.origin_bytes);
    inherit_checks(*slot.buffer, checks);
  }
  if (arena_.bytes != reserved) arena = {};
  if (!arena) arena = allocate(Device::gpu, arena_.bytes);
  last_arena_ = arena.data();

  Addresses addresses;
  addresses.reserve(ports_.size() + 1);
  for (const Tracked& port : ports_) {
    const bool staged = port.staged_at != Arena::kOutside;
    addresses.push_back(staged ? arena.data() + port.staged_at : port.recent[0]);
    if (staged && !port.output) cuda::copy(addresses.back(), port.recent[0], port.bytes);
  }
  addresses.push_back(arena.data());

  const auto launches = [&] { launch_each(program, scalars, addresses, checks); };
  // The kernels of a graph cannot be timed apart.
  if (const Executable* graph = is_profiling() ? nullptr : graph_for(addresses, launches)) {
    if (auto check = observed(graph_label, [&] { return graph->launch({}); }))
      checks.push_back(std::move(check));
    ++running_counts().graphs_launched;
  } else {
    launches();
  }

  const std::shared_ptr<Marker> marker = backend(Device::gpu).new_marker();
  for (size_t i = 0; i < ports_.size(); ++i) {
    const Tracked& port = ports_[i];
    if (!port.output) continue;
    if (port.staged_at != Arena::kOutside) cuda::copy(port.recent[0], addresses[i], port.bytes);
    slots[port.slot].buffer->written = marker;
    slots[port.slot].buffer->checks = checks;
  }
  marker->place();
}

}  // namespace wootz::runtime
