#include "plan/lower.h"

#include <algorithm>

namespace wootz::plan {
namespace {

using Kind = Instruction::Kind;

/// The group as the epilogue of the product that it loads from `slot`, if it can be one.
std::optional<FusedKernel> as_epilogue(const Group& group, int slot, const Shape& shape, Launch& launch) {
  for (const Term& term : group.terms) {
    if (term.instruction.kind == Kind::Product && term.source == slot && term.layout != group.identity())
      return std::nullopt;
  }
  return map_over(group, shape, launch, slot);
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
                      .n = node.shape.back(),
                      .k = a.back(),
                      .a = operands[0],
                      .b = operands[1],
                      .product_dtype = node.dtype,
                      .block_size = product.block_size};
  if (product.format) {
    // The strides of row-major matrices, in the list that an index picks from or else in the batch.
    const auto strides_of = [&](const Shape& own, Matmul::Extra index, int64_t rows, int64_t columns) {
      const Shape leading(own.begin(), own.end() - 2);
      Strides strides = broadcast_strides(leading, product.has(index) ? leading : kernel.batch);
      for (int64_t& stride : strides) stride *= rows * columns;
      strides.push_back(columns);
      strides.push_back(1);
      return strides;
    };
    kernel.a.layout.strides = strides_of(a, Matmul::AIndex, kernel.m, kernel.k);
    Strides values = strides_of(b, Matmul::BIndex, kernel.k, kernel.n);
    if (product.transposed) values[values.size() - 2] = 1, values.back() = kernel.k;
    kernel.b = {operands[1].buffer, kernel.a.dtype, {values}};
    kernel.quantized = {*product.format, operands[1], operands[product.input_of(Matmul::Scales)],
                        product.has(Matmul::Biases) ? std::optional(operands.back()) : std::nullopt};
  } else {
    settle_strides(kernel.a.layout.strides, kernel.m, kernel.k);
    settle_strides(kernel.b.layout.strides, kernel.k, kernel.n);
  }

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

/// `reader` is the group that might be its epilogue; it is set to null if it is not.
Lowered lower_product(const Snapshot& graph, const Call& call, const Group*& reader) {
  const Node& node = graph.node(call.node);
  Lowered out{{.device = graph[call.node].device}, call.level, node.sequence};
  Launch& launch = out.launch;
  std::vector<Operand> operands = call.operands;
  for (Operand& each : operands) each.buffer = index_in(launch.slots, each.buffer);
  launch.input_count = launch.slots.size();
  const auto own_output = [&] { return index_in(launch.slots, call.slot, launch.input_count); };

  MatmulKernel kernel = describe_product(graph, call, operands);
  std::optional<FusedKernel> epilogue;
  if (reader != nullptr) epilogue = as_epilogue(*reader, call.slot, node.shape, launch);
  if (epilogue) {
    out.level = reader->level;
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
  // The groups that have become an epilogue or a prologue.
  std::vector<bool> is_taken(parts.groups.size(), false);
  for (const Call& call : parts.calls) {
    if (graph.node(call.node).as<primitive::Matmul>() != nullptr) continue;
    const Group* source = call.source_group >= 0 ? &parts.groups[call.source_group] : nullptr;
    all.push_back(lower_call(graph, call, source));
    if (source != nullptr) is_taken[call.source_group] = true;
  }
  for (const Call& call : parts.calls) {
    if (graph.node(call.node).as<primitive::Matmul>() == nullptr) continue;
    const int candidate = reader_of[call.slot];
    const Group* reader = candidate >= 0 && !is_taken[candidate] ? &parts.groups[candidate] : nullptr;
    all.push_back(lower_product(graph, call, reader));
    if (reader != nullptr) is_taken[candidate] = true;
  }
  for (size_t i = 0; i < parts.groups.size(); ++i) {
    if (!parts.groups[i].outputs.empty() && !is_taken[i]) all.push_back(lower_group(parts.groups[i]));
  }
  return all;
}

}  // namespace wootz::plan
