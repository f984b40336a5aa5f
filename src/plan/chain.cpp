#include "plan/chain.h"

#include <algorithm>
#include <numeric>

namespace wootz::plan {
namespace {

using Kind = Instruction::Kind;

// A smaller result stays in the cache between two kernels anyway.
constexpr int64_t kChainFromBytes = 1 << 20;
// The windows of all a chain's stages must fit in a core's cache together.
constexpr int64_t kWindowBytes = 512 << 10;
constexpr size_t kMaxStages = 8;

const FusedKernel* as_map(const Launch& launch) {
  const auto* kernel = std::get_if<FusedKernel>(&launch.kernel);
  return launch.device == DeviceType::cpu && kernel != nullptr && kernel->is_map() &&
                 !kernel->shape.empty() && !launch.plain_copy && !kernel->checks_indices()
             ? kernel
             : nullptr;
}

/// If `reader` takes its input number `input` at several shifts, moving forward: how many bytes
/// of it one index of its first axis spans, in whole slices of `writer`. Else 0.
int64_t window_bytes(const FusedKernel& writer, const FusedKernel& reader, int input) {
  const Instruction* first = nullptr;
  int loads = 0;
  for (const Instruction& each : reader.code) {
    if (each.kind != Kind::Load || each.access.buffer != input) continue;
    if (loads++ == 0) first = &each;
    if (each.access.strides != first->access.strides || reader.strides_of(each.access)[0] <= 0) return 0;
  }
  if (loads < 2) return 0;
  const Reach reach = reader.reach_in(input, 0, 1);
  const int64_t span = std::max(reach.highest - reach.lowest + 1, reader.strides_of(first->access)[0]);
  return (span + element_count(writer.shape) / writer.shape[0]) * static_cast<int64_t>(size_of(first->dtype));
}

/// One launch for `members`, each of which reads the only result of the one before.
Launch joined(const std::vector<const Launch*>& members) {
  Launch launch{.device = DeviceType::cpu};
  const auto is_link = [&](size_t stage, int slot) {
    return stage > 0 && slot == members[stage - 1]->slots.back();
  };
  for (size_t stage = 0; stage < members.size(); ++stage) {
    for (size_t i = 0; i < members[stage]->input_count; ++i) {
      if (!is_link(stage, members[stage]->slots[i])) index_in(launch.slots, members[stage]->slots[i]);
    }
  }
  launch.input_count = launch.slots.size();
  const Launch& last = *members.back();
  launch.slots.insert(launch.slots.end(), last.slots.begin() + static_cast<ptrdiff_t>(last.input_count),
                      last.slots.end());

  ChainKernel chain{.link = static_cast<int>(launch.slots.size())};
  for (size_t stage = 0; stage < members.size(); ++stage) {
    const Launch& member = *members[stage];
    FusedKernel& map = chain.stages.emplace_back(std::get<FusedKernel>(member.kernel));
    for (Instruction& each : map.code) {
      if (each.kind == Kind::Scalar) each.scalar = index_in(launch.scalars, member.scalars[each.scalar]);
      if (each.kind != Kind::Load) continue;
      const int slot = member.slots[each.access.buffer];
      each.access.buffer = is_link(stage, slot) ? chain.link : index_in(launch.slots, slot);
    }
    for (Store& store : map.stores)
      store.access.buffer =
          &member == &last ? index_in(launch.slots, member.slots[store.access.buffer]) : chain.link + 1;
  }
  launch.kernel = std::move(chain);
  return launch;
}

}  // namespace

void chain_stencils(std::vector<Lowered>& all, const Partition& parts) {
  // A link is a slot that one launch writes and one reads.
  std::vector<int> users(parts.slots.size(), 0), writer(parts.slots.size(), -1);
  for (size_t i = 0; i < all.size(); ++i) {
    for (const int slot : all[i].launch.slots) ++users[slot];
    const FusedKernel* map = as_map(all[i].launch);
    if (map != nullptr && map->stores.size() == 1) writer[all[i].launch.slots.back()] = static_cast<int>(i);
  }

  std::vector<int> by_level(all.size());
  std::iota(by_level.begin(), by_level.end(), 0);
  std::ranges::stable_sort(by_level, {}, [&](int i) { return all[i].level; });
  std::vector<bool> absorbed(all.size(), false);
  for (const int end : by_level) {
    if (absorbed[end] || as_map(all[end].launch) == nullptr) continue;
    std::vector<const Launch*> members{&all[end].launch};
    int64_t room = kWindowBytes;
    for (size_t input = 0; input < members.front()->input_count && members.size() < kMaxStages;) {
      const Launch& reader = *members.front();
      const int slot = reader.slots[input++];
      const Slot& link = parts.slots[slot];
      if (writer[slot] < 0 || users[slot] != 2 || link.survives || link.bytes < kChainFromBytes) continue;
      const Launch& before = all[writer[slot]].launch;
      const int64_t window = window_bytes(*as_map(before), *as_map(reader), static_cast<int>(input) - 1);
      if (window == 0 || window > room) continue;
      room -= window;
      absorbed[writer[slot]] = true;
      members.insert(members.begin(), &before);
      input = 0;
    }
    if (members.size() > 1) all[end].launch = joined(members);
  }
  std::vector<Lowered> kept;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!absorbed[i]) kept.push_back(std::move(all[i]));
  }
  all = std::move(kept);
}

}  // namespace wootz::plan
