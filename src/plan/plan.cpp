// Puts the launches in order, and decides when each buffer is made, reused and let go.

#include "plan/plan.h"

#include <algorithm>
#include <queue>

#include "graph/collective.h"
#include "plan/chain.h"
#include "plan/pieces.h"
#include "plan/result_order.h"

namespace wootz::plan {
namespace {

std::span<const int> inputs_of(const Launch& launch) {
  return std::span(launch.slots).first(launch.input_count);
}
std::span<const int> outputs_of(const Launch& launch) {
  return std::span(launch.slots).subspan(launch.input_count);
}

/// Follows the order in which the program made its arrays as far as dependencies allow, so that
/// no more is alive at once than if it had run eagerly.
std::vector<Launch> in_program_order(std::vector<Lowered> all, const std::vector<Slot>& slots) {
  // A slot's writers run one after the other, highest level first; its readers follow the last.
  std::vector<int> by_level(all.size());
  for (size_t i = 0; i < all.size(); ++i) by_level[i] = static_cast<int>(i);
  std::ranges::stable_sort(by_level, {}, [&](int i) { return -all[i].level; });
  std::vector<int> last_writer(slots.size(), -1);
  std::vector<SmallVector<int>> followers(all.size());
  std::vector<int> waiting_for(all.size(), 0);
  int last_collective = -1;
  for (const int i : by_level) {
    // Collectives keep their order too, which is all that ranks with different graphs have in common.
    if (const auto* call = std::get_if<CallKernel>(&all[i].launch.kernel);
        call != nullptr && collective_in(*call->family) != nullptr) {
      if (last_collective >= 0) followers[last_collective].push_back(i), ++waiting_for[i];
      last_collective = i;
    }
    for (const int slot : all[i].launch.slots) {
      if (last_writer[slot] < 0) continue;
      followers[last_writer[slot]].push_back(i);
      ++waiting_for[i];
    }
    for (const int slot : outputs_of(all[i].launch)) last_writer[slot] = i;
  }

  // A product or a reduction keeps its own turn when later work fuses with it, so that its large
  // inputs do not wait for an optimizer. The scalars that the later work needs move up with it.
  constexpr int64_t kScalarBytes = 64;
  for (size_t at = by_level.size(); at-- > 0;) {
    if (slots[all[by_level[at]].launch.slots.back()].bytes > kScalarBytes) continue;
    uint64_t& sequence = all[by_level[at]].sequence;
    for (const int follower : followers[by_level[at]]) sequence = std::min(sequence, all[follower].sequence);
  }

  using Ready = std::pair<uint64_t, int>;
  std::priority_queue<Ready, std::vector<Ready>, std::greater<>> ready;
  for (const int i : by_level) {
    if (waiting_for[i] == 0) ready.emplace(all[i].sequence, i);
  }
  std::vector<Launch> ordered;
  ordered.reserve(all.size());
  while (!ready.empty()) {
    const int i = ready.top().second;
    ready.pop();
    ordered.push_back(std::move(all[i].launch));
    for (const int follower : followers[i]) {
      if (--waiting_for[follower] == 0) ready.emplace(all[follower].sequence, follower);
    }
  }
  return ordered;
}

/// When, in launches, things happen to a slot.
struct Lifetime {
  int first_write = -1;
  int last_write = -1;
  int last_use = -1;
  /// Until then some node that was computed from it has no value, and a failure would need it again.
  int needed_until = -1;
};

/// The launch after which everything that `launch` contributes to has been given to its node.
int settled_at(const Launch& launch, const Partition& parts, const std::vector<Lifetime>& lifetimes) {
  int settled = 0;
  for (const int slot : outputs_of(launch)) {
    settled = std::max(
        settled, parts.slots[slot].node >= 0 ? lifetimes[slot].last_write : lifetimes[slot].needed_until);
  }
  return settled;
}

std::vector<Lifetime> lifetimes_of(const std::vector<Launch>& launches, const Partition& parts) {
  std::vector<Lifetime> lifetimes(parts.slots.size());
  for (int step = static_cast<int>(launches.size()); step-- > 0;) {
    const Launch& launch = launches[step];
    for (const int slot : launch.slots) lifetimes[slot].last_use = std::max(lifetimes[slot].last_use, step);
    for (const int slot : outputs_of(launch)) {
      lifetimes[slot].first_write = step;
      lifetimes[slot].last_write = std::max(lifetimes[slot].last_write, step);
    }
    const int settled = settled_at(launch, parts, lifetimes);
    for (const int slot : inputs_of(launch)) {
      lifetimes[slot].needed_until = std::max(lifetimes[slot].needed_until, settled);
    }
  }
  return lifetimes;
}

/// Whether the kernel's last store may overwrite its buffer number `input`.
bool can_overwrite(const FusedKernel& kernel, int input) {
  const Store& store = kernel.stores.back();
  return !kernel.checks_indices() && (kernel.is_map() || kernel.varies_in_row(store.access)) &&
         std::ranges::all_of(kernel.code, [&](const Instruction& each) {
           return each.kind != Instruction::Kind::Load || each.access.buffer != input ||
                  (each.access.strides == store.access.strides && each.access.offset == store.access.offset &&
                   size_of(each.dtype) == size_of(kernel.code[store.value].dtype));
         });
}

int find_donor(const Launch& launch, int step, int slot, const Partition& parts,
               const std::vector<Lifetime>& lifetimes) {
  const auto* kernel = std::get_if<FusedKernel>(&launch.kernel);
  if (kernel == nullptr || launch.slots[kernel->stores.back().access.buffer] != slot) return -1;
  const int settled = settled_at(launch, parts, lifetimes);
  // A skipped copy changes nothing; the write that follows it does.
  if (settled != step && !launch.plain_copy) return -1;
  for (size_t input = 0; input < launch.input_count; ++input) {
    const int donor = launch.slots[input];
    const Slot& candidate = parts.slots[donor];
    if (candidate.node >= 0 && !candidate.survives && candidate.bytes == parts.slots[slot].bytes &&
        lifetimes[donor].last_use == step && lifetimes[donor].needed_until <= settled &&
        can_overwrite(*kernel, static_cast<int>(input))) {
      return donor;
    }
  }
  return -1;
}

}  // namespace

Plan make_plan(const Snapshot& graph, bool fusion) {
  Partition parts = partition(graph, fusion);
  if (fusion) dissolve_concatenations(graph, parts);
  std::vector<Lowered> lowered = lower(graph, parts);
  if (fusion) chain_stencils(lowered, parts);
  if (fusion) keep_order_of_inputs(graph, lowered, parts);
  Plan plan{.slot_count = static_cast<int>(parts.slots.size()),
            .launches = in_program_order(std::move(lowered), parts.slots),
            .views = std::move(parts.views)};
  std::vector<Lifetime> lifetimes = lifetimes_of(plan.launches, parts);
  for (const Commit& view : plan.views) lifetimes[view.slot].last_use = -1;

  for (int step = 0; step < static_cast<int>(plan.launches.size()); ++step) {
    Launch& launch = plan.launches[step];
    for (const int slot : outputs_of(launch)) {
      const Slot& filled = parts.slots[slot];
      if (lifetimes[slot].first_write == step) {
        launch.allocations.push_back({slot, filled.bytes, find_donor(launch, step, slot, parts, lifetimes)});
      }
      if (lifetimes[slot].last_write == step && filled.node >= 0) {
        launch.commits.push_back(
            {filled.node, slot, {filled.strides.value_or(row_major_strides(graph.node(filled.node).shape))}});
      }
    }
    for (const int slot : launch.slots) {
      if (lifetimes[slot].last_use == step) launch.releases.push_back(slot);
    }
  }
  return plan;
}

}  // namespace wootz::plan
