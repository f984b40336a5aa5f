#pragma once

// Questions that the planner and the back ends ask about a fused kernel's code.

#include <algorithm>

#include "kernel/fused.h"

namespace wootz {

inline bool applies(const Instruction& each, Op op) {
  return each.kind == Instruction::Kind::Apply && each.op == op;
}

inline bool finds_positions(const FusedKernel& kernel) {
  return std::ranges::any_of(kernel.code, [](const Instruction& each) {
    return each.kind == Instruction::Kind::Reduce && finds_position(each.reducer);
  });
}

/// One step of a reduction that finds no position, on two earlier values.
inline Instruction combination(Reducer reducer, Dtype dtype, int total, int element) {
  constexpr Op kCombine[] = {Op::Add, Op::Multiply, Op::Minimum, Op::Maximum};
  return {.kind = Instruction::Kind::Apply,
          .dtype = dtype,
          .op = kCombine[static_cast<int>(reducer)],
          .args = {total, element, -1}};
}

}  // namespace wootz
