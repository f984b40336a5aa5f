#include "plan/lower.h"

#include <algorithm>

namespace wootz::plan {
namespace {

using Kind = Instruction::Kind;

/// Writes out a group's terms, each after its arguments.
class FusedBuilder {
 public:
  /// Terms that wait for the product in `product_slot` become that product; other products are loaded.
  FusedBuilder(const Group& group, Launch& launch, int product_slot)
      : group_(group), launch_(launch), product_slot_(product_slot), value_of_(group.terms.size(), -1) {
    for (const bool inner : {false, true}) {
      kernel_.outer_rank = order_.size();
      for (size_t axis = 0; axis < group.space.size(); ++axis) {
        if (group.along_row[axis] == inner) order_.push_back(static_cast<int>(axis));
      }
    }
    kernel_.shape = reordered(group.space);
  }

  FusedKernel build() && {
    // The results that were found last are nearest to the loads, so they come first.
    for (size_t i = group_.outputs.size(); i-- > 0;)
      kernel_.stores.push_back({emit(group_.outputs[i].value), {}});
    launch_.input_count = launch_.slots.size();
    auto store = kernel_.stores.begin();
    for (size_t i = group_.outputs.size(); i-- > 0; ++store) {
      const Term& destination = group_.terms[group_.outputs[i].destination];
      store->access =
          access(index_in(launch_.slots, destination.source, launch_.input_count), destination.layout);
    }
    return std::move(kernel_);
  }

 private:
  Shape reordered(const Shape& values) const {
    Shape result;
    for (const int axis : order_) result.push_back(values[axis]);
    return result;
  }

  Access access(int buffer, const Layout& layout) {
    return {buffer, index_in(kernel_.strides, reordered(layout.strides)), layout.offset};
  }

  // Recursion is bounded by the size of a group.
  int emit(int index) {
    const Term& term = group_.terms[index];
    if (term.same_as >= 0) return emit(term.same_as);
    if (value_of_[index] >= 0) return value_of_[index];
    Instruction made = term.instruction;
    for (int& arg : made.args) arg = arg < 0 ? arg : emit(arg);
    if (made.kind == Kind::Product && term.source != product_slot_) made.kind = Kind::Load;
    if (made.kind == Kind::Load) made.access = access(index_in(launch_.slots, term.source), term.layout);
    if (made.kind == Kind::Index) made.access = access(-1, term.layout);
    if (made.kind == Kind::Scalar) made.scalar = index_in(launch_.scalars, term.source);
    kernel_.code.push_back(made);
    return value_of_[index] = static_cast<int>(kernel_.code.size()) - 1;
  }

  const Group& group_;
  Launch& launch_;
  int product_slot_;
  Axes order_;
  std::vector<int> value_of_;
  FusedKernel kernel_;
};

/// Sweeps rows in the order in which their memory lies, unless a reduction reports positions.
void follow_memory_in_rows(FusedKernel& kernel) {
  const Instruction* load = kernel.main_load();
  const bool positions = std::ranges::any_of(kernel.code, [](const Instruction& each) {
    return each.kind == Kind::Reduce && finds_position(each.reducer);
  });
  if (load == nullptr || positions) return;
  const Strides& strides = kernel.strides_of(load->access);
  const auto rank = [&](size_t axis) { return strides[axis] == 0 ? INT64_MAX : std::abs(strides[axis]); };
  for (size_t axis = kernel.outer_rank + 1; axis < kernel.shape.size(); ++axis) {
    size_t to = axis;
    while (to > kernel.outer_rank && rank(to - 1) < rank(axis)) --to;
    kernel.move_axis(axis, to);
  }
}

Lowered lower_group(const Group& group) {
  Launch launch{.device = group.device};
  FusedKernel kernel = FusedBuilder(group, launch, -1).build();
  // Rows were expected, but the reduction went elsewhere.
  if (std::ranges::none_of(kernel.code, [](const Instruction& each) { return each.kind == Kind::Reduce; }) &&
      std::ranges::all_of(kernel.stores,
                          [&](const Store& each) { return kernel.varies_in_row(each.access); }) &&
      std::ranges::is_sorted(group.along_row)) {
    kernel.outer_rank = kernel.shape.size();
  }
  follow_memory_in_rows(kernel);
  kernel.collapse_axes();
  launch.plain_copy = group.plain_copy && kernel.code.size() == 1 && kernel.code[0].kind == Kind::Load;
  launch.kernel = std::move(kernel);
  return {std::move(launch), group.level, group.sequence};
}

/// The group as the epilogue of the product that it loads from `slot`, if it can be one.
std::optional<FusedKernel> as_epilogue(const Group& group, int slot, const Shape& shape, Launch& launch) {
  if (group.has_rows() || group.plain_copy || group.device != launch.device ||
      group.size() != element_count(shape)) {
    return std::nullopt;
  }
  for (const Term& term : group.terms) {
    if (term.instruction.kind == Kind::Product && term.source == slot && term.layout != group.identity())
      return std::nullopt;
  }
  Launch extended = launch;
  FusedKernel kernel = FusedBuilder(group, extended, slot).build();
  const Layout whole{row_major_strides(shape)};
  for (Strides& strides : kernel.strides) {
    const std::optional<Layout> over_product = Mapping(kernel.shape, {strides}).after(shape, whole);
    if (!over_product) return std::nullopt;
    strides = over_product->strides;
  }
  kernel.shape = shape;
  kernel.outer_rank = shape.size();
  for (const Store& store : kernel.stores) {
    if (!is_row_major(shape, kernel.strides_of(store.access))) return std::nullopt;
  }
  launch = std::move(extended);
  return kernel;
}

/// Gives the axes of length 1 the strides that make the matrix plainly row- or column-major.
void settle_strides(Strides& strides, int64_t rows, int64_t columns) {
  int64_t& row = strides[strides.size() - 2];
  int64_t& column = strides.back();
  if (columns == 1) column = 1;
  if (rows == 1) row = column == 1 ? columns : 1;
}

/// Merges batch axes, and folds the last of them into the rows where `b` is the same along it.
void simplify_batch(MatmulKernel& kernel) {
  SmallVector<Strides*> all = kernel.operand_strides();
  const bool plain = all.size() == 2;
  for (Strides& each : kernel.epilogue.strides) all.push_back(&each);

  const size_t rank = kernel.batch.size();
  std::vector<Strides> tails;
  for (Strides* each : all) tails.emplace_back(each->begin() + rank, each->end());
  collapse(kernel.batch, all);
  for (size_t i = 0; i < all.size(); ++i) all[i]->append(tails[i].begin(), tails[i].end());

  const size_t last = kernel.batch.size() - 1;
  const Strides& b = kernel.b.layout.strides;
  const auto folds = [&](const Strides* each) {
    if (each == &b) return b[last] == 0;
    return kernel.m == 1 || (*each)[last] == (*each)[last + 1] * kernel.m;
  };
  if (plain && !kernel.batch.empty() && kernel.column_stride(kernel.a) == 1 &&
      kernel.a.layout.strides[last] >= kernel.k && std::ranges::all_of(all, folds)) {
    for (Strides* each : all) each->erase_at(kernel.m == 1 && each != &b ? last + 1 : last);
    kernel.m *= kernel.batch.back();
    kernel.batch.pop_back();
  }
  kernel.epilogue.shape = kernel.batch;
  kernel.epilogue.shape.push_back(kernel.m);
  kernel.epilogue.shape.push_back(kernel.n);
  kernel.epilogue.outer_rank = kernel.epilogue.shape.size();
}

MatmulKernel describe_product(const Snapshot& graph, const Call& call, const std::vector<Operand>& operands) {
  using primitive::Matmul;
  const Node& node = graph.node(call.node);
  const Matmul& product = *node.as<Matmul>();
  const Shape& a = graph.node(graph.inputs(call.node)[0]).shape;
  const Shape& b = graph.node(graph.inputs(call.node)[1]).shape;
  MatmulKernel kernel{.batch = {node.shape.begin(), node.shape.end() - 2},
                      .m = a[a.size() - 2],
                      .n = b.back(),
                      .k = a.back(),
                      .a = operands[0],
                      .b = operands[1],
                      .product_dtype = node.dtype,
                      .block_size = product.block_size};
  settle_strides(kernel.a.layout.strides, kernel.m, kernel.k);
  settle_strides(kernel.b.layout.strides, kernel.k, kernel.n);

  auto next = operands.begin() + 2;
  const auto extra = [&](Matmul::Extra which) {
    return product.has(which) ? std::optional(*next++) : std::nullopt;
  };
  const auto index = [&](Matmul::Extra which, Operand& matrix, int64_t count) -> std::optional<IndexOperand> {
    const std::optional<Operand> indices = extra(which);
    if (!indices) return std::nullopt;
    const Strides own = std::exchange(matrix.layout.strides, Strides(kernel.batch.size(), 0));
    matrix.layout.strides.append(own.begin() + 1, own.end());
    return IndexOperand{*indices, count, own[0]};
  };
  kernel.mask_out = extra(Matmul::MaskOut);
  kernel.mask_lhs = extra(Matmul::MaskLhs);
  kernel.mask_rhs = extra(Matmul::MaskRhs);
  kernel.a_index = index(Matmul::AIndex, kernel.a, a[0]);
  kernel.b_index = index(Matmul::BIndex, kernel.b, b[0]);
  kernel.segments = extra(Matmul::Segments);
  return kernel;
}

GatherKernel describe_gather(const Snapshot& graph, const Call& call, const std::vector<Operand>& operands,
                             int out) {
  const Node& node = graph.node(call.node);
  const auto& gather = *node.as<primitive::Gather>();
  const Shape& source_shape = graph.node(graph.inputs(call.node)[0]).shape;
  const Strides& source_strides = operands[0].layout.strides;
  GatherKernel kernel{.shape = node.shape, .source = operands[0], .out = out};

  Strides& strides = kernel.source.layout.strides;
  strides.clear();
  for (size_t axis = 0; axis < source_shape.size(); ++axis) {
    if (std::ranges::find(gather.axes, axis) == gather.axes.end()) strides.push_back(source_strides[axis]);
  }
  while (strides.size() < node.shape.size()) strides.insert_at(gather.position, 0);

  for (size_t i = 0; i < gather.axes.size(); ++i) {
    Operand indices = operands[i + 1];
    for (int before = 0; before < gather.position; ++before) indices.layout.strides.insert_at(0, 0);
    indices.layout.strides.resize(node.shape.size(), 0);
    kernel.indices.push_back({indices, source_shape[gather.axes[i]], source_strides[gather.axes[i]]});
  }
  SmallVector<Strides*> all{&strides};
  for (IndexOperand& each : kernel.indices) all.push_back(&each.indices.layout.strides);
  collapse(kernel.shape, all);
  if (kernel.shape.empty()) {
    kernel.shape = {1};
    for (Strides* each : all) *each = {0};
  }
  return kernel;
}

CallKernel describe_call(const Snapshot& graph, const Call& call, const std::vector<Operand>& operands,
                         int out) {
  const Node& node = graph.node(call.node);
  const auto& [family, parts] = *node.as<primitive::Call>();
  CallKernel kernel{.family = family};
  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand& each = operands[i];
    kernel.inputs.push_back(
        {each.buffer, each.dtype, graph.node(graph.inputs(call.node)[i]).shape, each.layout});
  }
  if (parts.empty()) kernel.outputs.push_back({out, node.dtype, node.shape, {row_major_strides(node.shape)}});
  for (const auto& [dtype, shape, first_byte] : parts) {
    kernel.outputs.push_back(
        {out, dtype, shape, {row_major_strides(shape), first_byte / static_cast<int64_t>(size_of(dtype))}});
  }
  return kernel;
}

/// `reader` is the group that might be its epilogue; it is set to null if it is not.
Lowered lower_call(const Snapshot& graph, const Call& call, const Group*& reader) {
  const Node& node = graph.node(call.node);
  Lowered out{{.device = graph[call.node].device}, call.level, node.sequence};
  Launch& launch = out.launch;
  std::vector<Operand> operands = call.operands;
  for (Operand& each : operands) each.buffer = index_in(launch.slots, each.buffer);
  launch.input_count = launch.slots.size();
  const auto own_output = [&] { return index_in(launch.slots, call.slot, launch.input_count); };

  if (node.as<primitive::Gather>() != nullptr) {
    launch.kernel = describe_gather(graph, call, operands, own_output());
    return out;
  }
  if (node.as<primitive::Call>() != nullptr) {
    launch.kernel = describe_call(graph, call, operands, own_output());
    return out;
  }
  MatmulKernel kernel = describe_product(graph, call, operands);
  std::optional<FusedKernel> epilogue;
  if (reader != nullptr) epilogue = as_epilogue(*reader, call.slot, node.shape, launch);
  if (epilogue) {
    out.level = reader->level;
    out.sequence = reader->sequence;
  } else {
    reader = nullptr;
  }
  kernel.epilogue =
      epilogue ? *std::move(epilogue) : storing_epilogue(node.shape, node.dtype, {own_output()});
  simplify_batch(kernel);
  launch.kernel = std::move(kernel);
  return out;
}

}  // namespace

std::vector<Lowered> lower(const Snapshot& graph, const Partition& parts) {
  std::vector<int> reader_of(parts.slots.size(), -1);
  for (size_t i = 0; i < parts.groups.size(); ++i) {
    for (const Term& term : parts.groups[i].terms) {
      if (term.instruction.kind == Kind::Product) reader_of[term.source] = static_cast<int>(i);
    }
  }

  std::vector<Lowered> all;
  std::vector<bool> is_epilogue(parts.groups.size(), false);
  for (const Call& call : parts.calls) {
    const int candidate = reader_of[call.slot];
    const Group* reader = candidate >= 0 && !is_epilogue[candidate] ? &parts.groups[candidate] : nullptr;
    all.push_back(lower_call(graph, call, reader));
    if (reader != nullptr) is_epilogue[candidate] = true;
  }
  for (size_t i = 0; i < parts.groups.size(); ++i) {
    if (parts.groups[i].merged_into < 0 && !is_epilogue[i]) all.push_back(lower_group(parts.groups[i]));
  }
  return all;
}

}  // namespace wootz::plan
