#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernel/families.h"
#include "ops/common.h"
#include "transforms/cotangent.h"
#include "wootz/transforms.h"

// A rule is written with ordinary ops, which is what makes the transforms compose. While it runs,
// the default stream is that of the node.
namespace wootz::transforms {

using MaybeArrays = std::vector<std::optional<array>>;

/// One use of a primitive, without its results.
struct Site {
  template <class P>
  const P& primitive() const {
    return std::get<P>(node.primitive);
  }
  template <class Parameters>
  const Parameters& family() const {
    return std::get<Parameters>(primitive<primitive::Call>().family->parameters);
  }

  /// Only its primitive, dtype, shape and stream may be read.
  const Node& node;
  ArrayList inputs;
};

/// What a reverse rule is given. At least one output has a cotangent.
struct Backward : Site {
  bool wants(size_t input) const { return targets[input] != nullptr; }
  const array& cotangent() const { return *cotangents[0]; }
  /// Adds to an input's cotangent. `value` is summed over the axes that the input is broadcast
  /// along, and cast.
  void give(size_t input, const array& value) const { targets[input]->add(value); }

  ArrayList outputs;
  MaybeArrays cotangents;
  SmallVector<Cotangent*> targets;
  /// For the operands of a product: whether each is a transpose of what was stored.
  std::array<bool, 2> transposed{};
};

/// What a forward rule is given. At least one input has a tangent. The tangents that it returns
/// are broadcast and cast to fit the outputs.
struct Forward : Site {
  array tangent_or_zeros(size_t input) const {
    return tangents[input] ? *tangents[input] : zeros_like(inputs[input]);
  }

  ArrayList outputs;
  MaybeArrays tangents;
};

/// What a batching rule is given. Batched inputs, at least one, and all the results that it
/// returns have a further first axis, of length `size`, which is not 0.
struct Batch : Site {
  /// An input with that axis, whether or not it is batched.
  array spread(size_t input) const;
  ArrayList spread() const;
  /// A batched array with axes added after the first, so that it broadcasts with the batched result.
  array aligned(const array& a) const;
  /// 0 to `size - 1` along the first of `rank` axes.
  array example_numbers(int rank) const;
  /// `shape` with that axis in front.
  Shape with_axis(Shape shape) const {
    shape.insert_at(0, size);
    return shape;
  }

  SmallVector<bool> batched;
  int64_t size;
};

struct Rules {
  void (*pull)(const Backward&) = nullptr;
  MaybeArrays (*push)(const Forward&) = nullptr;
  ArrayList (*batch)(const Batch&) = nullptr;
};

/// Throws std::logic_error for a primitive that has none.
const Rules& rules_for(const Node& node);
/// The primitives, elementwise ops and kernel families that have no rules.
std::vector<std::string> primitives_without_rules();

extern const Rules kElementwiseRules, kReduceRules, kViewRules, kConcatenateRules, kSliceUpdateRules,
    kGatherRules, kMatmulRules, kScanRules, kSortRules, kSearchRules, kScatterRules, kFourierRules,
    kConvolutionRules, kAttentionRules, kDequantizeRules, kHadamardRules, kFactorRules, kReinterpretRules,
    kCustomKernelRules, kCollectiveRules;
bool has_derivative(Op op);
/// Whether a product has only its two operands. Its reverse rule may then be given them unbroadcast.
bool is_plain_product(const Node& node);
std::optional<array> extra_of(const Site& product, primitive::Matmul::Extra extra);
void pull_quantized_product(const Backward& at);
MaybeArrays push_quantized_product(const Forward& at);

/// The results of the primitive of `node` on other inputs of the same shapes.
ArrayList again(const Node& node, const ArrayList& inputs);
/// One node of `primitive`, on the default stream.
array make(Primitive primitive, Dtype dtype, Shape shape, const ArrayList& inputs);
/// `sum + term`, where a missing sum is zero.
void accumulate(std::optional<array>& sum, const array& term);

// Rules that serve many primitives.

/// For a primitive whose results are integers.
void pull_nothing(const Backward& at);
MaybeArrays push_nothing(const Forward& at);
/// For a primitive that is linear in all its float inputs together.
MaybeArrays push_linear(const Forward& at);
/// For one that is linear in each of them apart.
MaybeArrays push_multilinear(const Forward& at);
/// Runs the examples one by one.
ArrayList batch_by_loop(const Batch& at);
/// For a primitive whose inputs and results all have independent examples on their first axis.
ArrayList batch_by_folding(const Batch& at);
/// The derivatives of `equivalent`, which gives the first of the primitive's results from other ops.
void pull_through(const ArrayFunction& equivalent, const Backward& at);
MaybeArrays push_through(const ArrayFunction& equivalent, const Forward& at);

}  // namespace wootz::transforms
