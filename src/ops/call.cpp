#include "ops/call.h"

#include "core/util.h"

namespace wootz {

std::vector<array> ops::call(std::string_view op, std::shared_ptr<const Family> family,
                             const std::vector<array>& inputs, std::vector<primitive::Result> results,
                             Where s) {
  // What the GPU's widest accesses need.
  constexpr int64_t kPartAlignment = 256;
  SmallVector<Node*> nodes;
  for (const array& each : inputs) nodes.push_back(each.node());
  int64_t bytes = 0;
  for (primitive::Result& each : results) {
    each.first_byte = round_up(bytes, kPartAlignment);
    bytes =
        each.first_byte + checked_element_count(op, each.shape) * static_cast<int64_t>(size_of(each.dtype));
  }
  const Stream stream = to_stream(s);
  if (results.size() == 1)
    return {
        make_array(primitive::Call{std::move(family)}, results[0].dtype, results[0].shape, stream, nodes)};

  const array whole = make_array(primitive::Call{std::move(family), results}, uint8, {bytes}, stream, nodes);
  std::vector<array> parts;
  for (const primitive::Result& each : results) {
    const primitive::Part part{static_cast<int>(parts.size()), each.first_byte};
    parts.push_back(make_array(part, each.dtype, each.shape, stream, {whole.node()}));
  }
  return parts;
}

}  // namespace wootz
