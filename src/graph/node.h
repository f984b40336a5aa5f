#pragma once

#include <atomic>
#include <span>

#include "core/buffer.h"
#include "graph/primitive.h"
#include "wootz/array.h"

namespace wootz {

/// What an array is. A node that is not evaluated has at least one element, and so do its inputs.
struct Node {
  Node(Primitive primitive, Dtype dtype, Shape shape, Stream stream);

  template <class P>
  const P* as() const {
    return std::get_if<P>(&primitive);
  }
  bool evaluated() const { return storage.buffer != nullptr; }
  int64_t bytes() const { return size * static_cast<int64_t>(size_of(dtype)); }
  /// Gives the node its value and lets go of its inputs.
  void commit(Storage value);

  /// From arrays and from other nodes' inputs.
  std::atomic<int64_t> references = 1;
  const Dtype dtype;
  const Shape shape;
  const int64_t size;
  const Stream stream;
  /// Rises in the order in which the program made its nodes.
  const uint64_t sequence;
  const Primitive primitive;

  // Once an array has been returned, these are read and written only under the evaluation lock.
  SmallVector<Node*, 3> inputs;
  Storage storage;
  uint64_t visited_by = 0;
  int index_in_visit = 0;
};

/// A new reference to `node`.
inline array retain(Node* node) {
  node->references.fetch_add(1, std::memory_order_relaxed);
  return array::adopt(node);
}

/// An array with no elements needs no work, so it comes back evaluated.
array make_array(Primitive primitive, Dtype dtype, Shape shape, Stream stream, std::span<Node* const> inputs);
inline array make_array(Primitive primitive, Dtype dtype, Shape shape, Stream stream,
                        std::initializer_list<Node*> inputs = {}) {
  return make_array(std::move(primitive), dtype, std::move(shape), stream, std::span(inputs));
}
array make_evaluated(Storage storage, Dtype dtype, Shape shape, Stream stream);
array make_constant(Scalar value, Dtype dtype, Shape shape, Stream stream);

}  // namespace wootz
