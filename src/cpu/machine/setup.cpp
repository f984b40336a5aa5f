#include "cpu/machine/setup.h"

#include <algorithm>

#include "core/dtype.h"

namespace wootz::cpu {

using Kind = Instruction::Kind;

bool has_byte_step(const FusedKernel& kernel, const Instruction& each) {
  if (size_of(each.dtype) != 1) return false;
  if (each.kind != Kind::Apply) return each.kind == Kind::Load || each.kind == Kind::Scalar;
  if (each.op == Op::Cast || each.op == Op::Where) return true;
  const bool by_scalar = each.args[1] >= 0 && kernel.code[each.args[1]].kind == Kind::Scalar;
  return op_step(each.op, kernel.code[each.args[0]].dtype,
                 by_scalar ? Form::RightScalar : Form::RightInMemory) != nullptr;
}

bool is_streamed(const FusedKernel& kernel, const Store& store) {
  const auto item = static_cast<int64_t>(size_of(kernel.code[store.value].dtype));
  // With no large input to push it out, three times as much stays.
  const Instruction* load = kernel.main_load();
  const int64_t bytes = distinct_elements(kernel.shape, kernel.strides_of(store.access)) * item;
  const bool reads_little =
      kernel.code[0].kind != Kind::Product &&
      (load == nullptr ||
       distinct_elements(kernel.shape, kernel.strides_of(load->access)) < kStreamFrom / 64);
  return bytes >= (reads_little ? 3 : 1) * kStreamFrom;
}

MachineSetup::MachineSetup(const FusedKernel& kernel) {
  if (kernel.is_map() &&
      std::ranges::all_of(kernel.code, [&](const Instruction& each) { return has_byte_step(kernel, each); }))
    lanes = Lanes::Bytes;
  for (const Instruction& each : kernel.code) {
    if (size_of(each.dtype) == 8) lanes = Lanes::Wide;
    if (each.kind != Kind::Scalar) continue;
    // The gaps are the scalars of a chain's other stages, which a uint64 leaves as they are.
    scalar_dtypes.resize(std::max<size_t>(scalar_dtypes.size(), each.scalar + 1), uint64);
    scalar_dtypes[each.scalar] = each.dtype;
  }
}

MachineSetup MachineSetup::along_rows(const FusedKernel& kernel) const {
  MachineSetup setup = *this;
  const auto reduce = std::ranges::find(kernel.code, Kind::Reduce, &Instruction::kind);
  if (reduce != kernel.code.end() && size_of(kernel.code[reduce->args[0]].dtype) == 1)
    setup.lanes = Lanes::Bytes;
  return setup;
}

Dtype MachineSetup::lane_of(Dtype dtype) const { return lanes == Lanes::Bytes ? dtype : widened(dtype); }

SmallVector<uint64_t, 16> MachineSetup::scalars(std::span<const uint64_t> arguments) const {
  SmallVector<uint64_t, 16> values(arguments.begin(), arguments.end());
  for (size_t i = 0; i < scalar_dtypes.size(); ++i) {
    const Dtype dtype = scalar_dtypes[i];
    if (lane_of(dtype) != dtype) Scalar::read(&arguments[i], dtype).write(&values[i], lane_of(dtype));
  }
  return values;
}

}  // namespace wootz::cpu
