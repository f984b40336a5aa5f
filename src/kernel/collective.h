#pragma once

#include "core/messenger.h"
#include "kernel/families/collective.h"
#include "wootz/device.h"

namespace wootz {

/// What carries a collective's messages, or on the GPU, checks that the ranks agree about it.
Messenger messenger_for(const family::Collective& collective, const CallKernel& call, DeviceType device);

}  // namespace wootz
