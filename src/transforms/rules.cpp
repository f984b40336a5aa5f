// The table from primitives to their rules, and the rules that many share.

#include "transforms/rules.h"

#include "graph/tape.h"
#include "ops/call.h"

namespace wootz::transforms {
namespace {

/// For a primitive whose results are integers.
constexpr Rules kDiscrete{pull_nothing, push_nothing, batch_by_loop};
/// For one that is never a step of a tape: it has no inputs, or a tape sees its call instead.
constexpr const Rules* kNeverAStep = &kDiscrete;

template <class T>
constexpr const Rules* kRulesOf = nullptr;
// clang-format off
template <> constexpr const Rules* kRulesOf<primitive::Data>        = kNeverAStep;
template <> constexpr const Rules* kRulesOf<primitive::Constant>    = kNeverAStep;
template <> constexpr const Rules* kRulesOf<primitive::Iota>        = kNeverAStep;
template <> constexpr const Rules* kRulesOf<primitive::Part>        = kNeverAStep;
template <> constexpr const Rules* kRulesOf<primitive::Elementwise> = &kElementwiseRules;
template <> constexpr const Rules* kRulesOf<primitive::Reduce>      = &kReduceRules;
template <> constexpr const Rules* kRulesOf<primitive::View>        = &kViewRules;
template <> constexpr const Rules* kRulesOf<primitive::Concatenate> = &kConcatenateRules;
template <> constexpr const Rules* kRulesOf<primitive::SliceUpdate> = &kSliceUpdateRules;
template <> constexpr const Rules* kRulesOf<primitive::Matmul>      = &kMatmulRules;
template <> constexpr const Rules* kRulesOf<primitive::Gather>      = &kGatherRules;
template <> constexpr const Rules* kRulesOf<family::Scan>           = &kScanRules;
template <> constexpr const Rules* kRulesOf<family::Sort>           = &kSortRules;
template <> constexpr const Rules* kRulesOf<family::Search>         = &kSearchRules;
template <> constexpr const Rules* kRulesOf<family::Scatter>        = &kScatterRules;
template <> constexpr const Rules* kRulesOf<family::Nonzero>        = &kDiscrete;
template <> constexpr const Rules* kRulesOf<family::Fourier>        = &kFourierRules;
template <> constexpr const Rules* kRulesOf<family::Convolution>    = &kConvolutionRules;
template <> constexpr const Rules* kRulesOf<family::Attention>      = &kAttentionRules;
template <> constexpr const Rules* kRulesOf<family::Dequantize>     = &kDequantizeRules;
template <> constexpr const Rules* kRulesOf<family::Hadamard>       = &kHadamardRules;
template <> constexpr const Rules* kRulesOf<family::Factor>         = &kFactorRules;
template <> constexpr const Rules* kRulesOf<family::Reinterpret>    = &kReinterpretRules;
template <> constexpr const Rules* kRulesOf<family::Custom>         = &kCustomKernelRules;
template <> constexpr const Rules* kRulesOf<family::Collective>     = &kCollectiveRules;
// clang-format on

/// The rules of each alternative of a variant, in order.
template <class... Alternatives>
constexpr auto table_of(const std::variant<Alternatives...>* /*variant*/) {
  return std::array<const Rules*, sizeof...(Alternatives)>{kRulesOf<Alternatives>...};
}
constexpr auto kPrimitives = table_of(static_cast<const Primitive*>(nullptr));
constexpr auto kFamilies = table_of(static_cast<const decltype(Family::parameters)*>(nullptr));

bool complete(const Rules* rules) {
  return rules != nullptr && rules->pull != nullptr && rules->push != nullptr && rules->batch != nullptr;
}

/// `equivalent` as a function of the inputs numbered `chosen` alone.
ArrayFunction restricted(const ArrayFunction& equivalent, const Site& at, const Axes& chosen) {
  return [&](const ArrayList& values) {
    ArrayList inputs = at.inputs;
    for (size_t i = 0; i < chosen.size(); ++i) inputs[chosen[i]] = values[i];
    return equivalent(inputs);
  };
}

}  // namespace

const Rules& rules_for(const Node& node) {
  const auto* call = node.as<primitive::Call>();
  const Rules* rules =
      call != nullptr ? kFamilies[call->family->parameters.index()] : kPrimitives[node.primitive.index()];
  if (!complete(rules)) {
    fail<std::logic_error>("{} has no rules for the transforms",
                           call != nullptr ? name_of(*call->family) : "a primitive");
  }
  return *rules;
}

std::vector<std::string> primitives_without_rules() {
  std::vector<std::string> missing;
  for (size_t i = 0; i < kPrimitives.size(); ++i) {
    if (!complete(kPrimitives[i]) && i != Primitive(primitive::Call{}).index())
      missing.push_back(fmt::format("primitive {}", i));
  }
  for (size_t i = 0; i < kFamilies.size(); ++i) {
    if (!complete(kFamilies[i])) missing.push_back(fmt::format("family {}", i));
  }
  for (size_t i = 0; i < std::size(kOps); ++i) {
    if (!has_derivative(static_cast<Op>(i))) missing.emplace_back(kOps[i].name);
  }
  return missing;
}

array Batch::spread(size_t input) const {
  return batched[input] ? inputs[input] : broadcast_to(inputs[input], with_axis(inputs[input].shape()));
}

ArrayList Batch::spread() const {
  ArrayList all;
  for (size_t i = 0; i < inputs.size(); ++i) all.push_back(spread(i));
  return all;
}

array Batch::aligned(const array& a) const {
  Shape shape = a.shape();
  while (shape.size() <= node.shape.size()) shape.insert_at(1, 1);
  return reshape(a, shape);
}

array Batch::example_numbers(int rank) const { return reshape(arange(size), with_axis(Shape(rank - 1, 1))); }

array make(Primitive primitive, Dtype dtype, Shape shape, const ArrayList& inputs) {
  SmallVector<Node*> nodes;
  for (const array& each : inputs) nodes.push_back(each.node());
  return make_array(std::move(primitive), dtype, std::move(shape), to_stream({}), nodes);
}

ArrayList again(const Node& node, const ArrayList& inputs) {
  return results_of(make(node.primitive, node.dtype, node.shape, inputs));
}

void accumulate(std::optional<array>& sum, const array& term) { sum = sum ? add(*sum, term) : term; }

void pull_nothing(const Backward& /*at*/) {}
MaybeArrays push_nothing(const Forward& /*at*/) { return {}; }

MaybeArrays push_linear(const Forward& at) {
  ArrayList inputs = at.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_inexact(inputs[i].dtype())) inputs[i] = at.tangent_or_zeros(i);
  }
  return {again(at.node, inputs)[0]};
}

MaybeArrays push_multilinear(const Forward& at) {
  std::optional<array> sum;
  for (size_t i = 0; i < at.inputs.size(); ++i) {
    if (!at.tangents[i]) continue;
    ArrayList inputs = at.inputs;
    inputs[i] = *at.tangents[i];
    accumulate(sum, again(at.node, inputs)[0]);
  }
  return {sum};
}

ArrayList batch_by_loop(const Batch& at) {
  std::vector<ArrayList> examples;
  for (int64_t example = 0; example < at.size; ++example) {
    ArrayList inputs = at.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!at.batched[i]) continue;
      Shape shape = inputs[i].shape();
      shape.erase_at(0);
      inputs[i] = as_strided(inputs[i], shape, row_major_strides(shape), example * element_count(shape));
    }
    const ArrayList results = again(at.node, inputs);
    examples.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) examples[i].push_back(results[i]);
  }
  ArrayList stacked;
  for (const ArrayList& each : examples) stacked.push_back(stack(each));
  return stacked;
}

ArrayList batch_by_folding(const Batch& at) {
  const auto& call = at.primitive<primitive::Call>();
  ArrayList inputs = at.spread();
  for (array& each : inputs) each = flatten(each, 0, 1);
  std::vector<primitive::Result> results = call.parts;
  if (results.empty()) results.push_back({at.node.dtype, at.node.shape});
  for (primitive::Result& each : results) each.shape[0] *= at.size;
  ArrayList outputs = ops::call("vmap", call.family, inputs, results, {});
  for (array& each : outputs) each = unflatten(each, 0, {at.size, -1});
  return outputs;
}

void pull_through(const ArrayFunction& equivalent, const Backward& at) {
  Axes chosen;
  ArrayList primals;
  for (size_t i = 0; i < at.inputs.size(); ++i) {
    if (!at.wants(i)) continue;
    chosen.push_back(static_cast<int>(i));
    primals.push_back(at.inputs[i]);
  }
  ArrayList cotangents;
  const ArrayFunction varying = restricted(equivalent, at, chosen);
  const auto fun = [&](const ArrayList& values) {
    ArrayList outputs = varying(values);
    for (size_t i = 0; i < outputs.size(); ++i)
      cotangents.push_back(at.cotangents[i] ? *at.cotangents[i] : zeros_like(outputs[i]));
    return outputs;
  };
  const ArrayList gradients = vjp(fun, primals, cotangents).second;
  for (size_t i = 0; i < chosen.size(); ++i) at.give(chosen[i], gradients[i]);
}

MaybeArrays push_through(const ArrayFunction& equivalent, const Forward& at) {
  Axes chosen;
  ArrayList primals, tangents;
  for (size_t i = 0; i < at.inputs.size(); ++i) {
    if (!at.tangents[i]) continue;
    chosen.push_back(static_cast<int>(i));
    primals.push_back(at.inputs[i]);
    tangents.push_back(*at.tangents[i]);
  }
  const ArrayList results = jvp(restricted(equivalent, at, chosen), primals, tangents).second;
  return {results.begin(), results.end()};
}

}  // namespace wootz::transforms
