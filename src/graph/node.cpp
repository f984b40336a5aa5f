#include "graph/node.h"

#include "core/error.h"

namespace wootz {
namespace {

std::atomic<uint64_t> next_sequence = 0;

bool drop_reference(Node* node) { return node->references.fetch_sub(1, std::memory_order_acq_rel) == 1; }

/// Frees with a work list, since a chain of nodes may be deeper than the stack.
void release(Node* node) {
  if (!drop_reference(node)) return;
  SmallVector<Node*, 16> dead{node};
  while (!dead.empty()) {
    Node* last = dead.back();
    dead.pop_back();
    for (Node* input : last->inputs) {
      if (drop_reference(input)) dead.push_back(input);
    }
    delete last;
  }
}

}  // namespace

Node::Node(Primitive primitive, Dtype dtype, Shape shape, Stream stream)
    : dtype(dtype),
      shape(std::move(shape)),
      size(element_count(this->shape)),
      stream(stream),
      sequence(next_sequence.fetch_add(1, std::memory_order_relaxed)),
      primitive(std::move(primitive)) {}

void Node::commit(Storage value) {
  storage = std::move(value);
  for (Node* input : inputs) release(input);
  inputs.clear();
}

array make_array(Primitive primitive, Dtype dtype, Shape shape, Stream stream,
                 std::span<Node* const> inputs) {
  if (element_count(shape) == 0) {
    Storage nothing{std::make_shared<Buffer>(), {row_major_strides(shape)}};
    return make_evaluated(std::move(nothing), dtype, std::move(shape), stream);
  }
  auto* node = new Node(std::move(primitive), dtype, std::move(shape), stream);
  for (Node* input : inputs) {
    input->references.fetch_add(1, std::memory_order_relaxed);
    node->inputs.push_back(input);
  }
  return array::adopt(node);
}

array make_evaluated(Storage storage, Dtype dtype, Shape shape, Stream stream) {
  auto* node = new Node(primitive::Data{}, dtype, std::move(shape), stream);
  node->storage = std::move(storage);
  return array::adopt(node);
}

array make_constant(Scalar value, Dtype dtype, Shape shape, Stream stream) {
  uint64_t bits = 0;
  value.write(&bits, dtype);
  return make_array(primitive::Constant{bits}, dtype, std::move(shape), stream);
}

array::array(const array& other) noexcept : node_(other.node_) {
  node_->references.fetch_add(1, std::memory_order_relaxed);
}

array::~array() {
  if (node_ != nullptr) release(node_);
}

Dtype array::dtype() const { return node_->dtype; }
const Shape& array::shape() const { return node_->shape; }
int64_t array::size() const { return node_->size; }

int64_t array::shape(int axis) const {
  if (axis < -ndim() || axis >= ndim()) {
    fail<std::out_of_range>("shape: axis {} is out of range for an array of shape {}", axis,
                            to_string(shape()));
  }
  return shape()[axis < 0 ? axis + ndim() : axis];
}

}  // namespace wootz
