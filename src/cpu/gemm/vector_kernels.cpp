#include "cpu/gemm/vector_kernels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/vector_kernels.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/lanes-inl.h"
#include "cpu/pages.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

// Rows that are read together: enough loads in flight to fill the memory's pipe.
constexpr int kTogether = 4;

/// Calls `body(at, count)` for each vector's worth of a run. Only the last `count` is not constant.
template <int64_t kLanes, class Body>
HWY_INLINE void along_run(const Run& run, Body body) {
  int64_t at = run.begin;
  for (; at + kLanes <= run.end; at += kLanes) body(at, std::integral_constant<int64_t, kLanes>());
  if (at < run.end) body(at, run.end - at);
}

template <class T, class Count>
HWY_INLINE auto load_some(const T* from, Count count) {
  if constexpr (std::is_integral_v<Count>) {
    return load_lanes(from, count);
  } else {
    return load_lanes(from);
  }
}

template <int kRows, class T, class Count>
HWY_INLINE void load_rows(hn::Vec<LaneTag<T>>* values, const T* first, int64_t stride, int64_t ahead,
                          Count count) {
  HWY_UNROLL(4)
  for (int row = 0; row < kRows; ++row) {
    prefetch_to_l2(first + row * stride + ahead);
    values[row] = load_some(first + row * stride, count);
  }
}

template <class T, int kVectors, int kRows>
struct Dot {
  static HWY_INLINE void rows(const VectorWork& work, int64_t first, int64_t apart) {
    using Sum = LaneOf<T>;
    constexpr LaneTag<T> d;
    const T* matrix = reinterpret_cast<const T*>(work.matrix) + first * work.row_stride;
    const auto* vectors = reinterpret_cast<const Sum*>(work.vectors);
    const int64_t stride = apart * work.row_stride;
    hn::Vec<LaneTag<T>> sums[kRows * kVectors];
    HWY_UNROLL(16)
    for (int i = 0; i < kRows * kVectors; ++i) sums[i] = hn::Zero(d);
    for (const Run& run : work.runs) {
      const int64_t ahead = run.ahead;
      const auto scale = hn::Set(d, static_cast<Sum>(run.scale));
      along_run<hn::MaxLanes(d)>(run, [&](int64_t at, auto count) HWY_ATTR {
        hn::Vec<LaneTag<T>> values[kRows];
        load_rows<kRows>(values, matrix + at, stride, ahead, count);
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v) {
          const auto x = hn::Mul(load_some(vectors + v * work.vector_pitch + at, count), scale);
          HWY_UNROLL(4)
          for (int row = 0; row < kRows; ++row)
            sums[v * kRows + row] = hn::MulAdd(values[row], x, sums[v * kRows + row]);
        }
      });
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kRows * kVectors; ++i) {
      reinterpret_cast<Sum*>(work.sums)[i / kRows * work.sum_pitch + first + i % kRows * apart] =
          hn::ReduceSum(d, sums[i]);
    }
  }
};

template <class T, int kVectors, int kRows>
struct Combine {
  static HWY_INLINE void rows(const VectorWork& work, int64_t first, int64_t apart) {
    using Sum = LaneOf<T>;
    constexpr LaneTag<T> d;
    const T* matrix = reinterpret_cast<const T*>(work.matrix) + first * work.row_stride;
    const int64_t stride = apart * work.row_stride;
    const int64_t pitch = work.sum_pitch;
    auto* all_sums = reinterpret_cast<Sum*>(work.sums);
    for (const Run& run : work.runs) {
      const int64_t ahead = run.ahead;
      hn::Vec<LaneTag<T>> weights[kRows * kVectors];
      HWY_UNROLL(16)
      for (int i = 0; i < kRows * kVectors; ++i) {
        const Sum weight = reinterpret_cast<const Sum*>(
            work.vectors)[i / kRows * work.vector_pitch + first + i % kRows * apart];
        weights[i] = hn::Set(d, weight * static_cast<Sum>(run.scale));
      }
      along_run<hn::MaxLanes(d)>(run, [&](int64_t at, auto count) HWY_ATTR {
        hn::Vec<LaneTag<T>> values[kRows];
        load_rows<kRows>(values, matrix + at, stride, ahead, count);
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v) {
          auto part = hn::Mul(values[0], weights[v * kRows]);
          HWY_UNROLL(4)
          for (int row = 1; row < kRows; ++row)
            part = hn::MulAdd(values[row], weights[v * kRows + row], part);
          Sum* sums = all_sums + v * pitch + at;
          hn::StoreU(hn::Add(hn::LoadU(d, sums), part), d, sums);
        }
      });
    }
  }
};

/// A run of at most `kParts` vectors, in any row.
template <class T, int kParts>
struct ShortRun {
  using Sum = LaneOf<T>;
  using V = hn::Vec<LaneTag<T>>;
  static constexpr LaneTag<T> d{};
  static constexpr int64_t kLanes = hn::MaxLanes(d);

  template <class Element>
  HWY_INLINE V load(const Element* row, int part) const {
    const Element* from = row + run.begin + part * kLanes;
    return part + 1 < kParts ? load_lanes(from) : load_lanes(from, run.end - run.begin - part * kLanes);
  }

  /// Each of `kRows` rows' products, added until one vector has as many lanes for each row.
  template <int kRows>
  HWY_INLINE V merged(const T*& row, int64_t stride, const V (&x)[kParts]) const {
    if constexpr (kRows == 1) {
      prefetch_to_l2(row + run.begin + run.ahead);
      V sum = hn::Mul(load(row, 0), x[0]);
      for (int part = 1; part < kParts; ++part) sum = hn::MulAdd(load(row, part), x[part], sum);
      row += stride;
      return sum;
    } else {
      const V low = merged<kRows / 2>(row, stride, x), high = merged<kRows / 2>(row, stride, x);
      return hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    }
  }

  /// Adds to the sums of `rows` rows, which fill whole vectors.
  HWY_INLINE void dot(const T* row, int64_t stride, int64_t rows, const Sum* vector, Sum* sums) const {
    V x[kParts];
    for (int part = 0; part < kParts; ++part)
      x[part] = hn::Mul(load(vector, part), hn::Set(d, static_cast<Sum>(run.scale)));
    for (int64_t i = 0; i < rows; i += kLanes)
      hn::StoreU(hn::Add(hn::LoadU(d, sums + i), merged<kLanes>(row, stride, x)), d, sums + i);
  }

  /// `rows` is a multiple of kTogether.
  HWY_INLINE void combine(const T* row, int64_t stride, int64_t rows, const Sum* vector, Sum* sums) const {
    V totals[kTogether * kParts];
    HWY_UNROLL(8)
    for (V& total : totals) total = hn::Zero(d);
    for (int64_t first = 0; first < rows; first += kTogether) {
      HWY_UNROLL(4)
      for (int i = 0; i < kTogether; ++i, row += stride) {
        if (kParts > 1 || i == 0) prefetch_to_l2(row + run.begin + run.ahead);
        for (int part = 0; part < kParts; ++part)
          totals[i * kParts + part] =
              hn::MulAdd(load(row, part), hn::Set(d, vector[first + i]), totals[i * kParts + part]);
      }
    }
    HWY_UNROLL(2)
    for (int part = 0; part < kParts; ++part) {
      V total = totals[part];
      HWY_UNROLL(4)
      for (int i = 1; i < kTogether; ++i) total = hn::Add(total, totals[i * kParts + part]);
      Sum* to = sums + run.begin + part * kLanes;
      hn::StoreU(hn::MulAdd(total, hn::Set(d, static_cast<Sum>(run.scale)), hn::LoadU(d, to)), d, to);
    }
  }

  Run run;
};

/// Does the first rows of a matrix whose rows are one short run, and returns how many.
template <bool kDots, class T>
HWY_FLATTEN int64_t short_rows(const VectorWork& work) {
  using Sum = LaneOf<T>;
  constexpr int64_t kLanes = ShortRun<T, 1>::kLanes;
  if (work.runs.size() != 1 || work.runs[0].end - work.runs[0].begin > kShortRow) return 0;
  const int64_t rows = work.rows - work.rows % (kDots ? kLanes : kTogether);
  for (int64_t v = 0; v < work.vector_count; ++v) {
    const auto* matrix = reinterpret_cast<const T*>(work.matrix);
    const Sum* vector = reinterpret_cast<const Sum*>(work.vectors) + v * work.vector_pitch;
    Sum* sums = reinterpret_cast<Sum*>(work.sums) + v * work.sum_pitch;
    if (kDots) std::fill_n(sums, rows, Sum{});
    const auto add = [&](auto part) HWY_ATTR {
      if constexpr (kDots)
        part.dot(matrix, work.row_stride, rows, vector, sums);
      else
        part.combine(matrix, work.row_stride, rows, vector, sums);
    };
    for (Run run = work.runs[0]; run.begin < run.end; run.begin += 2 * kLanes) {
      const Run part{run.begin, std::min(run.end, run.begin + 2 * kLanes), run.scale, run.ahead};
      part.end - part.begin > kLanes ? add(ShortRun<T, 2>{part}) : add(ShortRun<T, 1>{part});
    }
  }
  return rows;
}

template <template <class, int, int> class Form, class T, int kVectors>
HWY_FLATTEN void all_rows(const VectorWork& work, int64_t first) {
  // Rows that are read together lie far apart, so that each makes one long stream with those after it.
  const int64_t apart = (work.rows - first) / kTogether;
  for (int64_t row = 0; row < apart; ++row) Form<T, kVectors, kTogether>::rows(work, first + row, apart);
  for (int64_t row = first + apart * kTogether; row < work.rows; ++row)
    Form<T, kVectors, 1>::rows(work, row, 0);
}

template <template <class, int, int> class Form, class T>
void by_vector_count(const VectorWork& work) {
  constexpr void (*kByCount[kMaxVectors])(const VectorWork&, int64_t) = {
      all_rows<Form, T, 1>, all_rows<Form, T, 2>, all_rows<Form, T, 3>, all_rows<Form, T, 4>};
  kByCount[work.vector_count - 1](work, short_rows<std::same_as<Form<T, 1, 1>, Dot<T, 1, 1>>, T>(work));
}

template <class T>
void convert(char* to, const char* from, int64_t count) {
  constexpr LaneTag<T> d;
  along_run<hn::MaxLanes(d)>({0, count}, [&](int64_t at, auto some) HWY_ATTR {
    hn::StoreU(load_some(reinterpret_cast<const T*>(from) + at, some), d,
               reinterpret_cast<LaneOf<T>*>(to) + at);
  });
}

template <class T>
constexpr VectorKernels kKernels{by_vector_count<Dot, T>, by_vector_count<Combine, T>, convert<T>};

}  // namespace

VectorKernels choose_vector_kernels(Dtype dtype) {
  if (is_half(dtype)) return dtype == float16 ? kKernels<float16_t> : kKernels<bfloat16_t>;
  return dtype == float64 ? kKernels<double> : kKernels<float>;
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_vector_kernels);
VectorKernels vector_kernels(Dtype dtype) { return HWY_DYNAMIC_DISPATCH(choose_vector_kernels)(dtype); }

}  // namespace wootz::cpu
#endif
