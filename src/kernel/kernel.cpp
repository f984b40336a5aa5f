#include "kernel/kernel.h"

namespace wootz {

FusedKernel detached_epilogue(const MatmulKernel& kernel, int buffer) {
  FusedKernel map = kernel.epilogue;
  for (Instruction& each : map.code) {
    if (each.kind != Instruction::Kind::Product) continue;
    each.kind = Instruction::Kind::Load;
    each.access = {buffer, map.stores[0].access.strides, 0};
  }
  map.collapse_axes();
  return map;
}

FusedKernel storing_epilogue(const Shape& shape, Dtype dtype, int buffer) {
  return {.shape = shape,
          .outer_rank = shape.size(),
          .strides = {row_major_strides(shape)},
          .code = {{.kind = Instruction::Kind::Product, .dtype = dtype}},
          .stores = {{0, {buffer, 0, 0}}}};
}

}  // namespace wootz
