// One sweep from the results back to the leaves. By the time a node is reached, every kernel that
// wants it is known, so it can be computed inside them, stored by one of them, or given its own.

#include "plan/partition.h"

#include <algorithm>

#include "core/util.h"
#include "plan/facts.h"

namespace wootz::plan {
namespace {

using namespace primitive;
using plan::Call;
using Kind = Instruction::Kind;

// Storing an element and loading it again takes about as long as this many additions.
constexpr int64_t kStoreWork = 32;
// Or this many, if it stays in a CPU's cache: because it is small, or is a link in a chain.
constexpr int64_t kCachedStoreWork = 6;
// And one more kernel, about as long as this many.
constexpr int64_t kLaunchWork = 1 << 15;
// Work this light hides behind the memory traffic of any kernel that repeats it.
constexpr int64_t kFreeWork = 3;
// Recomputing at more offsets than a 3 by 3 stencil has makes kernels that are slow to compile.
constexpr size_t kMaxRecomputations = 9;
// A reduction inside another is written out term by term, up to this length and this much work.
constexpr int64_t kMaxUnrolledLength = 16;
constexpr int64_t kMaxUnrolledWork = 160;

/// Whether rows that are swept more than once, and so cannot be split, still make a good kernel.
bool repeated_sweeps_pay(const Group& group, const SmallVector<bool>& along_row) {
  constexpr int64_t kShort = 256;        // stays in cache whatever its stride
  constexpr int64_t kQuick = 1 << 15;    // one thread or block is done with it in microseconds
  constexpr int64_t kEnoughRows = 64;    // to occupy a device
  constexpr int64_t kLongest = 1 << 22;  // beyond this, an unsplit sum loses accuracy
  int64_t length = 1;
  for (size_t axis = 0; axis < along_row.size(); ++axis) length *= along_row[axis] ? group.space[axis] : 1;
  const bool trailing = std::ranges::is_sorted(along_row);
  return length <= kShort ||
         (trailing && (length <= kQuick || (group.size() / length >= kEnoughRows && length <= kLongest)));
}

SmallVector<bool> broadcast_axes(const Layout& layout) {
  SmallVector<bool> axes;
  for (const int64_t stride : layout.strides) axes.push_back(stride == 0);
  return axes;
}

/// A reduction's input, as rows.
struct Rows {
  Rows(const Shape& input, uint64_t axes) {
    const Strides strides = row_major_strides(input);
    for (size_t axis = 0; axis < input.size(); ++axis) {
      const bool reduced = (axes >> axis & 1) != 0;
      (reduced ? shape : count).push_back(input[axis]);
      (reduced ? along : starts).strides.push_back(strides[axis]);
    }
    collapse(shape, std::array{&along.strides});
  }
  Shape count, shape;
  Layout starts, along;
};

bool is_matrix_in_place(const Shape& shape, const Strides& strides) {
  const size_t row = shape.size() - 2;
  const size_t column = row + 1;
  const auto runs = [&](size_t unit, size_t other) {
    return (shape[unit] == 1 || strides[unit] == 1) && (shape[other] == 1 || strides[other] >= shape[unit]);
  };
  return std::ranges::all_of(strides, [](int64_t s) { return s >= 0; }) &&
         (runs(column, row) || runs(row, column));
}

Need need_of(const Node& reader, size_t input) {
  const auto* call = reader.as<primitive::Call>();
  return call != nullptr ? wootz::need_of(*call->family, input) : Need::AnyLayout;
}

/// How a node with its own kernel family can read one of its inputs.
struct Reading {
  bool in_place = true;
  /// In a copy, this many axes at the end are written out even if they are broadcast.
  size_t whole_axes = 0;
};

Reading reading_of(const Node& reader, size_t input, const Shape& shape, const Strides& strides) {
  const auto* product = reader.as<Matmul>();
  if (product != nullptr && product->needs_row_major(input))
    return {is_row_major(shape, strides), shape.size()};
  if (product != nullptr && input < 2) return {is_matrix_in_place(shape, strides), 2};
  switch (need_of(reader, input)) {
    case Need::RowMajor: return {is_row_major(shape, strides), shape.size()};
    case Need::AdjacentLastAxis: return {shape.empty() || shape.back() == 1 || strides.back() == 1, 1};
    default: return {};
  }
}

class Partitioner {
 public:
  Partitioner(const Snapshot& graph, bool fusion)
      : graph_(graph), facts_(gather_facts(graph)), fusion_(fusion), needs_(graph.size()) {
    out_.slots.resize(graph.size());
  }

  Partition run() && {
    for (int index = graph_.size(); index-- > 0;) place(index);
    return std::move(out_);
  }

 private:
  /// A term of a group, waiting for its node.
  struct Request {
    int group;
    int term;
  };
  using Requests = SmallVector<Request, 2>;

  struct Needs {
    Requests requests;
    /// Where it is stored, if it is.
    int slot = -1;
    /// The least level at which it is ready for the kernels that read it in place.
    int level = 0;
    /// The user holds a view of it.
    bool viewed = false;
    /// A node that stays lazy will read it in some later evaluation.
    bool pinned = false;
  };

  Group& group(Request request) { return out_.groups[request.group]; }
  Term& term(Request request) { return group(request).terms[request.term]; }

  int new_slot(int64_t bytes, int node = -1) {
    out_.slots.push_back({bytes, node});
    return static_cast<int>(out_.slots.size()) - 1;
  }

  /// Decides that a node is stored.
  int slot_for(int index) {
    int& slot = needs_[index].slot;
    if (slot < 0) slot = graph_[index].leaf ? index : new_slot(graph_.node(index).bytes(), index);
    return slot;
  }

  /// A new group that copies `from` to `to` in `slot`, both over `shape`. Its term is not requested.
  Request start_group(int owner, int level, Dtype dtype, const Shape& shape, const Layout& from, int slot,
                      const Layout& to) {
    Group& made = out_.groups.emplace_back(element_count(shape), graph_[owner].device, level,
                                           graph_.node(owner).sequence);
    const int value = made.add_term(dtype, made.identity());
    made.add_output(value, slot, made.identity());
    for (const auto& [each, layout] : {std::pair{value, &from}, {made.outputs[0].destination, &to}}) {
      const Mapping mapping(shape, *layout);
      made.refine(each, mapping);
      made.terms[each].layout = *mapping.after(made.space, made.terms[each].layout);
    }
    return {static_cast<int>(out_.groups.size()) - 1, value};
  }

  /// A new group that writes all of node `index` to `slot`.
  Request start_group(int owner, int level, int index, int slot, const std::optional<Layout>& to = {}) {
    const Node& node = graph_.node(index);
    const Layout whole{row_major_strides(node.shape)};
    return start_group(owner, level, node.dtype, node.shape, whole, slot, to.value_or(whole));
  }

  int request(int index, int in_group, Layout layout, bool after_rows) {
    const Request made{in_group, out_.groups[in_group].add_term(graph_.node(index).dtype, std::move(layout))};
    term(made).after_rows = after_rows;
    needs_[index].requests.push_back(made);
    return made.term;
  }

  void load(Request request, int slot) {
    term(request).instruction.kind = Kind::Load;
    term(request).source = slot;
  }

  /// Follows merges, puts the earliest kernels first, and drops repeats.
  void tidy(Requests& requests) {
    for (Request& each : requests) {
      while (group(each).merged_into >= 0)
        each = {group(each).merged_into, group(each).merged_at + each.term};
    }
    if (requests.size() < 2) return;
    std::ranges::sort(requests, {}, [&](Request r) { return std::tuple(-group(r).level, r.group, r.term); });
    Requests distinct;
    size_t first_of_group = 0;
    for (const Request each : requests) {
      if (distinct.empty() || distinct.back().group != each.group) first_of_group = distinct.size();
      const Request* same =
          std::find_if(distinct.begin() + first_of_group, distinct.end(),
                       [&](Request other) { return term(other).layout == term(each).layout; });
      if (same == distinct.end()) {
        distinct.push_back(each);
      } else {
        term(each).same_as = same->term;
        term(*same).after_rows &= term(each).after_rows;
      }
    }
    requests = std::move(distinct);
  }

  /// Kernels that sweep the same elements of a node at the same level become one.
  void merge_readers(Requests& requests) {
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

  /// The level of a kernel that must run before everything that wants the node.
  int level_before(int index, const Requests& requests) {
    return std::max(needs_[index].level, requests.empty() ? 0 : group(requests[0]).level + 1);
  }

  /// Whether the first of `requests` can store the node in time for everything else that wants it.
  bool first_can_store(int index, const Requests& requests) {
    if (!fusion_ || requests.empty()) return false;
    const Group& first = group(requests[0]);
    return first.level >= needs_[index].level &&
           (requests.size() == 1 || group(requests[1]).level < first.level) &&
           first.can_store(requests[0].term, graph_.node(index).size);
  }

  /// Stores the node from `requests[0]`, or from a new kernel, and has the others load it.
  /// Returns the request that must now compute it.
  Request store(int index, const Requests& requests, bool from_first) {
    const int slot = slot_for(index);
    for (size_t i = from_first ? 1 : 0; i < requests.size(); ++i) load(requests[i], slot);
    if (!from_first) return start_group(index, level_before(index, requests), index, slot);
    group(requests[0]).add_output(requests[0].term, slot, term(requests[0]).layout);
    return requests[0];
  }

  void place(int index) {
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
    } else {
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

  bool expands(int index) const { return graph_.node(index).bytes() > facts_[index].source_bytes; }

  bool widens(int index) const {
    const Node& node = graph_.node(index);
    return node.as<Elementwise>()->op == Op::Cast &&
           graph_.node(graph_.inputs(index)[0]).bytes() < node.bytes();
  }

  /// Whether it rounds a product's wide sums, plus a bias, that nothing else reads.
  bool rounds_product(int index) const {
    const auto only_input = [&](int reader, Op op) {
      const auto* elementwise = graph_.node(reader).as<Elementwise>();
      const int input = elementwise != nullptr && elementwise->op == op ? graph_.inputs(reader)[0] : -1;
      return input >= 0 && !graph_[input].leaf && !graph_[input].held && graph_[input].uses == 1 ? input : -1;
    };
    const int sum = only_input(index, Op::Cast), product = sum < 0 ? -1 : only_input(sum, Op::Add);
    return product >= 0 && graph_.node(product).as<Matmul>() != nullptr &&
           graph_.node(index).bytes() < graph_.node(product).bytes();
  }

  /// Whether computing just a view's elements beats computing all that it is a view of.
  bool cheaper_than_its_base(int index) const {
    const int base = facts_[index].base;
    const bool stays_lazy = !graph_[base].leaf && !graph_[base].wanted && expands(base);
    return fusion_ && (facts_[index].private_work || stays_lazy) &&
           graph_.node(index).size < graph_.node(base).size;
  }

  /// Has the node's base stored before `level`, and returns its slot.
  int read_base(int index, int level) {
    const int base = facts_[index].base;
    needs_[base].level = std::max(needs_[base].level, level + 1);
    return slot_for(base);
  }

  /// Has the node become a view of its base's buffer.
  void give_view(int index) {
    const int slot = read_base(index, -1);
    out_.slots[slot].survives = true;
    out_.views.push_back({index, slot, facts_[index].layout});
  }

  void place_part(int index, const Requests& requests) {
    if (graph_[index].wanted) give_view(index);
    for (const Request each : requests) {
      term(each).layout.offset += facts_[index].layout.offset;
      load(each, read_base(index, group(each).level));
    }
  }

  void place_leaf(int index, const Requests& requests) {
    const Node& node = graph_.node(index);
    out_.slots[slot_for(index)] = {node.bytes(), index, out_.slots[index].survives};
    const Mapping to_memory(node.shape, facts_[index].layout);
    const auto load_in_place = [&](Request each) {
      if (!group(each).refine(each.term, to_memory)) return false;
      term(each).layout = *to_memory.after(group(each).space, term(each).layout);
      load(each, index);
      return true;
    };
    int row_major_copy = -1;
    for (const Request each : requests) {
      if (load_in_place(each)) continue;
      if (row_major_copy < 0) {
        row_major_copy = new_slot(node.bytes());
        const Request copy = start_group(index, group(each).level + 1, index, row_major_copy);
        group(copy).device = group(each).device;
        load_in_place(copy);
      }
      load(each, row_major_copy);
    }
  }

  /// From a map's own positions to those of one of its inputs; nothing if they are the same.
  std::optional<Mapping> to_input(const Node& node, const Node& input) const {
    if (const auto* view = node.as<View>()) return Mapping(node.shape, view->layout);
    if (input.size == node.size) return std::nullopt;
    return Mapping(node.shape, {broadcast_strides(input.shape, node.shape)});
  }

  bool can_compute(int index, Request request) {
    const Node& node = graph_.node(index);
    if (node.as<Elementwise>() != nullptr &&
        (group(request).device != graph_[index].device || group(request).full())) {
      return false;
    }
    return std::ranges::all_of(graph_.inputs(index), [&](int input) {
      if (graph_.node(input).size == 1) return true;
      const std::optional<Mapping> mapping = to_input(node, graph_.node(input));
      return !mapping || group(request).refine(request.term, *mapping);
    });
  }

  /// Makes the request's term the node itself. `can_compute` must have said yes.
  void compute(int index, Request at) {
    const Node& node = graph_.node(index);
    const auto layout_in = [&](int input) -> Layout {
      if (graph_.node(input).size == 1) return {Strides(group(at).space.size(), 0)};
      const std::optional<Mapping> mapping = to_input(node, graph_.node(input));
      return mapping ? *mapping->after(group(at).space, term(at).layout) : term(at).layout;
    };
    const std::span<const int> inputs = graph_.inputs(index);
    if (node.as<View>() != nullptr) {
      term(at).layout = layout_in(inputs[0]);
      needs_[inputs[0]].requests.push_back(at);
    } else if (const auto* elementwise = node.as<Elementwise>()) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        const int arg = request(inputs[i], at.group, layout_in(inputs[i]), term(at).after_rows);
        term(at).instruction.args[i] = arg;
      }
      term(at).instruction.kind = Kind::Apply;
      term(at).instruction.op = elementwise->op;
    } else {
      term(at).instruction.kind = node.as<Iota>() != nullptr ? Kind::Index : Kind::Scalar;
      term(at).source = index;
    }
  }

  /// A map that broadcasts a reduction's result along the reduced rows is to become a row kernel.
  /// Saying so now lets the steps after the reduction count as done once a row.
  void expect_rows(int index, Request at) {
    Group& reader = group(at);
    const int64_t length = facts_[index].reduced_length;
    const int64_t size = graph_.node(index).size;
    if (length < 2 || reader.has_rows() || reader.plain_copy || reader.size() / length != size) return;
    const SmallVector<bool> axes = broadcast_axes(term(at).layout);
    if (covers_once(reader.space, term(at).layout, size) && repeated_sweeps_pay(reader, axes))
      reader.along_row = axes;
  }

  bool recomputing_pays(int index, const Requests& requests) {
    const Node& node = graph_.node(index);
    const Facts& facts = facts_[index];
    if (node.as<View>() != nullptr || node.as<Constant>() != nullptr) return true;
    if (!fusion_) return false;
    if (node.as<Iota>() != nullptr) return true;

    double evaluations = 0;
    int kernels = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
      evaluations += static_cast<double>(group(requests[i]).evaluations(requests[i].term));
      kernels += i == 0 || requests[i].group != requests[i - 1].group ? 1 : 0;
    }
    const auto size = static_cast<double>(node.size);
    if (evaluations <= size) return true;
    // If anything is to be stored for several kernels, it is the value before it was widened.
    if (kernels > 1 && widens(index)) return true;
    // Several kernels would each read its inputs, which beats reading it only if they are smaller.
    if (kernels > 1 && !expands(index)) return false;
    if (requests.size() == 1 && facts.work <= kFreeWork) return true;
    // A wide broadcast may not even fit in memory.
    if (node.bytes() / 8 >= facts.source_bytes &&
        evaluations <= size * std::min<int>(kernels, kMaxRecomputations))
      return true;
    if (requests.size() > kMaxRecomputations) return false;
    const bool chains = graph_[index].device == DeviceType::cpu && kernels == 1 && requests.size() > 1;
    return (evaluations - size) * static_cast<double>(facts.work) <=
           size * (chains ? kCachedStoreWork : kStoreWork) + kLaunchWork;
  }

  void place_map(int index, const Requests& requests) {
    const bool is_elementwise = graph_.node(index).as<Elementwise>() != nullptr;
    if (fusion_ && is_elementwise && !requests.empty()) expect_rows(index, requests[0]);
    // A row kernel cannot be an epilogue, and would have the product store its sums at twice the size.
    const bool as_epilogue = !requests.empty() && group(requests[0]).has_rows() && rounds_product(index);
    const auto computable = [&](Request each) { return !as_epilogue && can_compute(index, each); };
    const bool stored = needs_[index].slot >= 0;
    if (!stored && requests.empty()) return;
    // Constants and counters cost nothing to make again, so their readers never wait for a store.
    const bool free = graph_[index].input_count == 0 && recomputing_pays(index, requests);
    if (free || (!stored && recomputing_pays(index, requests) && std::ranges::all_of(requests, computable))) {
      for (const Request each : requests) compute(index, each);
      if (stored) compute(index, store(index, {}, false));
      return;
    }
    const bool from_first = first_can_store(index, requests) && computable(requests[0]);
    const Request at = store(index, requests, from_first);
    can_compute(index, at);
    compute(index, at);
  }

  void place_reduction(int index, const Requests& requests) {
    const bool inner_only = fusion_ && needs_[index].slot < 0 && requests.size() == 1;
    if (fusion_ && !requests.empty()) expect_rows(index, requests[0]);
    if ((inner_only || first_can_store(index, requests)) && reduce_in(index, requests[0])) {
      if (!inner_only) store(index, requests, true);
      return;
    }
    reduce_in(index, store(index, requests, false));
  }

  /// Tries to make the request's term the reduction itself.
  bool reduce_in(int index, Request at) {
    const Node& node = graph_.node(index);
    const auto& reduce = *node.as<Reduce>();
    const int input = graph_.inputs(index)[0];
    const Rows rows(graph_.node(input).shape, reduce.axes);
    const Mapping to_start(rows.count, rows.starts);
    Group& host = group(at);
    if (host.plain_copy || host.full() || host.device != graph_[index].device ||
        !covers_once(host.space, term(at).layout, node.size) || !host.refine(at.term, to_start)) {
      return false;
    }

    if (host.size() == node.size) {
      if (host.has_rows()) return unroll(index, at, rows, *to_start.after(host.space, term(at).layout));
      host.add_row_axes(rows.shape);
    } else {
      SmallVector<bool> axes = broadcast_axes(term(at).layout);
      if (host.has_rows() && axes != host.along_row) return false;
      if (!term(at).after_rows && !repeated_sweeps_pay(host, axes)) return false;
      if (!host.refine(axes, rows.shape)) return false;
      host.along_row = axes;
    }

    host.sequence = std::min(host.sequence, node.sequence);
    Layout in_row{Strides(host.space.size(), 0)};
    int64_t step = 1;
    for (size_t axis = host.space.size(); axis-- > 0;) {
      if (host.along_row[axis]) in_row.strides[axis] = std::exchange(step, step * host.space[axis]);
    }
    in_row = *Mapping(rows.shape, rows.along).after(host.space, in_row);
    Layout layout = *to_start.after(host.space, term(at).layout);
    for (size_t axis = 0; axis < host.space.size(); ++axis) layout.strides[axis] += in_row.strides[axis];
    const int arg = request(input, at.group, std::move(layout), false);
    term(at).instruction = {
        .kind = Kind::Reduce, .dtype = node.dtype, .reducer = reduce.reducer, .args = {arg, -1, -1}};
    return true;
  }

  /// A short reduction of a broadcast, inside another reduction, becomes a chain of binary ops.
  bool unroll(int index, Request at, const Rows& rows, const Layout& starts) {
    const Reducer reducer = graph_.node(index).as<Reduce>()->reducer;
    const int input = graph_.inputs(index)[0];
    const int64_t length = element_count(rows.shape);
    if (finds_position(reducer) || length > kMaxUnrolledLength ||
        length * facts_[input].work > kMaxUnrolledWork ||
        graph_.node(input).bytes() / 4 < facts_[input].source_bytes) {
      return false;
    }
    constexpr Op kCombine[] = {Op::Add, Op::Multiply, Op::Minimum, Op::Maximum};
    const Dtype dtype = graph_.node(index).dtype;
    int total = -1;
    for (int64_t i = 0; i < length; ++i) {
      const Layout layout{starts.strides, starts.offset + offset_of(i, rows.shape, rows.along.strides)};
      const int element = request(input, at.group, layout, false);
      const int combined = i == 0 ? element : i + 1 == length ? at.term : group(at).add_term(dtype, layout);
      if (i > 0) {
        group(at).terms[combined].instruction = {.kind = Kind::Apply,
                                                 .dtype = dtype,
                                                 .op = kCombine[static_cast<int>(reducer)],
                                                 .args = {total, element, -1}};
      }
      total = combined;
    }
    return true;
  }

  void place_own_kernels(int index, const Requests& requests) {
    const Node& node = graph_.node(index);
    const bool only_read_by_terms =
        needs_[index].slot < 0 && !graph_[index].held && !needs_[index].viewed && !needs_[index].pinned;
    const int slot = slot_for(index);
    const int level = level_before(index, requests);
    for (const Request each : requests) load(each, slot);
    const std::span<const int> inputs = graph_.inputs(index);

    if (const auto* concatenate = node.as<Concatenate>()) {
      Layout region{row_major_strides(node.shape)};
      for (const int input : inputs) {
        needs_[input].requests.push_back(start_group(index, level, input, slot, region));
        region.offset += graph_.node(input).shape[concatenate->axis] * region.strides[concatenate->axis];
      }
    } else if (const auto* update = node.as<SliceUpdate>()) {
      place_update(index, level, inputs[1], update->region);
    } else {
      const bool is_product = node.as<Matmul>() != nullptr;
      Call call{index, level, slot, {}};
      for (size_t i = 0; i < inputs.size(); ++i) call.operands.push_back(operand(call, i));
      out_.calls.push_back(std::move(call));
      // Whether the reader can be its epilogue is known only once that group is complete.
      if (is_product && fusion_ && only_read_by_terms && requests.size() == 1) {
        term(requests[0]).instruction.kind = Kind::Product;
      }
    }
  }

  /// Has the base of an update copied to the update's slot, or the base's own buffer taken over.
  void copy_base(int index, int level) {
    const int base = graph_.inputs(index)[0];
    const Request copy = start_group(index, level + 1, base, needs_[index].slot);
    group(copy).plain_copy = true;
    needs_[base].requests.push_back(copy);
  }

  /// What may be computed from the base of an update is set aside first, or the base could not be
  /// overwritten in place. Returns its slot, or -1 if there is no need.
  int set_aside(int index, int level, int input) {
    const int base = graph_.inputs(index)[0];
    if (graph_[base].uses == 1 || graph_.node(input).size * 4 > graph_.node(base).size ||
        graph_[input].input_count == 0) {
      return -1;
    }
    const int aside = new_slot(graph_.node(input).bytes());
    const Request first = start_group(index, level + 2, input, aside);
    group(first).sequence = graph_.node(input).sequence;
    needs_[input].requests.push_back(first);
    return aside;
  }

  void place_update(int index, int level, int update, const Layout& region) {
    copy_base(index, level);
    const Request write = start_group(index, level, update, needs_[index].slot, region);
    if (const int aside = set_aside(index, level, update); aside >= 0) {
      load(write, aside);
    } else {
      needs_[update].requests.push_back(write);
    }
  }

  /// Where a call finds an input: in place if it can, else in a copy without the broadcast axes.
  Operand operand(Call& call, size_t input) {
    const int index = graph_.inputs(call.node)[input];
    const Node& node = graph_.node(index);
    const Layout& layout = facts_[index].layout;
    const Node& reader = graph_.node(call.node);
    if (need_of(reader, 0) == Need::CopiedToOutput) {
      if (input == 0) copy_base(call.node, call.level);
      const int aside = input == 0 ? -1 : set_aside(call.node, call.level, index);
      if (input == 0 || aside >= 0) return {aside, node.dtype, {row_major_strides(node.shape)}};
    }
    if (need_of(reader, input) == Need::Prologue && fusion_ && facts_[index].private_work &&
        graph_[index].uses == 1 && !graph_[index].held) {
      const int slot = new_slot(node.bytes());
      needs_[index].requests.push_back(start_group(call.node, call.level + 1, index, slot));
      call.source_group = needs_[index].requests.back().group;
      return {slot, node.dtype, {row_major_strides(node.shape)}};
    }
    const Reading reading = reading_of(reader, input, node.shape, layout.strides);
    if (reading.in_place && !cheaper_than_its_base(index))
      return {read_base(index, call.level), node.dtype, layout};
    Shape distinct = node.shape;
    for (size_t axis = 0; axis + reading.whole_axes < distinct.size(); ++axis) {
      if (layout.strides[axis] == 0) distinct[axis] = 1;
    }
    const int slot = new_slot(element_count(distinct) * static_cast<int64_t>(size_of(node.dtype)));
    needs_[index].requests.push_back(start_group(call.node, call.level + 1, node.dtype, distinct,
                                                 {row_major_strides(node.shape)}, slot,
                                                 {row_major_strides(distinct)}));
    return {slot, node.dtype, {broadcast_strides(distinct, node.shape)}};
  }

  const Snapshot& graph_;
  const std::vector<Facts> facts_;
  const bool fusion_;
  std::vector<Needs> needs_;
  Partition out_;
};

}  // namespace

Partition partition(const Snapshot& graph, bool fusion) { return Partitioner(graph, fusion).run(); }

}  // namespace wootz::plan
