#include "cuda/staging.h"

#include "cuda/launches.h"

namespace wootz::cuda {
namespace {

using Kind = Instruction::Kind;

/// Of a map whose first strides are those of its source.
Launch map_launch(const Shape& shape, const Operand& to, const Strides& source,
                  std::vector<Instruction> code) {
  const int last = static_cast<int>(code.size()) - 1;
  FusedKernel map{shape,
                  shape.size(),
                  {source, to.layout.strides},
                  std::move(code),
                  {{last, {to.buffer, 1, to.layout.offset}}}};
  map.collapse_axes();
  if (map.shape.empty()) map.insert_axis(0), map.outer_rank = 1;
  int64_t no_workspace = 0;
  return fused_launch(map, no_workspace);
}

}  // namespace

Operand reserve(Recipe& recipe, Dtype dtype, const Shape& shape) {
  const auto item = static_cast<int64_t>(size_of(dtype));
  const int64_t start = reserve_workspace(recipe, element_count(shape) * item);
  return {kWorkspaceBuffer, dtype, {row_major_strides(shape), start / item}};
}

Launch copy_launch(const Shape& shape, const Operand& to, const Operand& from) {
  return map_launch(
      shape, to, from.layout.strides,
      {{.kind = Kind::Load, .dtype = from.dtype, .access = {from.buffer, 0, from.layout.offset}}});
}

Launch clear_launch(int64_t count, const Operand& to) {
  // An index that never moves is a zero that needs no argument.
  return map_launch({count}, {to.buffer, to.dtype, {{1}, to.layout.offset}}, {0},
                    {{.kind = Kind::Index, .dtype = int32, .access = {.strides = 0}},
                     {.kind = Kind::Apply, .dtype = to.dtype, .op = Op::Cast, .args = {0, -1, -1}}});
}

}  // namespace wootz::cuda
