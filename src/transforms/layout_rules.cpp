// The rules of views, concatenations, slice updates and reductions.

#include "ops/reduce.h"
#include "transforms/rules.h"

namespace wootz::transforms {
namespace {

using namespace primitive;

/// `layout` for each example of an array whose examples have `size` elements.
Layout for_each_example(Layout layout, int64_t size, const Batch& at) {
  layout.strides.insert_at(0, at.size > 1 ? size : 0);
  return layout;
}

// A view's inputs after the first are only evaluated with it: see `depends`.

void pull_view(const Backward& at) {
  if (at.wants(0)) at.targets[0]->add(at.cotangent(), at.primitive<View>().layout);
}

MaybeArrays push_view(const Forward& at) {
  if (!at.tangents[0]) return {std::nullopt};
  return {again(at.node, {*at.tangents[0]})[0]};
}

ArrayList batch_view(const Batch& at) {
  View view = at.primitive<View>();
  view.layout = for_each_example(view.layout, at.batched[0] ? at.inputs[0].size() / at.size : 0, at);
  return {make(view, at.node.dtype, at.with_axis(at.node.shape), at.inputs)};
}

void pull_concatenate(const Backward& at) {
  const int axis = at.primitive<Concatenate>().axis;
  Shape start(at.node.shape.size(), 0), stop = at.node.shape;
  for (size_t i = 0; i < at.inputs.size(); ++i) {
    stop[axis] = start[axis] + at.inputs[i].shape(axis);
    if (at.wants(i)) at.give(i, slice(at.cotangent(), start, stop));
    start[axis] = stop[axis];
  }
}

ArrayList batch_concatenate(const Batch& at) {
  return {concatenate(at.spread(), at.primitive<Concatenate>().axis + 1)};
}

void pull_slice_update(const Backward& at) {
  const array& update = at.inputs[1];
  if (at.wants(1))
    at.give(1, ops::make_view(at.cotangent(), update.shape(), at.primitive<SliceUpdate>().region, {}));
  if (at.wants(0)) at.give(0, again(at.node, {at.cotangent(), zeros_like(update)})[0]);
}

ArrayList batch_slice_update(const Batch& at) {
  const SliceUpdate update{for_each_example(at.primitive<SliceUpdate>().region, at.node.size, at)};
  return {make(update, at.node.dtype, at.with_axis(at.node.shape), at.spread())};
}

/// The axes of a reduction, and the shape of its result if it keeps them.
struct Reduced {
  explicit Reduced(const Site& at) : kept(at.inputs[0].shape()) {
    for (size_t axis = 0; axis < kept.size(); ++axis) {
      if (!ops::has_axis(at.primitive<Reduce>().axes, axis)) continue;
      axes.push_back(static_cast<int>(axis));
      kept[axis] = 1;
    }
  }
  Axes axes;
  Shape kept;
};

/// A product as a tree of multiplications, whose derivatives of every order are right at zeros.
ArrayFunction product_as_tree(const Site& at) {
  return [&at](const ArrayList& inputs) {
    return ArrayList{
        reshape(ops::product_by_parts(inputs[0], at.primitive<Reduce>().axes, {}), at.node.shape)};
  };
}

/// Where the extreme is, and in how many places: they share its derivative equally.
std::pair<array, array> ties(const array& input, const array& extreme, const Reduced& reduced) {
  const array chosen = input == reshape(extreme, reduced.kept);
  return {chosen, sum(astype(chosen, input.dtype()), reduced.axes, true)};
}

void pull_reduce(const Backward& at) {
  const Reducer reducer = at.primitive<Reduce>().reducer;
  if (reducer == Reducer::Prod) return pull_through(product_as_tree(at), at);
  const Reduced reduced(at);
  const array t = reshape(at.cotangent(), reduced.kept);
  if (reducer == Reducer::Sum) return at.give(0, broadcast_to(t, at.inputs[0].shape()));
  const auto [chosen, count] = ties(at.inputs[0], at.outputs[0], reduced);
  at.give(0, where(chosen, t / count, array(0, t.dtype())));
}

MaybeArrays push_reduce(const Forward& at) {
  const Reducer reducer = at.primitive<Reduce>().reducer;
  if (reducer == Reducer::Sum) return push_linear(at);
  if (reducer == Reducer::Prod) return push_through(product_as_tree(at), at);
  const Reduced reduced(at);
  const auto [chosen, count] = ties(at.inputs[0], at.outputs[0], reduced);
  const array total = sum(where(chosen, *at.tangents[0], array(0, at.node.dtype)), reduced.axes, true);
  return {reshape(total / count, at.node.shape)};
}

ArrayList batch_reduce(const Batch& at) {
  Reduce reduce = at.primitive<Reduce>();
  reduce.axes <<= 1;
  return {make(reduce, at.node.dtype, at.with_axis(at.node.shape), at.inputs)};
}

}  // namespace

const Rules kViewRules{pull_view, push_view, batch_view};
const Rules kConcatenateRules{pull_concatenate, push_linear, batch_concatenate};
const Rules kSliceUpdateRules{pull_slice_update, push_linear, batch_slice_update};
const Rules kReduceRules{pull_reduce, push_reduce, batch_reduce};

}  // namespace wootz::transforms
