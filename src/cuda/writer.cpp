#include "cuda/writer.h"

#include <algorithm>

namespace wootz::cuda {

using Kind = Instruction::Kind;

void Writer::put(std::string_view line) {
  if (line.starts_with('}')) --depth_;
  text.append(2 * static_cast<size_t>(depth_), ' ').append(line) += '\n';
  if (line.ends_with('{')) ++depth_;
}

void Writer::unrolled(std::string_view name, int count) {
  put("#pragma unroll");
  line("for (int {0} = 0; {0} < {1}; ++{0}) {{", name, count);
}

bool Writer::is_new(const std::string& name) {
  if (std::ranges::find(named_, name) != named_.end()) return false;
  named_.push_back(name);
  return true;
}

std::string Writer::index(const std::string& name, int64_t value) {
  return is_new(name) ? fields.index(name, value) : name;
}

void Writer::unravel(std::string_view position, const Shape& shape, size_t first, size_t last) {
  if (first == last) return;
  line("Index i{} = {};", first, position);
  for (size_t axis = last; axis-- > first + 1;) {
    const std::string length = fmt::format("length{}", axis);
    if (is_new(length)) fields.divisor(length, shape[axis]);
    line("const Index i{} = {}.take_from(i{});", axis, length, first);
  }
}

std::string Writer::offset(std::string_view name, const Strides& strides, size_t first, size_t last) {
  std::string sum;
  for (size_t axis = first; axis < last; ++axis) {
    if (strides[axis] == 0) continue;
    sum += fmt::format("{}i{}", sum.empty() ? "" : " + ", axis);
    if (axis + 1 < strides.size() || strides[axis] != 1)
      sum += " * " + index(fmt::format("{}_{}", name, axis), strides[axis]);
  }
  return sum.empty() ? "0" : sum;
}

std::string applied(const FusedKernel& kernel, int value, const ValueName& name_of, std::string_view real) {
  const Instruction& instruction = kernel.code[value];
  const auto& [a, b, c] = instruction.args;
  if (instruction.kind == Kind::Locate)
    return fmt::format("{0} ? checked({1}, size{2}, &watch.seen) * pitch{2} : 0", real, name_of(a), value);
  if (instruction.kind == Kind::Pick)
    return fmt::format("{} ? in{}[{}] : {}{{}}", real, value, name_of(a), type_name(instruction.dtype));
  if (instruction.op == Op::Threefry && c >= 0) {
    const auto& [key, counter, none] = kernel.code[c].args;
    return fmt::format("{0} == {2} && {1} == {3} ? {4} : op::threefry_rarely({0}, {1})", name_of(a),
                       name_of(b), name_of(key), name_of(counter), name_of(c));
  }
  if (instruction.op == Op::Where) return fmt::format("{} ? {} : {}", name_of(a), name_of(b), name_of(c));
  if (instruction.op == Op::Bitcast)
    return fmt::format("op::view<{}>({})", type_name(instruction.dtype), name_of(a));
  // Conversions that change nothing are left out, since each costs time to compile.
  const Dtype from = kernel.code[a].dtype;
  const auto operand = [&](int arg) {
    return size_of(from) < 4 ? fmt::format("widen({})", name_of(arg)) : name_of(arg);
  };
  std::string result = operand(a);
  if (instruction.op != Op::Cast)
    result = fmt::format("op::{}({}{})", info(instruction.op).name, result, b < 0 ? "" : ", " + operand(b));
  const bool converts =
      size_of(instruction.dtype) < 4 || (instruction.op == Op::Cast && from != instruction.dtype);
  return converts ? fmt::format("to<{}>({})", type_name(instruction.dtype), result) : result;
}

void declare_operands(const FusedKernel& kernel, Fields& fields) {
  for (size_t i = 0; i < kernel.code.size(); ++i) {
    const Instruction& each = kernel.code[i];
    const std::string name = fmt::format("in{}", i);
    if (each.access.buffer >= 0) fields.buffer(name, each.dtype, each.access.buffer, each.access.offset);
    if (each.kind == Kind::Locate) {
      fields.index(fmt::format("size{}", i), each.axis_size);
      fields.index(fmt::format("pitch{}", i), each.axis_stride);
    }
    if (each.kind == Kind::Scalar) fields.scalar(name, each.dtype, each.scalar);
    if (each.kind == Kind::Index)
      fields.values<int64_t>(name, fmt::format("Counter<{}>", type_name(each.dtype)),
                             {&each.access.offset, 1});
  }
  for (size_t i = 0; i < kernel.stores.size(); ++i) {
    const Store& store = kernel.stores[i];
    fields.buffer(fmt::format("out{}", i), kernel.code[store.value].dtype, store.access.buffer,
                  store.access.offset);
  }
}

void open_run(const FusedKernel& kernel, Writer& out) {
  declare_operands(kernel, out.fields);
  out.line("void run() const {{");
  if (kernel.checks_indices())
    out.line("Watch watch{{{}}};", out.fields.pointer("fault", "Fault", Fields::Late::Fault));
}

void Runs::declare(int value, int packs) const {
  out.line("Pack<{}, {}> v{}[{}];", type_name(kernel.code[value].dtype), vector, value, packs);
}

void Runs::load(int value) const {
  const Instruction& each = kernel.code[value];
  const int strides = each.access.strides;
  const int64_t step = kernel.strides[strides].back();
  if (vector == 1) {
    out.line("if (left > 0) v{0}[k].of[0] = in{0}[at{1}];", value, strides);
  } else if (each.kind == Kind::Load && step != 0) {
    out.line("v{0}[k].load<{1}>(in{0} + at{2}, left);", value, ragged, strides);
  } else {
    const std::string by = step == 0 ? "0" : out.index(fmt::format("step{}", strides), step);
    out.line("v{0}[k].pick(in{0}, at{1}, {2}, left);", value, strides, by);
  }
}

void Runs::store(size_t store, const ValueName& name_of) const {
  const Store& each = kernel.stores[store];
  out.line("{{");
  out.line("Pack<{}, {}> result;", type_name(kernel.code[each.value].dtype), vector);
  out.unrolled("j", vector);
  out.line("result.of[j] = {};", name_of(each.value));
  out.line("}}");
  out.line("result.store<{}>(out{} + at{}, left);", ragged, store, each.access.strides);
  out.line("}}");
}

}  // namespace wootz::cuda
