#pragma once

#include <functional>

#include "graph/node.h"

namespace wootz::runtime {

/// Bytes that can be made when they are first needed.
struct Deferred {
  size_t bytes = 0;
  int64_t pieces = 1;
  /// Writes one piece of the whole. Several threads call it at once, and it must evaluate nothing.
  std::function<void(char* whole, int64_t piece)> fill;
};

/// A buffer that has no memory until `resident` asks for it, and then only on that device.
std::shared_ptr<Buffer> deferred_buffer(Deferred contents);
/// Fills the buffer of an evaluated node, if that is still to do. Needs the evaluation lock.
void fill_if_deferred(const Node& node);

}  // namespace wootz::runtime
