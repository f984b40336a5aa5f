// Ops that leave values as they are, and speak only to the transforms or to evaluation.

#include "ops/common.h"
#include "runtime/trace.h"
#include "wootz/transforms.h"

namespace wootz {

array stop_gradient(const array& a, Where /*s*/) {
  // A function of no arguments, whose rules there is therefore never a reason to call.
  static const auto kConstant = std::make_shared<const CustomRules>(CustomRules{
      .vjp = [](auto&&...) { return ArrayList(); }, .jvp = [](auto&&...) { return ArrayList(); }});
  return runtime::Trace::active() ? runtime::Trace::mark({}, {a}, kConstant)[0] : a;
}

array with_derivatives_of(const array& value, const array& surrogate) {
  static const auto kPassOn = std::make_shared<const CustomRules>(
      CustomRules{.vjp = [](auto&&, const ArrayList& cotangents, auto&&) { return cotangents; },
                  .jvp = [](auto&&, const ArrayList& tangents) { return tangents; }});
  return runtime::Trace::mark({surrogate}, {value}, kPassOn)[0];
}

ArrayList depends(const ArrayList& inputs, const ArrayList& dependencies) {
  SmallVector<Node*> nodes{nullptr};
  for (const array& each : dependencies) nodes.push_back(each.node());
  ArrayList outputs;
  for (const array& each : inputs) {
    nodes[0] = each.node();
    outputs.push_back(make_array(primitive::View{{row_major_strides(each.shape())}}, each.dtype(),
                                 each.shape(), each.node()->stream, nodes));
  }
  return outputs;
}

}  // namespace wootz
