#include "graph/tape.h"

namespace wootz {

array identity(const array& a) {
  return make_array(primitive::View{{row_major_strides(a.shape())}}, a.dtype(), a.shape(), a.node()->stream,
                    {a.node()});
}

std::vector<array> results_of(const array& node) {
  const auto* call = node.node()->as<primitive::Call>();
  if (call == nullptr || call->parts.empty()) return {node};
  std::vector<array> parts;
  for (const primitive::Result& each : call->parts) {
    const primitive::Part part{static_cast<int>(parts.size()), each.first_byte};
    parts.push_back(make_array(part, each.dtype, each.shape, node.node()->stream, {node.node()}));
  }
  return parts;
}

}  // namespace wootz
