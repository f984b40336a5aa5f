#include "cpu/gemm/direct_kernels.h"

#include "core/util.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/direct_kernels.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/machine/step-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

// Six rows of this many vectors leave registers for a row of `b`.
constexpr int kMostVectors = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 2 : 4;

/// Does as many of the rows from `row` on as make blocks of `kRows`. The last vector has `last` columns.
template <class T, int kRows, int kVectors>
HWY_INLINE void multiply_rows(const DirectWork& work, const T* a, const T* b, T* sums, int64_t& row,
                              size_t last) {
  const Tag<T> d;
  for (; row + kRows <= work.m; row += kRows) {
    Vec<T> totals[kRows][kVectors];
    WOOTZ_EACH(r, kRows)
      WOOTZ_EACH(v, kVectors) totals[r][v] = hn::Zero(d);
    const T *left = a + row * work.a_strides.line, *right = b;
    for (int64_t k = work.k; k > 0; --k, left += work.a_strides.lane, right += work.b_pitch) {
      Vec<T> values[kVectors];
      WOOTZ_EACH(v, kVectors) {
        values[v] = v + 1 < kVectors ? hn::LoadU(d, right + v * kLanes<T>)
                                     : hn::LoadN(d, right + v * kLanes<T>, last);
      }
      WOOTZ_EACH(r, kRows) {
        const Vec<T> factor = hn::Set(d, left[r * work.a_strides.line]);
        WOOTZ_EACH(v, kVectors) totals[r][v] = hn::MulAdd(factor, values[v], totals[r][v]);
      }
    }
    WOOTZ_EACH(r, kRows)
      WOOTZ_EACH(v, kVectors) {
        T* to = sums + (row + r) * work.n + v * kLanes<T>;
        v + 1 < kVectors ? hn::StoreU(totals[r][v], d, to) : hn::StoreN(totals[r][v], d, to, last);
      }
  }
}

template <class T, int kVectors = kMostVectors>
HWY_FLATTEN void multiply_columns(const DirectWork& given, int64_t column, int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes<T>)
      return multiply_columns<T, kVectors - 1>(given, column, columns);
  }
  const DirectWork work = given;
  const auto last = static_cast<size_t>(columns - (kVectors - 1) * kLanes<T>);
  const T* a = reinterpret_cast<const T*>(work.a);
  const T* b = reinterpret_cast<const T*>(work.b) + column;
  T* sums = reinterpret_cast<T*>(work.sums) + column;
  for (int64_t i = 0; i < work.count; ++i, a += work.a_step, b += work.b_step, sums += work.m * work.n) {
    int64_t row = 0;
    multiply_rows<T, 6, kVectors>(work, a, b, sums, row, last);
    multiply_rows<T, 3, kVectors>(work, a, b, sums, row, last);
    multiply_rows<T, 1, kVectors>(work, a, b, sums, row, last);
  }
}

template <class T>
void multiply(const DirectWork& work) {
  const int64_t vectors = ceil_div(work.n, kLanes<T>);
  const int64_t step = ceil_div(vectors, ceil_div(vectors, kMostVectors)) * kLanes<T>;
  for (int64_t column = 0; column < work.n; column += step)
    multiply_columns<T>(work, column, std::min(step, work.n - column));
}

}  // namespace

DirectKernel choose_direct(Dtype dtype) { return dtype == float32 ? &multiply<float> : &multiply<double>; }

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_direct);
DirectKernel direct_kernel(Dtype dtype) { return HWY_DYNAMIC_DISPATCH(choose_direct)(dtype); }

}  // namespace wootz::cpu
#endif
