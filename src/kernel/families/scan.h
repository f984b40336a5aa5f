#pragma once

#include "kernel/call.h"

namespace wootz::family {

/// Scans the middle axis of one input with three axes, in its dtype, which is real and has 32 or
/// 64 bits. The result is cast to the output's dtype.
struct Scan {
  /// The first four have the numbers of their reducers.
  enum class Kind : uint8_t { Sum, Prod, Min, Max, LogSumExp };

  std::string_view name() const {
    constexpr std::string_view kNames[] = {"cumsum", "cumprod", "cummin", "cummax", "logcumsumexp"};
    return kNames[static_cast<int>(kind)];
  }
  Need need(size_t /*input*/) const { return Need::Prologue; }
  Shape key() const { return {static_cast<int64_t>(kind), reverse, inclusive}; }

  /// The call's prologue, storing to the call's output, with the scan running forward.
  FusedKernel oriented(const CallKernel& call) const {
    FusedKernel map = *call.prologue;
    const Tensor& out = call.outputs[0];
    map.strides.push_back(out.layout.strides);
    map.stores[0].access = {out.buffer, static_cast<int>(map.strides.size()) - 1, out.layout.offset};
    if (!reverse) return map;
    const auto start_at_end = [&](Access& access) {
      if (access.strides >= 0) access.offset += (map.shape[1] - 1) * map.strides_of(access)[1];
    };
    for (Instruction& each : map.code) start_at_end(each.access);
    start_at_end(map.stores[0].access);
    for (Strides& each : map.strides) each[1] *= -1;
    return map;
  }

  Kind kind;
  bool reverse;
  bool inclusive;
};

}  // namespace wootz::family
