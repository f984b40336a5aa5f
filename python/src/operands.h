#pragma once

#include "convert.h"

namespace wootz::python {

/// `op`, for two operands of which a number, a list or a NumPy array takes its dtype from the other.
template <class Result, class... Parameters>
auto on_operands(Result (*op)(const array&, const array&, Parameters...)) {
  return [op](nb::handle a, nb::handle b, Parameters... rest) {
    const auto [first, second] = to_operands(a, b);
    return op(first, second, rest...);
  };
}

}  // namespace wootz::python
