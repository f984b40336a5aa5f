#include "kernel/collective.h"

#include "core/error.h"

namespace wootz {

Messenger messenger_for(const family::Collective& collective, const CallKernel& call, DeviceType device) {
  const Tensor& given = collective.is_message() ? call.outputs[0] : call.inputs[0];
  return {*collective.team,
          fmt::format("{} of {}{} of shape {}", collective.name(),
                      collective.order > 0 ? "a derivative in " : "", given.dtype, to_string(given.shape)),
          fmt::format("{} {} {} {} {}", collective.is_message() ? "message" : collective.name(),
                      collective.order, given.dtype, element_count(given.shape), static_cast<int>(device))};
}

}  // namespace wootz
