#include "kernel/kernel.h"

namespace wootz {

using Kind = Instruction::Kind;

SmallVector<Strides*> MatmulKernel::operand_strides() {
  SmallVector<Strides*> all{&a.layout.strides, &b.layout.strides};
  for (auto* each : {&mask_out, &mask_lhs, &mask_rhs, &segments}) {
    if (*each) all.push_back(&(*each)->layout.strides);
  }
  for (auto* each : {&a_index, &b_index}) {
    if (*each) all.push_back(&(*each)->indices.layout.strides);
  }
  return all;
}

std::string_view MatmulKernel::name() const {
  if (a_index || b_index) return quantized ? "gather_qmm" : "gather_mm";
  if (quantized) return "quantized_matmul";
  return masked() ? "block_masked_mm" : segments ? "segmented_mm" : "matmul";
}

FusedKernel storing_epilogue(const Shape& shape, Dtype dtype, Access to) {
  to.strides = 0;
  return {
      shape, shape.size(), {row_major_strides(shape)}, {{.kind = Kind::Product, .dtype = dtype}}, {{0, to}}};
}

FusedKernel with_product_from(FusedKernel epilogue, std::span<const Instruction> prologue) {
  const int added = static_cast<int>(prologue.size());
  const auto moved = [&](int value) {
    const Instruction& each = epilogue.code[value];
    return each.kind == Kind::Product && each.dtype == prologue.back().dtype ? added - 1 : value + added;
  };
  std::vector<Instruction> code(prologue.begin(), prologue.end());
  for (Instruction each : epilogue.code) {
    for (int& arg : each.args) arg = arg < 0 ? arg : moved(arg);
    if (each.kind == Kind::Product)
      each = {.kind = Kind::Apply, .dtype = each.dtype, .op = Op::Cast, .args = {added - 1, -1, -1}};
    code.push_back(each);
  }
  for (Store& store : epilogue.stores) store.value = moved(store.value);
  epilogue.code = std::move(code);
  return epilogue;
}

FusedKernel detached_epilogue(const MatmulKernel& kernel, Access from, Dtype dtype, int64_t parts) {
  FusedKernel epilogue = kernel.epilogue;
  from.strides = epilogue.stores[0].access.strides;
  std::vector<Instruction> prologue{{.kind = Kind::Load, .dtype = dtype}};
  if (parts > 1) {
    Strides across = epilogue.strides[from.strides];
    across.push_back(element_count(epilogue.shape));
    epilogue.insert_axis(epilogue.shape.size());
    epilogue.shape.back() = parts;
    from.strides = static_cast<int>(epilogue.strides.size());
    epilogue.strides.push_back(across);
    prologue.push_back({.kind = Kind::Reduce, .dtype = dtype, .reducer = Reducer::Sum, .args = {0, -1, -1}});
  }
  prologue[0].access = from;
  epilogue.collapse_axes();
  return with_product_from(std::move(epilogue), prologue);
}

}  // namespace wootz
