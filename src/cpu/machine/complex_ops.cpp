#include "cpu/machine/complex_ops.h"

#include <algorithm>
#include <map>
#include <optional>

namespace wootz::cpu {
namespace {

/// Copies a kernel's code. A value that is a part of a complex op's result is taken from that op.
class Rewriter {
 public:
  /// Returns where the value now is. Its arguments must be among those already added.
  int add(const Instruction& each) {
    if (each.kind != Instruction::Kind::Apply) return append(each);
    const int a = each.args[0], b = each.args[1];
    if (each.op == Op::Complex && argument(a, Op::Real) >= 0 &&
        argument(a, Op::Real) == argument(b, Op::Imag))
      return argument(a, Op::Real);
    if (each.op != Op::Add && each.op != Op::Subtract) return append(each);
    const Op part = each.op == Op::Add ? Op::Imag : Op::Real,
             other = each.op == Op::Add ? Op::Real : Op::Imag;
    if (const auto found = factors(a, Op::Real, part); found && found == factors(b, Op::Imag, other))
      return part_of(part, Op::Multiply, *found);
    for (const Op same : {Op::Real, Op::Imag}) {
      if (const auto found = wholes(a, same, b, same)) return part_of(same, each.op, *found);
    }
    return append(each);
  }

  std::vector<Instruction> code;

 private:
  using Pair = std::pair<int, int>;

  int append(const Instruction& each) {
    code.push_back(each);
    return static_cast<int>(code.size()) - 1;
  }

  /// An argument of a value that is an `op`, or -1.
  int argument(int value, Op op, int which = 0) const {
    return value >= 0 && code[value].kind == Instruction::Kind::Apply && code[value].op == op
               ? code[value].args[which]
               : -1;
  }

  /// The complex values of which `a` and `b` are these parts.
  std::optional<Pair> wholes(int a, Op left, int b, Op right) const {
    const Pair found{argument(a, left), argument(b, right)};
    return found.first >= 0 && found.second >= 0 ? std::optional(found) : std::nullopt;
  }

  std::optional<Pair> factors(int product, Op left, Op right) const {
    return wholes(argument(product, Op::Multiply, 0), left, argument(product, Op::Multiply, 1), right);
  }

  int part_of(Op part, Op op, Pair operands) {
    const auto [whole, is_new] = made_.try_emplace({op, operands}, code.size());
    if (is_new)
      append({.kind = Instruction::Kind::Apply,
              .dtype = complex64,
              .op = op,
              .args = {operands.first, operands.second, -1}});
    return append(
        {.kind = Instruction::Kind::Apply, .dtype = float32, .op = part, .args = {whole->second, -1, -1}});
  }

  std::map<std::pair<Op, Pair>, int> made_;
};

/// Passes each value that is `wanted` through a rewriter.
void rewrite(FusedKernel& kernel, const std::vector<bool>& wanted) {
  Rewriter rewriter;
  std::vector<int> moved_to(kernel.code.size(), -1);
  for (size_t i = 0; i < wanted.size(); ++i) {
    for (int& arg : kernel.code[i].args) arg = arg < 0 ? arg : moved_to[arg];
    if (wanted[i]) moved_to[i] = rewriter.add(kernel.code[i]);
  }
  kernel.code = std::move(rewriter.code);
  for (Store& store : kernel.stores) store.value = moved_to[store.value];
}

std::vector<bool> used_values(const FusedKernel& kernel) {
  std::vector<bool> used(kernel.code.size(), false);
  for (const Store& store : kernel.stores) used[store.value] = true;
  for (size_t i = used.size(); i-- > 0;) {
    for (const int arg : kernel.code[i].args) {
      if (used[i] && arg >= 0) used[arg] = true;
    }
  }
  return used;
}

}  // namespace

FusedKernel with_complex_ops(FusedKernel kernel) {
  if (std::ranges::count(kernel.code, complex64, &Instruction::dtype) == 0) return kernel;
  // The second round drops the real ops that the first has replaced.
  for (int round = 0; round < 2; ++round) rewrite(kernel, used_values(kernel));
  return kernel;
}

}  // namespace wootz::cpu
