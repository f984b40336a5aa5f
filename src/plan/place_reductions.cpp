// Reductions and scans, which give a group its rows.

#include <algorithm>

#include "core/util.h"
#include "kernel/families.h"
#include "kernel/instructions.h"
#include "plan/partitioner.h"

namespace wootz::plan {
namespace {

using namespace primitive;
using Kind = Instruction::Kind;

// A reduction inside another is written out term by term, up to this length and this much work.
constexpr int64_t kMaxUnrolledLength = 16;
constexpr int64_t kMaxUnrolledWork = 160;

/// Whether rows that are swept more than once, and so cannot be split, still make a good kernel.
/// They are `adjacent` if they also run along the last axis of what is reduced.
bool repeated_sweeps_pay(const Group& group, const SmallVector<bool>& along_row, bool adjacent = true) {
  constexpr int64_t kShort = 256;        // stays in cache whatever its stride
  constexpr int64_t kQuick = 1 << 15;    // one thread or block is done with it in microseconds
  constexpr int64_t kEnoughRows = 64;    // to occupy a device
  constexpr int64_t kLongest = 1 << 22;  // beyond this, an unsplit sum loses accuracy
  int64_t length = 1;
  for (size_t axis = 0; axis < along_row.size(); ++axis) length *= along_row[axis] ? group.space[axis] : 1;
  const bool trailing = adjacent && std::ranges::is_sorted(along_row);
  return length <= kShort ||
         (trailing && (length <= kQuick || (group.size() / length >= kEnoughRows && length <= kLongest)));
}

SmallVector<bool> broadcast_axes(const Layout& layout) {
  SmallVector<bool> axes;
  for (const int64_t stride : layout.strides) axes.push_back(stride == 0);
  return axes;
}

}  // namespace

/// A reduction's input, as rows.
struct Partitioner::Rows {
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

void Partitioner::expect_rows(int index, Request at) {
  Group& reader = group(at);
  const int64_t length = facts_[index].reduced_length;
  const int64_t size = graph_.node(index).size;
  if (length < 2 || reader.has_rows() || reader.plain_copy || reader.size() / length != size) return;
  const SmallVector<bool> axes = broadcast_axes(term(at).layout);
  if (covers_once(reader.space, term(at).layout, size) && repeated_sweeps_pay(reader, axes))
    reader.along_row = axes;
}

void Partitioner::place_reduction(int index, const Requests& requests) {
  const bool inner_only = fusion_ && needs_[index].slot < 0 && requests.size() == 1;
  if (fusion_ && !requests.empty()) expect_rows(index, requests[0]);
  if ((inner_only || first_can_store(index, requests)) && reduce_in(index, requests[0])) {
    if (!inner_only) store(index, requests, true);
    return;
  }
  reduce_in(index, store(index, requests, false));
}

bool Partitioner::reduce_in(int index, Request at) {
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
    if (host.has_rows() && axes != host.along_row) {
      // Such as the squared length of a vector, for each of its components. A CPU stores that faster.
      return host.device == DeviceType::gpu && host.size() / node.size <= kMaxRepeats &&
             element_count(rows.shape) <= kMaxRepeats &&
             unroll(index, at, rows, *to_start.after(host.space, term(at).layout));
    }
    if (!term(at).after_rows &&
        !repeated_sweeps_pay(host, axes, std::ranges::count(rows.along.strides, 1) > 0))
      return false;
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

bool Partitioner::unroll(int index, Request at, const Rows& rows, const Layout& starts) {
  const Reducer reducer = graph_.node(index).as<Reduce>()->reducer;
  const int input = graph_.inputs(index)[0];
  const int64_t length = element_count(rows.shape);
  if (finds_position(reducer) || length > kMaxUnrolledLength ||
      length * facts_[input].work > kMaxUnrolledWork ||
      graph_.node(input).bytes() / 4 < facts_[input].source_bytes) {
    return false;
  }
  const Dtype dtype = graph_.node(index).dtype;
  int total = -1;
  for (int64_t i = 0; i < length; ++i) {
    const Layout layout{starts.strides, starts.offset + offset_of(i, rows.shape, rows.along.strides)};
    const int element = request(input, at.group, layout, false);
    const int combined = i == 0 ? element : i + 1 == length ? at.term : group(at).add_term(dtype, layout);
    if (i > 0) group(at).terms[combined].instruction = combination(reducer, dtype, total, element);
    total = combined;
  }
  return true;
}

bool Partitioner::fuse_scan(int index, const Requests& requests) {
  const Node& node = graph_.node(index);
  const auto* call = node.as<primitive::Call>();
  const auto* scan = call != nullptr ? std::get_if<family::Scan>(&call->family->parameters) : nullptr;
  if (scan == nullptr || scan->reverse || !scan->inclusive || scan->kind == family::Scan::Kind::LogSumExp ||
      !fusion_ || !is_only_read_by_terms(index) || requests.size() != 1 ||
      graph_[index].device != DeviceType::gpu) {
    return false;
  }
  const Request at = requests[0];
  Group& host = group(at);
  const int64_t length = node.shape[1];
  const Mapping to_place(node.shape, {{0, 1, 0}});
  if (length < 2 || length > kLongestFusedScan || node.shape[2] > 1 || host.device != DeviceType::gpu ||
      host.plain_copy || host.full() || host.size() != node.size || term(at).layout != host.identity() ||
      !host.refine(at.term, to_place)) {
    return false;
  }
  SmallVector<bool> axes = broadcast_axes(*to_place.after(host.space, term(at).layout));
  for (bool& each : axes) each = !each;
  if (host.has_rows() && axes != host.along_row) return false;

  host.along_row = std::move(axes);
  host.sequence = std::min(host.sequence, node.sequence);
  const int input = graph_.inputs(index)[0];
  const Dtype wide = graph_.node(input).dtype;
  const int arg = request(input, at.group, host.identity(), false);
  const int running = wide == node.dtype ? at.term : host.add_term(wide, host.identity());
  term(at).instruction = {
      .kind = Kind::Apply, .dtype = node.dtype, .op = Op::Cast, .args = {running, -1, -1}};
  host.terms[running].instruction = {
      .kind = Kind::Scan, .dtype = wide, .reducer = static_cast<Reducer>(scan->kind), .args = {arg, -1, -1}};
  return true;
}

}  // namespace wootz::plan
