#pragma once

#include "graph/tape.h"
#include "wootz/transforms.h"

// Making tapes, and playing them again.
namespace wootz::transforms {

/// Calls `fun` on new nodes with the values of `inputs`. See `runtime::Trace` for `forbidder`.
Tape record(const ArrayFunction& fun, const ArrayList& inputs, std::string_view forbidder = {});

/// A node with the form of `a`, but with no values and no inputs.
array placeholder(const array& a);
/// Makes the tape hold no arrays but the captured ones, so that keeping it keeps no buffers alive.
void detach(Tape& tape);

/// The tape's outputs for other inputs of the same shapes and dtypes; with `any_shapes`, of any
/// shapes that an elementwise tape can take. Captured values may follow the inputs, to replace them.
ArrayList replay(const Tape& tape, const ArrayList& inputs, bool any_shapes = false);

/// The elements of `values` with the given numbers.
template <class Numbers>
ArrayList picked(const ArrayList& values, const Numbers& numbers) {
  ArrayList arrays;
  arrays.reserve(numbers.size());
  for (const int number : numbers) arrays.push_back(values[number]);
  return arrays;
}

/// Throws unless `given` has an array of the same shape for each of `expected`.
void require_shapes(std::string_view op, std::string_view given_role, const ArrayList& given,
                    std::string_view expected_role, const ArrayList& expected);

}  // namespace wootz::transforms
