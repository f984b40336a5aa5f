#pragma once

#include "ops/common.h"

namespace wootz::ops {

/// The product over the axes whose bits are set, which it keeps, as a tree of multiplications.
array product_by_parts(array a, uint64_t axes, Where s);

}  // namespace wootz::ops
