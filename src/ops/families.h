#pragma once

// Nodes of the scan, sort and scatter families, from operands that are already as each takes them.

#include "kernel/families/scan.h"
#include "kernel/families/scatter.h"
#include "kernel/families/sort.h"
#include "ops/common.h"

namespace wootz::ops {

array scan(const family::Scan& scan, const array& a, Dtype dtype, Where s);
array sort(const family::Sort& sort, const array& a, Where s);
array scatter(const family::Scatter& scatter, const array& base, const array& updates,
              const std::vector<array>& indices, Where s);

/// The dtype of positions up to and including `largest`.
constexpr Dtype position_dtype(int64_t largest) { return largest > UINT32_MAX ? uint64 : uint32; }

/// Elements `first` to before `last` of one axis.
array slice_axis(const array& a, int axis, int64_t first, int64_t last, Where s);

/// The checked operands of a gather, and the shape of what it picks.
struct Picks {
  Picks(std::string_view op, const array& a, const std::vector<array>& given, const Axes& given_axes,
        int given_position, Where s);

  /// They have one shape.
  std::vector<array> indices;
  Axes axes;
  int position;
  Shape shape;
};

}  // namespace wootz::ops
