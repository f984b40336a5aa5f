// Products of bfloat16, two in each lane of floats.

#if defined(WOOTZ_CPU_PAIRS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WOOTZ_CPU_PAIRS_INL_H
#undef WOOTZ_CPU_PAIRS_INL_H
#else
#define WOOTZ_CPU_PAIRS_INL_H
#endif

#include "cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {

/// `sum + a * b`, or with `kPairs`, `sum` and the products of the two bfloat16 in each lane.
template <bool kPairs, class V>
HWY_INLINE V add_products(V a, V b, V sum) {
  if constexpr (kPairs) {
    const hn::DFromV<V> d;
    const hn::Repartition<hwy::bfloat16_t, decltype(d)> pairs;
    V odd = hn::Zero(d);
    const V even = hn::ReorderWidenMulAccumulate(d, hn::BitCast(pairs, a), hn::BitCast(pairs, b), sum, odd);
    return hn::RearrangeToOddPlusEven(even, odd);
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
