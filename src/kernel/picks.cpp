#include "kernel/picks.h"

namespace wootz {

Strides among_picks(Strides strides, int position, size_t rank) {
  for (int before = 0; before < position; ++before) strides.insert_at(0, 0);
  strides.resize(rank, 0);
  return strides;
}

Strides beside_picks(const Strides& source, const Axes& axes, int position, size_t rank) {
  Strides strides;
  for (size_t axis = 0; axis < source.size(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) strides.push_back(source[axis]);
  }
  while (strides.size() < rank) strides.insert_at(position, 0);
  return strides;
}

GatherKernel describe_picks(const Shape& shape, const Tensor& source, std::span<const Tensor> indices,
                            const Axes& axes, int position, std::span<Strides* const> others) {
  GatherKernel kernel{.shape = shape, .source = {source.buffer, source.dtype, {{}, source.layout.offset}}};
  Strides& strides = kernel.source.layout.strides;
  strides = beside_picks(source.layout.strides, axes, position, shape.size());

  for (size_t i = 0; i < axes.size(); ++i) {
    const Tensor& each = indices[i];
    const Layout layout{among_picks(each.layout.strides, position, shape.size()), each.layout.offset};
    kernel.indices.push_back(
        {{each.buffer, each.dtype, layout}, source.shape[axes[i]], source.layout.strides[axes[i]]});
  }
  SmallVector<Strides*> all(others.begin(), others.end());
  all.push_back(&strides);
  for (IndexOperand& each : kernel.indices) all.push_back(&each.indices.layout.strides);
  collapse(kernel.shape, all);
  if (kernel.shape.empty()) {
    kernel.shape = {1};
    for (Strides* each : all) *each = {0};
  }
  return kernel;
}

}  // namespace wootz
