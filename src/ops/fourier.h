#pragma once

#include "kernel/families/fourier.h"
#include "ops/common.h"

namespace wootz::ops {

/// One transform, unchecked, of a signal whose axis has length `n`. `a` has the dtype and the
/// length that it takes.
array fourier(const family::Fourier& transform, const array& a, int64_t n, Where s);

}  // namespace wootz::ops
