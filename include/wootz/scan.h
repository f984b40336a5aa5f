#pragma once

#include "wootz/ops.h"

// Running results along an axis, or over the flattened array if there is none. With `reverse` they
// run from the end. Without `inclusive` each leaves out its own element, so the first is the identity.
namespace wootz {

/// The sum of bools is int32; other dtypes stay.
array cumsum(const array& a, std::optional<int> axis = {}, bool reverse = false, bool inclusive = true,
             Where s = {});
array cumprod(const array& a, std::optional<int> axis = {}, bool reverse = false, bool inclusive = true,
              Where s = {});
array cummin(const array& a, std::optional<int> axis = {}, bool reverse = false, bool inclusive = true,
             Where s = {});
array cummax(const array& a, std::optional<int> axis = {}, bool reverse = false, bool inclusive = true,
             Where s = {});
/// `log(cumsum(exp(a)))`, without overflow.
array logcumsumexp(const array& a, std::optional<int> axis = {}, bool reverse = false, bool inclusive = true,
                   Where s = {});

}  // namespace wootz
