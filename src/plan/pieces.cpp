#include "plan/pieces.h"

#include <algorithm>
#include <ranges>

#include "core/util.h"

namespace wootz::plan {
namespace {

using Kind = Instruction::Kind;

/// In shorter runs than this, a reader's other operands would be slow to move.
constexpr int64_t shortest_run(DeviceType device) { return device == DeviceType::cpu ? 128 : 32; }
// Each piece makes a copy of its reader, which must be planned and compiled.
constexpr size_t kMaxPieces = 16;

/// One input of a concatenation: an output of the group that writes it.
struct Piece {
  int group;
  int value;
  /// Along the concatenation's axis.
  int64_t first, length;
};

/// The concatenation in one slot, as its readers would compute it themselves.
class Patchwork {
 public:
  Patchwork(const Node& node, int slot, const std::vector<Group>& groups)
      : shape_(node.shape), axis_(node.as<primitive::Concatenate>()->axis), slot_(slot), groups_(groups) {}

  /// False if the group does more for the slot than a reader could.
  bool add_writer(int index, bool read_once) {
    const Group& writer = groups_[index];
    const auto is_ours = [&](Group::Output each) { return writer.terms[each.destination].source == slot_; };
    // Then no work is repeated.
    const bool moves = read_once && std::ranges::all_of(writer.outputs, is_ours);
    for (const Group::Output each : writer.outputs | std::views::filter(is_ours)) {
      const int value = writer.original(each.value);
      if (writer.has_rows() || writer.checks ||
          (!moves && writer.terms[value].instruction.kind == Kind::Apply))
        return false;
      pieces_.push_back({index, value,
                         writer.terms[each.destination].layout.offset / row_major_strides(shape_)[axis_],
                         writer.size() / (element_count(shape_) / shape_[axis_])});
    }
    return true;
  }

  int64_t longest_run() const {
    return std::ranges::max(pieces_, {}, &Piece::length).length * row_major_strides(shape_)[axis_];
  }

  /// Appends boxes of `reader` that together do its work, and that do not load from the slot.
  /// False if it cannot, or if there would be more than `most`.
  bool cut(Group reader, std::vector<Group>& boxes, size_t most) const {
    for (const int term : reader.loads()) {
      if (reader.terms[term].source != slot_) continue;
      Layout unit{Strides(shape_.size(), 0)};
      unit.strides[axis_] = 1;
      const Mapping to_coordinate(shape_, unit);
      if (!reader.refine(term, to_coordinate)) return false;
      const Layout along = *to_coordinate.after(reader.space, reader.terms[term].layout);
      const Piece& piece = *std::ranges::find_if(pieces_, [&](const Piece& each) {
        return along.offset >= each.first && along.offset < each.first + each.length;
      });
      const auto [lowest, highest] = reach_of(reader.space, along);
      if (lowest >= piece.first && highest < piece.first + piece.length) {
        if (!compute(piece, reader, term)) return false;
        continue;
      }
      const auto moves = [](int64_t stride) { return stride != 0; };
      const size_t axis = std::ranges::find_if(along.strides, moves) - along.strides.begin();
      if (std::ranges::count_if(along.strides, moves) > 1 || reader.along_row[axis]) return false;
      const int64_t step = along.strides[axis];
      const int64_t inside =
          ceil_div(step > 0 ? piece.first + piece.length - along.offset : along.offset - piece.first + 1,
                   std::abs(step));
      return cut(reader.box(axis, 0, inside), boxes, most) &&
             cut(reader.box(axis, inside, reader.space[axis]), boxes, most);
    }
    boxes.push_back(std::move(reader));
    return boxes.size() <= most;
  }

 private:
  /// Makes a load that lies within one piece the terms that compute that piece.
  bool compute(const Piece& piece, Group& reader, int load) const {
    Shape own = shape_;
    own[axis_] = piece.length;
    const Strides strides = row_major_strides(own);
    if (!reader.follow(load, Mapping(shape_, {strides, -piece.first * strides[axis_]}))) return false;
    std::vector<int> copies(groups_[piece.group].terms.size(), -1);
    const int copy = copy_term(groups_[piece.group], piece.value, reader, load, copies);
    reader.terms[load].same_as = copy;
    return copy >= 0 && !reader.full();
  }

  /// Copies a term and its arguments for the writer's indices that `positions` names; -1 if it cannot.
  static int copy_term(const Group& writer, int term, Group& reader, int positions,
                       std::vector<int>& copies) {
    term = writer.original(term);
    if (copies[term] >= 0) return copies[term];
    const Term& from = writer.terms[term];
    Instruction instruction = from.instruction;
    if (instruction.kind == Kind::Product) instruction.kind = Kind::Load;
    for (int& arg : instruction.args) {
      if (arg < 0) break;
      arg = copy_term(writer, arg, reader, positions, copies);
      if (arg < 0) return -1;
    }
    const int copy = reader.add_term(instruction.dtype, reader.terms[positions].layout);
    reader.terms[copy].instruction = instruction;
    reader.terms[copy].source = from.source;
    const bool has_access = instruction.kind == Kind::Load || instruction.kind == Kind::Index;
    if (has_access && !reader.follow(copy, Mapping(writer.space, from.layout))) return -1;
    return copies[term] = copy;
  }

  Shape shape_;
  int axis_;
  int slot_;
  const std::vector<Group>& groups_;
  std::vector<Piece> pieces_;
};

/// Who touches a slot. A group that has since lost its outputs does not count.
struct Users {
  std::vector<int> readers, writers;
  /// A call or a pick reads it, and needs it whole.
  bool whole = false;
};

class Dissolver {
 public:
  explicit Dissolver(Partition& parts) : parts_(parts), users_(parts.slots.size()) {
    for (int index = 0; index < std::ssize(parts.groups); ++index) enrol(index);
    for (const Call& call : parts.calls) {
      for (const Operand& each : call.operands) {
        if (each.buffer >= 0) users_[each.buffer].whole = true;
      }
      if (call.source_group >= 0) prologues_.push_back(call.source_group);
    }
    std::ranges::sort(prologues_);
  }

  void dissolve(const Node& node, int slot, DeviceType device) {
    Users users = std::move(users_[slot]);
    std::erase_if(users.readers, [&](int index) { return parts_.groups[index].outputs.empty(); });
    if (users.whole || users.readers.empty()) return;
    int64_t reads = 0;
    for (const int index : users.readers) {
      const Group& reader = parts_.groups[index];
      if (!can_cut(index) || reader.device != device) return;
      for (const int term : reader.loads())
        reads += reader.terms[term].source == slot ? reader.evaluations(term) : 0;
    }
    Patchwork patchwork(node, slot, parts_.groups);
    for (const int index : users.writers) {
      if (!patchwork.add_writer(index, reads <= node.size)) return;
    }
    const auto only_copies = [&](int index) {
      const Group& reader = parts_.groups[index];
      return reader.outputs.size() == 1 &&
             reader.terms[reader.original(reader.outputs[0].value)].instruction.kind == Kind::Load;
    };
    if (patchwork.longest_run() < shortest_run(device) && !std::ranges::all_of(users.readers, only_copies))
      return;
    const size_t most = users.readers.size() + users.writers.size() +
                        std::min<size_t>(node.size / elements_per_kernel(device), kMaxPieces);
    std::vector<Group> boxes;
    for (const int index : users.readers) {
      if (!patchwork.cut(parts_.groups[index], boxes, most)) return;
    }

    for (const int index : users.readers) parts_.groups[index].outputs.clear();
    for (const int index : users.writers) {
      Group& writer = parts_.groups[index];
      std::erase_if(writer.outputs,
                    [&](Group::Output each) { return writer.terms[each.destination].source == slot; });
      // The boxes load such a product too, so it can have no epilogue.
      for (Term& term : writer.terms) {
        if (term.instruction.kind == Kind::Product) term.instruction.kind = Kind::Load;
      }
    }
    for (Group& box : boxes) {
      parts_.groups.push_back(std::move(box));
      enrol(static_cast<int>(parts_.groups.size()) - 1);
    }
  }

 private:
  void enrol(int index) {
    const Group& group = parts_.groups[index];
    const auto add = [&](std::vector<int>& to) {
      if (to.empty() || to.back() != index) to.push_back(index);
    };
    for (const int term : group.loads()) add(users_[group.terms[term].source].readers);
    for (const Term& term : group.terms) {
      if (term.instruction.kind == Kind::Pick) users_[term.source].whole = true;
    }
    for (const Group::Output each : group.outputs) add(users_[group.terms[each.destination].source].writers);
  }

  /// Prologues and epilogues must stay whole, and a plain copy may be skipped.
  bool can_cut(int index) const {
    const Group& group = parts_.groups[index];
    return !group.plain_copy && !std::ranges::binary_search(prologues_, index) &&
           std::ranges::none_of(group.terms,
                                [](const Term& term) { return term.instruction.kind == Kind::Product; });
  }

  Partition& parts_;
  std::vector<Users> users_;
  std::vector<int> prologues_;
};

}  // namespace

void dissolve_concatenations(const Snapshot& graph, Partition& parts) {
  std::optional<Dissolver> dissolver;
  // Slots were made from the results back, so a concatenation comes before those that it is made of.
  for (int slot = graph.size(); slot < std::ssize(parts.slots); ++slot) {
    const int node = parts.slots[slot].node;
    if (node < 0 || graph.node(node).as<primitive::Concatenate>() == nullptr || parts.slots[slot].survives ||
        graph[node].wanted || graph.inputs(node).size() > kMaxPieces)
      continue;
    if (!dissolver) dissolver.emplace(parts);
    dissolver->dissolve(graph.node(node), slot, graph[node].device);
  }
}

}  // namespace wootz::plan
