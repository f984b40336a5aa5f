#include "runtime/routine.h"

#include <algorithm>

#include "runtime/interrupts.h"
#include "runtime/runtime.h"

namespace wootz::runtime {
namespace {

template <class Visit>
void for_each_commit(const plan::Plan& plan, Visit visit) {
  for (const plan::Launch& launch : plan.launches) std::ranges::for_each(launch.commits, visit);
  std::ranges::for_each(plan.views, visit);
}

/// The lazy arrays older than `first` that evaluating `outputs` would store. A routine would compute
/// them in every run.
std::vector<array> stored_on_the_way(const std::vector<array>& outputs, const Node& first) {
  const std::scoped_lock guard(evaluation_lock());
  plan::Snapshot graph;
  graph.take(outputs);
  std::vector<array> stored;
  for_each_commit(plan::make_plan(graph, fusion_enabled()), [&](const plan::Commit& each) {
    if (graph.node(each.node).sequence < first.sequence) stored.push_back(retain(graph[each.node].node));
  });
  return stored;
}

class Unlocked {
 public:
  Unlocked() { evaluation_lock().unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { evaluation_lock().lock(); }
};

}  // namespace

class Routine::Run final : public Execution {
 public:
  Run(Routine& routine, const Program& program, Borrowed& borrowed)
      : Execution(program, borrowed, 1), results(routine.outputs_.size()), routine_(routine) {}

  void run_as_graph(const Program& program) {
    routine_.graphs_->run(program, routine_.scalars_, slots_);
    for_each_commit(program.plan, [&](const plan::Commit& each) { commit({&each, 1}); });
  }

  /// No node keeps what it has made, so after an interrupt it must go on from where it was.
  void run_in_turn() {
    while (true) {
      try {
        return run(Pace::Free);
      } catch (const Paused&) {
        const Unlocked unlocked;
        handle_interrupt();
      }
    }
  }

  std::vector<Storage> results;

 private:
  uint64_t scalar(int node) const override { return routine_.scalars_[node]; }
  void commit(std::span<const plan::Commit> commits) override {
    for (const plan::Commit& each : commits) {
      if (const int output = routine_.output_of_[each.node]; output >= 0) results[output] = storage_of(each);
    }
  }

  Routine& routine_;
};

Routine::Routine(const std::vector<array>& inputs, const std::vector<array>& outputs) {
  async_eval(stored_on_the_way(outputs, *inputs[0].node()));
  const std::scoped_lock guard(evaluation_lock());
  plan::Snapshot graph;
  graph.take(outputs);
  bind(graph, inputs, outputs);
  const std::shared_ptr<const Program>& program = plan_cache().program_for(graph, fusion_enabled());
  program_ = program;
  const std::vector<plan::Launch>& launches = program->plan.launches;
  if (launches.size() > 1 &&
      std::ranges::all_of(launches, [](const auto& l) { return l.device == Device::gpu; }))
    prepare_graphs(graph, *program);
}

void Routine::bind(const plan::Snapshot& graph, const std::vector<array>& inputs,
                   const std::vector<array>& outputs) {
  const auto sequence = [](const array& a) { return a.node()->sequence; };
  scalars_.resize(graph.size());
  for (int index = 0; index < graph.size(); ++index) {
    const Node& node = graph.node(index);
    if (const auto* constant = node.as<primitive::Constant>()) scalars_[index] = constant->bits;
    if (!graph[index].leaf) continue;
    const auto input = std::ranges::lower_bound(inputs, node.sequence, {}, sequence);
    const bool is_input = input != inputs.end() && input->node() == &node;
    leaves_.push_back({index, static_cast<size_t>(input - inputs.begin()),
                       is_input ? std::nullopt : std::optional(retain(graph[index].node)),
                       node.storage.layout.strides, plan::misalignment(node)});
  }
  output_of_.resize(graph.size(), -1);
  for (const array& each : outputs) {
    output_of_[each.node()->index_in_visit] = static_cast<int>(outputs_.size());
    outputs_.push_back({each.dtype(), each.shape(), each.node()->stream});
  }
}

void Routine::prepare_graphs(const plan::Snapshot& graph, const Program& program) {
  std::vector<bool> read(program.plan.slot_count, false), kept = read;
  for_each_commit(program.plan, [&](const plan::Commit& each) {
    if (output_of_[each.node] >= 0) kept[each.slot] = true;
  });
  std::vector<GraphRunner::Port> ports;
  for (const plan::Launch& launch : program.plan.launches) {
    for (const int slot : launch.slots) read[slot] = true;
    for (const plan::Allocation& each : launch.allocations) {
      if (kept[each.slot]) ports.push_back({each.slot, each.bytes, true});
    }
  }
  for (const Leaf& leaf : leaves_) {
    const Node& node = graph.node(leaf.slot);
    const Reach reach = reach_of(node.shape, {leaf.strides, leaf.misalignment});
    const int64_t bytes = (reach.highest + 1) * static_cast<int64_t>(size_of(node.dtype));
    // Before a misaligned start there may be foreign memory that is not ours to read.
    if (read[leaf.slot]) ports.push_back({leaf.slot, reach.lowest == 0 ? bytes : 0, false});
  }
  graphs_.emplace(program, ports);
}

std::optional<std::vector<array>> Routine::run(const std::vector<array>& inputs) {
  Borrowed borrowed;
  const std::scoped_lock guard(evaluation_lock());
  const std::shared_ptr<const Program> program = program_.lock();
  if (program == nullptr) return std::nullopt;
  Run run(*this, *program, borrowed);
  for (const Leaf& leaf : leaves_) {
    const Node& node = *(leaf.fixed ? *leaf.fixed : inputs[leaf.input]).node();
    if (node.storage.layout.strides != leaf.strides || plan::misalignment(node) != leaf.misalignment)
      return std::nullopt;
    run.bind_leaf(leaf.slot, node);
  }
  graphs_ ? run.run_as_graph(*program) : run.run_in_turn();
  running_counts().kernels_launched += static_cast<int64_t>(program->plan.launches.size());

  std::vector<array> arrays;
  arrays.reserve(outputs_.size());
  for (const auto& [dtype, shape, stream] : outputs_)
    arrays.push_back(make_evaluated(std::move(run.results[arrays.size()]), dtype, shape, stream));
  return arrays;
}

}  // namespace wootz::runtime
