// Groups as fused kernels.

#include "kernel/instructions.h"
#include "plan/lower.h"

namespace wootz::plan {
namespace {

using Kind = Instruction::Kind;

bool sweeps_rows(const Instruction& each) { return each.kind == Kind::Reduce || each.kind == Kind::Scan; }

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
    // Complex functions are made of real ones, so a chain of them need not pack each result.
    if (applies(made, Op::Real) || applies(made, Op::Imag)) {
      const Instruction& whole = group_.terms[group_.original(made.args[0])].instruction;
      if (applies(whole, Op::Complex)) return emit(whole.args[made.op == Op::Real ? 0 : 1]);
    }
    for (int& arg : made.args) arg = arg < 0 ? arg : emit(arg);
    if (made.kind == Kind::Product && term.source != product_slot_) made.kind = Kind::Load;
    if (made.kind == Kind::Load) made.access = access(index_in(launch_.slots, term.source), term.layout);
    if (made.kind == Kind::Pick) made.access.buffer = index_in(launch_.slots, term.source);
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

/// Sweeps rows in the order in which their memory lies, unless a scan or a reduction depends on positions.
void follow_memory_in_rows(FusedKernel& kernel) {
  const Instruction* load = kernel.main_load();
  if (load == nullptr || finds_positions(kernel) ||
      std::ranges::count(kernel.code, Kind::Scan, &Instruction::kind) > 0)
    return;
  const Strides& strides = kernel.strides_of(load->access);
  const auto rank = [&](size_t axis) { return strides[axis] == 0 ? INT64_MAX : std::abs(strides[axis]); };
  for (size_t axis = kernel.outer_rank + 1; axis < kernel.shape.size(); ++axis) {
    size_t to = axis;
    while (to > kernel.outer_rank && rank(to - 1) < rank(axis)) --to;
    kernel.move_axis(axis, to);
  }
}

}  // namespace

Lowered lower_group(const Group& group) {
  Launch launch{.device = group.device};
  FusedKernel kernel = FusedBuilder(group, launch, -1).build();
  // Rows were expected, but the reduction went elsewhere.
  if (std::ranges::none_of(kernel.code, sweeps_rows) &&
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

std::optional<FusedKernel> map_over(const Group& group, const Shape& shape, Launch& launch,
                                    int product_slot) {
  if (group.has_rows() || group.plain_copy || group.checks || group.device != launch.device ||
      group.size() != element_count(shape)) {
    return std::nullopt;
  }
  Launch extended = launch;
  FusedKernel kernel = FusedBuilder(group, extended, product_slot).build();
  const Layout whole{row_major_strides(shape)};
  for (Strides& strides : kernel.strides) {
    const std::optional<Layout> over_shape = Mapping(kernel.shape, {strides}).after(shape, whole);
    if (!over_shape) return std::nullopt;
    strides = over_shape->strides;
  }
  kernel.shape = shape;
  kernel.outer_rank = shape.size();
  for (const Store& store : kernel.stores) {
    if (!is_row_major(shape, kernel.strides_of(store.access))) return std::nullopt;
  }
  launch = std::move(extended);
  return kernel;
}

}  // namespace wootz::plan
