#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "wootz/ops.h"

// Functions of functions. They compose in any order and to any depth. Arrays that are neither real
// nor complex floats have no derivatives: theirs are zeros.
namespace wootz {

using ArrayList = std::vector<array>;
using ArrayFunction = std::function<ArrayList(const ArrayList&)>;

/// The outputs of `fun`, and the product of `cotangents` with its Jacobian.
std::pair<ArrayList, ArrayList> vjp(const ArrayFunction& fun, const ArrayList& primals,
                                    const ArrayList& cotangents);
/// The outputs of `fun`, and the product of its Jacobian with `tangents`.
std::pair<ArrayList, ArrayList> jvp(const ArrayFunction& fun, const ArrayList& primals,
                                    const ArrayList& tangents);

/// The function that gives the outputs of `fun`, and the gradients of the first of them, a real
/// scalar, with respect to the arguments `argnums`: all of them if it is left out.
std::function<std::pair<ArrayList, ArrayList>(const ArrayList&)> value_and_grad(
    ArrayFunction fun, std::optional<Axes> argnums = {});
ArrayFunction grad(ArrayFunction fun, std::optional<Axes> argnums = {});
std::function<array(const array&)> grad(std::function<array(const array&)> fun);

/// For each array, the axis that is mapped over, or nothing if it is the same for every example.
using MappedAxes = std::vector<std::optional<int>>;
/// `fun`, applied to each slice of its arguments. Empty axes mean axis 0 of every array.
ArrayFunction vmap(ArrayFunction fun, MappedAxes in_axes = {}, MappedAxes out_axes = {});
/// One call of that function. `out_axes` is read only once `fun` has returned.
ArrayList vmap_call(const ArrayFunction& fun, const ArrayList& inputs, const MappedAxes& in_axes,
                    const MappedAxes& out_axes);

/// The same values, which the derivatives treat as constant.
array stop_gradient(const array& a, Where s = {});
/// The same values as `inputs`. Evaluating one of them evaluates `dependencies` too.
ArrayList depends(const ArrayList& inputs, const ArrayList& dependencies);

/// What the transforms use in place of a function's body. Any may be left empty.
struct CustomRules {
  /// Gives a cotangent for each primal.
  std::function<ArrayList(const ArrayList& primals, const ArrayList& cotangents, const ArrayList& outputs)>
      vjp;
  /// Gives a tangent for each output.
  std::function<ArrayList(const ArrayList& primals, const ArrayList& tangents)> jvp;
  /// Gives the outputs for all examples, and the axis of each that runs over them.
  std::function<std::pair<ArrayList, MappedAxes>(const ArrayList& inputs, const MappedAxes& axes)> vmap;
};
/// `outputs`, which were computed from `inputs`, with `rules` for how they depend on them.
ArrayList with_rules(const ArrayList& inputs, const ArrayList& outputs, CustomRules rules);
ArrayFunction custom_function(ArrayFunction fun, CustomRules rules);
/// `value`, with the derivatives of `surrogate`, which has its shape and need never be computed.
array with_derivatives_of(const array& value, const array& surrogate);

/// `fun`, whose intermediate values the gradient computes again and so need not be kept.
ArrayFunction checkpoint(ArrayFunction fun);

/// `fun`, called once for each signature of its arguments and replayed after that. With
/// `shapeless`, one call serves other shapes too if `fun` is elementwise.
ArrayFunction compile(ArrayFunction fun, bool shapeless = false);
/// While this is off, compiled functions simply call what they wrap. `WOOTZ_COMPILE=0` starts so.
void enable_compile();
void disable_compile();
bool compile_enabled();

/// The recordings of one compiled function, for callers whose arguments are more than arrays.
class CompileCache {
 public:
  struct Result {
    ArrayList outputs;
    /// Whatever else the caller must know about the call. A replay gives it back.
    std::shared_ptr<const void> note;
    /// False if the call had effects that a replay would lack.
    bool repeatable = true;
  };

  explicit CompileCache(bool shapeless);
  ~CompileCache();

  /// Replays the recording for `key` and the signature of `inputs`, or makes it by calling `fun`.
  Result call(std::string key, const ArrayList& inputs, const std::function<Result(const ArrayList&)>& fun);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace wootz
