#include <algorithm>
#include <map>

#include "cpu/machine/rewrites.h"
#include "cpu/machine/step.h"
#include "kernel/instructions.h"

namespace wootz::cpu {
namespace {

using Kind = Instruction::Kind;

/// Copies a kernel's code. A value that is a part of a complex op's result is taken from that op.
class Rewriter {
 public:
  /// Returns where the value now is. Its arguments must be among those already added.
  int add(const Instruction& each) {
    const int a = each.args[0], b = each.args[1];
    if (applies(each, Op::Complex) && whole_of(a, b) >= 0) return whole_of(a, b);
    const bool sums = each.kind == Kind::Reduce && each.reducer == Reducer::Sum;
    if (!sums && !applies(each, Op::Add) && !applies(each, Op::Subtract)) return append(each);
    for (const Op part : {Op::Real, Op::Imag}) {
      const int left = argument(a, part), right = argument(b, part);
      if (left >= 0 && (sums || right >= 0)) return part_of(part, once(each, left, right));
    }
    // Of a product: ar br - ai bi, and ar bi + ai br.
    const auto factor = [&](int product, int which) { return argument(product, Op::Multiply, which); };
    const bool real = each.op == Op::Subtract;
    const int left = whole_of(factor(a, 0), factor(b, 0));
    const int right = whole_of(factor(real ? a : b, 1), factor(real ? b : a, 1));
    if (left < 0 || right < 0) return append(each);
    return part_of(real ? Op::Real : Op::Imag, once({.kind = Kind::Apply, .op = Op::Multiply}, left, right));
  }

  std::vector<Instruction> code;

 private:
  int append(const Instruction& each) {
    code.push_back(each);
    return static_cast<int>(code.size()) - 1;
  }

  /// An argument of a value that is an `op`, or -1.
  int argument(int value, Op op, int which = 0) const {
    return value >= 0 && applies(code[value], op) ? code[value].args[which] : -1;
  }

  /// The complex value that has these parts, or -1.
  int whole_of(int real, int imaginary) {
    const int whole = argument(real, Op::Real);
    if (whole < 0 || whole == argument(imaginary, Op::Imag)) return whole;
    return whole == argument(argument(imaginary, Op::Negative), Op::Imag)
               ? once({.kind = Kind::Apply, .op = kConjugate}, whole, -1)
               : -1;
  }

  /// What `like` does, on complex operands.
  int once(Instruction like, int left, int right) {
    like.dtype = complex64;
    like.args = {left, right, -1};
    const auto [made, is_new] = made_.try_emplace({like.kind, like.op, left, right}, code.size());
    if (is_new) append(like);
    return made->second;
  }

  int part_of(Op part, int whole) {
    return append({.kind = Kind::Apply, .dtype = float32, .op = part, .args = {whole, -1, -1}});
  }

  std::map<std::tuple<Kind, Op, int, int>, int> made_;
};

}  // namespace

FusedKernel with_complex_ops(FusedKernel kernel) {
  if (std::ranges::count(kernel.code, complex64, &Instruction::dtype) == 0) return kernel;
  Rewriter rewriter;
  std::vector<int> moved_to;
  for (Instruction& each : kernel.code) {
    for (int& arg : each.args) arg = arg < 0 ? arg : moved_to[arg];
    moved_to.push_back(rewriter.add(each));
  }
  kernel.code = std::move(rewriter.code);
  for (Store& store : kernel.stores) store.value = moved_to[store.value];
  return without_unused(std::move(kernel));
}

}  // namespace wootz::cpu
