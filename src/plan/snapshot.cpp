#include "plan/snapshot.h"

#include <algorithm>

#include "core/error.h"
#include "core/util.h"
#include "graph/collective.h"

namespace wootz::plan {
namespace {

uint64_t visits = 0;

/// The inputs that a node reads. A view's others are its dependencies.
std::span<Node* const> operands_of(const Node& node) {
  const std::span all(node.inputs.data(), node.inputs.size());
  return all.size() > 1 && node.as<primitive::View>() != nullptr ? all.first(1) : all;
}

}  // namespace

void Snapshot::take(std::span<const array> outputs, std::optional<DeviceType> device) {
  read({}, outputs, device);
  if (std::ranges::is_sorted(collectives_, {}, &Node::sequence)) return;
  // A node depends only on older ones, so visiting these first numbers them in this order.
  std::vector<Node*> in_turn = collectives_;
  std::ranges::sort(in_turn, {}, &Node::sequence);
  read(in_turn, outputs, device);
}

void Snapshot::read(std::span<Node* const> first, std::span<const array> outputs,
                    std::optional<DeviceType> device) {
  visit_ = ++visits;
  entries_.clear();
  edges_.clear();
  key_.clear();
  dependencies_.clear();
  collectives_.clear();
  for (Node* each : first) visit(each, device);
  for (const array& output : outputs) want(output.node(), device);
  // Wanting one may add more.
  for (size_t done = 0; done < dependencies_.size();) want(dependencies_[done++], device);
  for (int index = 0; index < size(); ++index) {
    Entry& entry = entries_[index];
    entry.held = entry.node->references.load(std::memory_order_acquire) > entry.uses;
    describe(index);
  }
}

void Snapshot::want(Node* node, std::optional<DeviceType> device) {
  if (node->evaluated()) return;
  visit(node, device);
  entries_[node->index_in_visit].wanted = true;
}

void Snapshot::visit(Node* root, std::optional<DeviceType> device) {
  if (root->visited_by == visit_) return;
  stack_.clear();
  stack_.push_back({root, 0});
  while (!stack_.empty()) {
    Visit& top = stack_.back();
    if (top.next_input == operands_of(*top.node).size()) {
      append(top.node, device);
      stack_.pop_back();
    } else if (Node* input = top.node->inputs[top.next_input++]; input->visited_by != visit_) {
      input->inputs.empty() ? append(input, device) : stack_.push_back({input, 0});
    }
  }
}

void Snapshot::append(Node* node, std::optional<DeviceType> device) {
  if (!node->evaluated() && node->as<primitive::Data>() != nullptr)
    fail("eval: an array that was made inside vmap, and that was not returned from it, has no values");
  const std::span operands = operands_of(*node);
  if (operands.size() < node->inputs.size())
    dependencies_.insert(dependencies_.end(), node->inputs.begin() + operands.size(), node->inputs.end());
  if (is_collective(*node) && !node->evaluated()) collectives_.push_back(node);
  node->visited_by = visit_;
  node->index_in_visit = size();
  const bool scalar = node->size == 1 && node->as<primitive::Constant>() != nullptr;
  entries_.push_back({.node = node,
                      .first_input = static_cast<int>(edges_.size()),
                      .input_count = static_cast<int>(operands.size()),
                      .uses = 0,
                      .device = device.value_or(node->stream.device.type),
                      .leaf = node->evaluated() && !scalar,
                      .wanted = false,
                      .held = false});
  for (const Node* input : operands) {
    edges_.push_back(input->index_in_visit);
    ++entries_[input->index_in_visit].uses;
  }
}

void Snapshot::describe(int index) {
  using namespace primitive;
  const Entry& entry = entries_[index];
  const Node& node = *entry.node;
  const auto put = [this](auto... words) { (key_.push_back(static_cast<int64_t>(words)), ...); };
  const auto put_all = [this](const auto& words) {
    for (const auto word : words) key_.push_back(word);
  };

  const uint64_t kind = entry.leaf ? 0 : node.primitive.index();
  put(kind | uint64_t(node.dtype) << 8 | uint64_t(entry.device) << 16 | uint64_t{entry.wanted} << 17 |
      uint64_t{entry.held} << 18 | node.shape.size() << 24 | uint64_t(entry.input_count) << 32);
  put_all(node.shape);
  if (entry.leaf) {
    put_all(node.storage.layout.strides);
    put(misalignment(node));
    return;
  }
  put_all(inputs(index));
  std::visit(Overloaded{[](Data) {}, [](Constant) {}, [](Iota) {}, [&](Elementwise each) { put(each.op); },
                        [&](Reduce each) { put(each.reducer, each.axes); },
                        [&](const View& each) {
                          put_all(each.layout.strides);
                          put(each.layout.offset, each.row_major);
                        },
                        [&](Concatenate each) { put(each.axis); },
                        [&](const SliceUpdate& each) {
                          put_all(each.region.strides);
                          put(each.region.offset);
                        },
                        [&](const Gather& each) {
                          put_all(each.axes);
                          put(each.position);
                        },
                        [&](const Matmul& each) {
                          put(each.present, each.block_size, each.format ? each.format->key() : 0,
                              each.transposed);
                        },
                        [&](const primitive::Call& each) {
                          append_key(*each.family, key_);
                          for (const Result& part : each.parts) {
                            put(part.dtype, part.shape.size());
                            put_all(part.shape);
                          }
                        },
                        [&](Part each) { put(each.first_byte); }},
             node.primitive);
}

}  // namespace wootz::plan
