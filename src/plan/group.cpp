#include "plan/group.h"

namespace wootz::plan {
namespace {

// Bounds compile time, registers, and the arguments of a GPU kernel, which grow with rank too.
constexpr size_t kMaxTerms = 512;
constexpr size_t kOrdinaryRank = 4;

bool oversized(size_t terms, size_t rank) {
  return terms * std::max(rank, kOrdinaryRank) > kMaxTerms * kOrdinaryRank;
}

}  // namespace

Group::Group(int64_t size, DeviceType device, int level, uint64_t sequence)
    : device(device), level(level), sequence(sequence) {
  if (size == 1) return;
  space = {size};
  along_row = {false};
}

Shape Group::row_shape() const {
  Shape lengths;
  for (size_t axis = 0; axis < space.size(); ++axis) {
    if (along_row[axis]) lengths.push_back(space[axis]);
  }
  return lengths;
}

int64_t Group::evaluations(int term) const {
  for (size_t axis = 0; axis < space.size(); ++axis) {
    if (along_row[axis] && terms[term].layout.strides[axis] != 0) return size();
  }
  return size() / element_count(row_shape());
}

bool Group::can_store(int term, int64_t node_size) const {
  const Layout& layout = terms[term].layout;
  if (plain_copy || checks || evaluations(term) != node_size) return false;
  // A map's stores all run in one order, which its loops then follow.
  return has_rows() ? covers_once(space, layout, node_size) : is_row_major(space, layout.strides);
}

bool Group::full() const { return oversized(terms.size(), space.size()); }

int Group::original(int term) const {
  while (terms[term].same_as >= 0) term = terms[term].same_as;
  return term;
}

std::vector<int> Group::loads() const {
  std::vector<int> found, waiting;
  std::vector<bool> seen(terms.size(), false);
  waiting.reserve(terms.size());
  for (const Output each : outputs) waiting.push_back(each.value);
  while (!waiting.empty()) {
    const int term = original(waiting.back());
    waiting.pop_back();
    if (seen[term]) continue;
    seen[term] = true;
    if (terms[term].instruction.kind == Instruction::Kind::Load) found.push_back(term);
    for (const int arg : terms[term].instruction.args) {
      if (arg >= 0) waiting.push_back(arg);
    }
  }
  return found;
}

Group Group::box(size_t axis, int64_t first, int64_t last) const {
  Group part = *this;
  part.space[axis] = last - first;
  for (Term& term : part.terms) term.layout.offset += first * term.layout.strides[axis];
  if (part.space[axis] > 1) return part;
  part.space.erase_at(axis);
  part.along_row.erase_at(axis);
  for (Term& term : part.terms) term.layout.strides.erase_at(axis);
  return part;
}

int Group::add_term(Dtype dtype, Layout layout) {
  terms.push_back(
      {.instruction = {.kind = Instruction::Kind::Load, .dtype = dtype}, .layout = std::move(layout)});
  return static_cast<int>(terms.size()) - 1;
}

void Group::add_output(int value, int slot, Layout destination) {
  const int term = add_term(terms[value].instruction.dtype, std::move(destination));
  terms[term].source = slot;
  outputs.push_back({value, term});
}

void Group::split(size_t axis, int64_t inner_length) {
  space[axis] /= inner_length;
  space.insert_at(axis + 1, inner_length);
  along_row.insert_at(axis + 1, along_row[axis]);
  for (Term& term : terms) {
    Strides& strides = term.layout.strides;
    strides.insert_at(axis, strides[axis] * inner_length);
  }
}

bool Group::refine(int term, const Mapping& mapping) {
  while (!mapping.after(space, terms[term].layout)) {
    const std::optional<Mapping::Split> needed = mapping.split_for(space, terms[term].layout);
    if (!needed) return false;
    split(needed->axis, needed->inner_length);
  }
  return true;
}

bool Group::follow(int term, const Mapping& mapping) {
  if (!refine(term, mapping)) return false;
  terms[term].layout = *mapping.after(space, terms[term].layout);
  return true;
}

bool Group::refine(SmallVector<bool>& chosen, const Shape& lengths) {
  size_t axis = space.size();
  for (size_t i = lengths.size(); i-- > 0;) {
    for (int64_t rest = lengths[i]; rest > 1;) {
      while (axis > 0 && !chosen[axis - 1]) --axis;
      if (axis == 0) return false;
      const int64_t length = space[axis - 1];
      if (rest % length == 0) {
        rest /= length;
        --axis;
      } else if (length % rest == 0) {
        split(axis - 1, rest);
        chosen.insert_at(axis, true);
        rest = 1;
      } else {
        return false;
      }
    }
  }
  return std::find(chosen.begin(), chosen.begin() + axis, true) == chosen.begin() + axis;
}

void Group::add_row_axes(const Shape& lengths) {
  space.append(lengths.begin(), lengths.end());
  along_row.resize(space.size(), true);
  for (Term& term : terms) {
    term.layout.strides.resize(space.size(), 0);
    term.after_rows = true;
  }
}

int Group::absorb(Group& other, int ours, int theirs) {
  if (plain_copy || other.plain_copy || checks || other.checks || level != other.level ||
      device != other.device || size() != other.size() ||
      oversized(terms.size() + other.terms.size(), std::max(space.size(), other.space.size()))) {
    return -1;
  }
  SmallVector<bool> all_ours(space.size(), true);
  SmallVector<bool> all_theirs(other.space.size(), true);
  if (!refine(all_ours, other.space) || !other.refine(all_theirs, space)) return -1;
  if (terms[ours].layout != other.terms[theirs].layout) return -1;
  if (has_rows() && other.has_rows() && along_row != other.along_row) return -1;

  if (other.has_rows()) along_row = other.along_row;
  sequence = std::max(sequence, other.sequence);
  const int base = static_cast<int>(terms.size());
  for (Term& term : other.terms) {
    for (int& arg : term.instruction.args) arg += arg >= 0 ? base : 0;
    term.same_as += term.same_as >= 0 ? base : 0;
    terms.push_back(std::move(term));
  }
  for (const Output& output : other.outputs)
    outputs.push_back({output.value + base, output.destination + base});
  other.terms = {};
  other.outputs = {};
  return base;
}

}  // namespace wootz::plan
