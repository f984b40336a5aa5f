// Where each node goes, and the keeping of slots and requests.

#include <algorithm>

#include "core/util.h"
#include "plan/partitioner.h"

namespace wootz::plan {

using namespace primitive;
using Kind = Instruction::Kind;

int Partitioner::new_slot(int64_t bytes, int node) {
  out_.slots.push_back({bytes, node});
  return static_cast<int>(out_.slots.size()) - 1;
}

int Partitioner::slot_for(int index) {
  int& slot = needs_[index].slot;
  if (slot < 0) slot = graph_[index].leaf ? index : new_slot(graph_.node(index).bytes(), index);
  return slot;
}

Request Partitioner::start_group(int owner, int level, Dtype dtype, const Shape& shape, const Layout& from,
                                 int slot, const Layout& to) {
  Group& made = out_.groups.emplace_back(element_count(shape), graph_[owner].device, level,
                                         graph_.node(owner).sequence);
  const int value = made.add_term(dtype, made.identity());
  made.add_output(value, slot, made.identity());
  for (const auto& [each, layout] : {std::pair{value, &from}, {made.outputs[0].destination, &to}}) {
    made.follow(each, Mapping(shape, *layout));
  }
  return {static_cast<int>(out_.groups.size()) - 1, value};
}

Request Partitioner::start_group(int owner, int level, int index, int slot, const std::optional<Layout>& to) {
  const Node& node = graph_.node(index);
  const Layout whole{row_major_strides(node.shape)};
  return start_group(owner, level, node.dtype, node.shape, whole, slot, to.value_or(whole));
}

int Partitioner::request(int index, int in_group, Layout layout, bool after_rows) {
  const Request made{in_group, out_.groups[in_group].add_term(graph_.node(index).dtype, std::move(layout))};
  term(made).after_rows = after_rows;
  needs_[index].requests.push_back(made);
  return made.term;
}

void Partitioner::load(Request request, int slot) {
  term(request).instruction.kind = Kind::Load;
  term(request).source = slot;
}

void Partitioner::tidy(Requests& requests) {
  for (Request& each : requests) {
    while (group(each).merged_into >= 0) each = {group(each).merged_into, group(each).merged_at + each.term};
  }
  if (requests.size() < 2) return;
  std::ranges::sort(requests, {}, [&](Request r) { return std::tuple(-group(r).level, r.group, r.term); });
  Requests distinct;
  size_t first_of_group = 0;
  for (const Request each : requests) {
    if (distinct.empty() || distinct.back().group != each.group) first_of_group = distinct.size();
    const Request* same = std::find_if(distinct.begin() + first_of_group, distinct.end(), [&](Request other) {
      return term(other).layout == term(each).layout;
    });
    if (same == distinct.end()) {
      distinct.push_back(each);
    } else {
      term(each).same_as = same->term;
      term(*same).after_rows &= term(each).after_rows;
    }
  }
  requests = std::move(distinct);
}

void Partitioner::merge_readers(Requests& requests) {
  // The requests of the group that others may join, and of the one that is being tried.
  Requests ours, theirs;
  const auto joins = [&] {
    for (const Request own : ours) {
      for (const Request other : theirs) {
        if (term(own).layout.offset != term(other).layout.offset) continue;
        const int base = group(own).absorb(group(other), own.term, other.term);
        if (base < 0) continue;
        group(other).merged_into = own.group;
        group(other).merged_at = base;
        return true;
      }
    }
    return false;
  };
  for (size_t i = 0; i < requests.size(); ++i) {
    const Group& reader = group(requests[i]);
    if (distinct_elements(reader.space, term(requests[i]).layout.strides) == reader.size())
      theirs.push_back(requests[i]);
    if (theirs.empty() || (i + 1 < requests.size() && requests[i + 1].group == requests[i].group)) continue;
    if (!joins()) ours = theirs;
    theirs.clear();
  }
  tidy(requests);
}

int Partitioner::level_before(int index, const Requests& requests) {
  return std::max(needs_[index].level, requests.empty() ? 0 : group(requests[0]).level + 1);
}

bool Partitioner::first_can_store(int index, const Requests& requests) {
  if (!fusion_ || requests.empty()) return false;
  const Group& first = group(requests[0]);
  return first.level >= needs_[index].level &&
         (requests.size() == 1 || group(requests[1]).level < first.level) &&
         first.can_store(requests[0].term, graph_.node(index).size);
}

Request Partitioner::store(int index, const Requests& requests, bool from_first) {
  const int slot = slot_for(index);
  for (size_t i = from_first ? 1 : 0; i < requests.size(); ++i) load(requests[i], slot);
  if (!from_first) return start_group(index, level_before(index, requests), index, slot);
  group(requests[0]).add_output(requests[0].term, slot, term(requests[0]).layout);
  return requests[0];
}

void Partitioner::place(int index) {
  const Snapshot::Entry& entry = graph_[index];
  const Node& node = *entry.node;
  Needs& needs = needs_[index];
  Requests requests = std::move(needs.requests);
  tidy(requests);
  const bool generated = !entry.leaf && entry.input_count == 0;
  if (fusion_ && requests.size() > 1 && !generated && (entry.leaf || node.as<View>() == nullptr)) {
    merge_readers(requests);
  }

  const bool held = entry.held || needs.viewed;
  const bool alias = facts_[index].base != index;
  if (entry.leaf) {
    place_leaf(index, requests);
  } else if (node.as<Reduce>() != nullptr) {
    if (held) slot_for(index);
    place_reduction(index, requests);
  } else if (node.as<Part>() != nullptr) {
    place_part(index, requests);
  } else if (generated || node.as<View>() != nullptr || node.as<Elementwise>() != nullptr) {
    if (entry.wanted && alias && !cheaper_than_its_base(index)) {
      give_view(index);
    } else if (entry.wanted || (held && !alias && !expands(index))) {
      slot_for(index);
    }
    place_map(index, requests);
  } else if (!(node.as<Gather>() != nullptr ? fuse_gather(index, requests) : fuse_scan(index, requests))) {
    place_own_kernels(index, requests);
  }

  if (needs.slot >= 0) {
    out_.slots[needs.slot].survives |= held || needs.pinned;
    return;
  }
  for (const int input : graph_.inputs(index)) {
    needs_[input].pinned |= held || needs.pinned;
    needs_[input].viewed |= held && alias;
  }
}

int Partitioner::read_base(int index, int level) {
  const int base = facts_[index].base;
  needs_[base].level = std::max(needs_[base].level, level + 1);
  return slot_for(base);
}

bool Partitioner::is_only_read_by_terms(int index) const {
  const Needs& needs = needs_[index];
  return needs.slot < 0 && !graph_[index].held && !needs.viewed && !needs.pinned;
}

Partition partition(const Snapshot& graph, bool fusion) { return Partitioner(graph, fusion).run(); }

}  // namespace wootz::plan
