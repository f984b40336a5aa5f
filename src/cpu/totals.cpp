#include "cpu/totals.h"

#include <bit>
#include <cmath>
#include <complex>

namespace wootz::cpu {
namespace {

template <Reducer kReducer, class T>
struct Totals {
  using Wide = std::conditional_t<std::floating_point<T>, double,
                                  std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;
  // Integer sums and products wrap.
  using Wrapping = std::conditional_t<std::floating_point<T>, double, uint64_t>;
  using Result = std::conditional_t<sizeof(T) == 1, int32_t, T>;
  using Position = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

  static Total combined(Total total, Total later) {
    if constexpr (kReducer == Reducer::Sum || kReducer == Reducer::Prod) {
      const auto a = std::bit_cast<Wrapping>(total.bits);
      const auto b = std::bit_cast<Wrapping>(later.bits);
      return {std::bit_cast<uint64_t>(kReducer == Reducer::Sum ? a + b : a * b), 0};
    } else {
      const auto best = std::bit_cast<Wide>(total.bits);
      const auto rival = std::bit_cast<Wide>(later.bits);
      const bool larger = kReducer == Reducer::Max || kReducer == Reducer::ArgMax;
      return std::isnan(best) || (larger ? rival <= best : rival >= best) ? total : later;
    }
  }

  static void add(Total* totals, const void* values, const void* positions, int64_t start, int64_t rows,
                  bool first) {
    for (int64_t row = 0; row < rows; ++row) {
      Total part{std::bit_cast<uint64_t>(Wide{static_cast<const T*>(values)[row]}), start};
      if (finds_position(kReducer))
        part.position += static_cast<int64_t>(static_cast<const Position*>(positions)[row]);
      totals[row] = first ? part : combined(totals[row], part);
    }
  }

  static void join(Total* totals, const Total* later, int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) totals[row] = combined(totals[row], later[row]);
  }

  static void finish(const Total* totals, void* results, Dtype dtype, int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
      if (!finds_position(kReducer)) {
        static_cast<Result*>(results)[row] = static_cast<Result>(std::bit_cast<Wide>(totals[row].bits));
      } else if (dtype == uint32) {
        static_cast<uint32_t*>(results)[row] = static_cast<uint32_t>(totals[row].position);
      } else {
        static_cast<int64_t*>(results)[row] = totals[row].position;
      }
    }
  }

  static constexpr TotalsCode kCode{add, join, finish};
};

/// A total's two words hold the two parts.
struct ComplexSums {
  using Sum = std::complex<double>;
  static Sum sum_of(Total total) { return std::bit_cast<Sum>(total); }
  static Total total_of(Sum sum) { return std::bit_cast<Total>(sum); }

  static void add(Total* totals, const void* values, const void* /*positions*/, int64_t /*start*/,
                  int64_t rows, bool first) {
    for (int64_t row = 0; row < rows; ++row) {
      const Sum part = static_cast<const complex64_t*>(values)[row];
      totals[row] = total_of(first ? part : sum_of(totals[row]) + part);
    }
  }

  static void join(Total* totals, const Total* later, int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) totals[row] = total_of(sum_of(totals[row]) + sum_of(later[row]));
  }

  static void finish(const Total* totals, void* results, Dtype /*dtype*/, int64_t rows) {
    for (int64_t row = 0; row < rows; ++row)
      static_cast<complex64_t*>(results)[row] = complex64_t(sum_of(totals[row]));
  }
};

template <class T>
TotalsCode code_for(Reducer reducer) {
  constexpr TotalsCode kCodes[] = {Totals<Reducer::Sum, T>::kCode,    Totals<Reducer::Prod, T>::kCode,
                                   Totals<Reducer::Min, T>::kCode,    Totals<Reducer::Max, T>::kCode,
                                   Totals<Reducer::ArgMin, T>::kCode, Totals<Reducer::ArgMax, T>::kCode};
  return kCodes[static_cast<int>(reducer)];
}

}  // namespace

TotalsCode totals_code(Reducer reducer, Dtype lane) {
  switch (lane) {
    case bool_:
    case uint8: return code_for<uint8_t>(reducer);
    case int8: return code_for<int8_t>(reducer);
    case complex64: return {ComplexSums::add, ComplexSums::join, ComplexSums::finish};
    case float32: return code_for<float>(reducer);
    case float64: return code_for<double>(reducer);
    case int32: return code_for<int32_t>(reducer);
    case uint32: return code_for<uint32_t>(reducer);
    case int64: return code_for<int64_t>(reducer);
    default: return code_for<uint64_t>(reducer);
  }
}

}  // namespace wootz::cpu
