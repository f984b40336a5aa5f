#pragma once

#include "kernel/kernel.h"

namespace wootz {

/// The gather of `shape` that indexes each of `source`'s `axes` with one of `indices`, whose axes
/// stand at `position`. Axes are merged where the operands and all of `others` allow it; those
/// are strides over `shape`, and are merged too. It has no `out` yet.
GatherKernel describe_picks(const Shape& shape, const Tensor& source, std::span<const Tensor> indices,
                            const Axes& axes, int position, std::span<Strides* const> others = {});

/// Strides over an index array's axes, as strides over all `rank` axes of what it picks.
Strides among_picks(Strides strides, int position, size_t rank);
/// The strides of the source's axes that are not picked from, over those same `rank` axes.
Strides beside_picks(const Strides& source, const Axes& axes, int position, size_t rank);

}  // namespace wootz
