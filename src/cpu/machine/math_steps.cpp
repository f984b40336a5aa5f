// The steps of the transcendental functions.

#include "cpu/machine/step.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/machine/math_steps.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/machine/math-inl.h"
#include "cpu/machine/power-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

template <class T, Vec<T> (*kFunction)(Vec<T>)>
HWY_INLINE Vec<T> of_first(Vec<T> a, Vec<T> /*unused*/) {
  return kFunction(a);
}

template <class T, Vec<T> (*kFunction)(Vec<T>)>
StepCode rare() {
  return step_of<looped<T, of_first<T, kFunction>, false>>();
}

/// The functions of neural networks are unrolled in float32, which is worth their code.
template <class T, Vec<T> (*kFunction)(Vec<T>)>
StepCode common() {
  if constexpr (sizeof(T) == 4) {
    return step_of<unrolled<T, kFunction>>();
  } else {
    return rare<T, kFunction>();
  }
}

template <class T>
StepCode steps_for(Op op) {
  using M = Math<T>;
  switch (op) {
    case Op::Exp: return common<T, M::exp>();
    case Op::Log: return common<T, M::log>();
    case Op::Tanh: return common<T, M::tanh>();
    case Op::Erf: return common<T, M::erf>();
    case Op::Sigmoid: return common<T, M::sigmoid>();
    case Op::Expm1: return rare<T, M::expm1>();
    case Op::Log2: return rare<T, M::log2>();
    case Op::Log10: return rare<T, M::log10>();
    case Op::Log1p: return rare<T, M::log1p>();
    case Op::Sin: return rare<T, M::sin>();
    case Op::Cos: return rare<T, M::cos>();
    case Op::Tan: return rare<T, M::tan>();
    case Op::Arcsin: return rare<T, M::arcsin>();
    case Op::Arccos: return rare<T, M::arccos>();
    case Op::Arctan: return rare<T, M::arctan>();
    case Op::Sinh: return rare<T, M::sinh>();
    case Op::Cosh: return rare<T, M::cosh>();
    case Op::Arcsinh: return rare<T, M::arcsinh>();
    case Op::Arccosh: return rare<T, M::arccosh>();
    case Op::Arctanh: return rare<T, M::arctanh>();
    case Op::Erfinv: return rare<T, M::erfinv>();
    case Op::Power: return step_of<Power<T>::step>();
    case Op::LogAddExp: return step_of<looped<T, M::logaddexp, true>>();
    case Op::Arctan2: return step_of<looped<T, M::arctan2, true>>();
    default: return nullptr;
  }
}

}  // namespace

StepCode choose_math_step(Op op, Dtype lane) {
  return lane == float32 ? steps_for<float>(op) : steps_for<double>(op);
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_math_step);
StepCode math_step(Op op, Dtype lane) { return HWY_DYNAMIC_DISPATCH(choose_math_step)(op, lane); }

}  // namespace wootz::cpu
#endif
