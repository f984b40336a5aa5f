#pragma once

#include "kernel/families/linalg.h"
#include "ops/common.h"

namespace wootz::ops {

/// The family's results for matrices with any batch axes, all by rows as users have them. A solve
/// has two inputs, of one dtype and batch. Errors name `op`, which must be a literal.
std::vector<array> factor(std::string_view op, family::Factor how, const std::vector<array>& inputs, Where s);
/// The conjugate transpose.
array adjoint(const array& a, Where s = {});
/// The rows `order` of each matrix.
array pick_rows(const array& a, const array& order, Where s = {});

}  // namespace wootz::ops
