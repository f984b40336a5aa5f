#include "wootz/random.h"

#include "bindings.h"
#include "random_state.h"

namespace wootz::python {
namespace {

using random::Key;

#define WOOTZ_KEY "key"_a = nb::none(), "stream"_a = nb::none()

/// A number keeps all the digits that `dtype` can hold.
array parameter(nb::handle given, std::optional<Dtype> dtype) {
  return dtype == float64 ? to_operand(given, float64) : to_array(given);
}

std::optional<array> optional_parameter(nb::handle given, std::optional<Dtype> dtype) {
  return given.is_none() ? std::nullopt : std::optional(parameter(given, dtype));
}

void bind_keys(nb::module_& module) {
  module.def("key", random::key, "seed"_a, "The key of a 64-bit seed.");
  module.def("seed", random::seed, "seed"_a, "Seeds the calling thread's own key.");
  module.def("split", random::split, "key"_a, "num"_a = 2, "stream"_a = nb::none(),
             "`num` new keys, as rows.");
  const auto check = [](int64_t index) {
    if (index != 0 && index != -1) throw nb::index_error("the random state has one key");
  };
  nb::class_<RandomState>(module, "RandomState",
                          "A list of one item: the key of whichever thread looks at it.")
      .def("__len__", [](RandomState) { return 1; })
      .def("__iter__", [](RandomState) { return nb::iter(nb::make_tuple(random::state())); })
      .def("__getitem__",
           [check](RandomState, int64_t index) {
             check(index);
             return random::state();
           })
      .def("__setitem__", [check](RandomState, int64_t index, const array& key) {
        check(index);
        random::set_state(key);
      });
  module.attr("state") = RandomState{};
}

}  // namespace

void bind_random(nb::module_& core) {
  nb::module_ module = core.def_submodule(
      "random", "MLX's random streams. Without a `key`, a function splits one off the calling thread's own.");
  bind_keys(module);
  const auto shape = "shape"_a = nb::tuple();
  const auto floats = "dtype"_a.none() = float32;
  using Type = std::optional<Dtype>;

  module.def(
      "uniform",
      [](nb::handle low, nb::handle high, const Shape& shape, Type dtype, Key key, Where s) {
        return random::uniform(parameter(low, dtype), parameter(high, dtype), shape, dtype.value_or(float32),
                               key, s);
      },
      "low"_a = 0, "high"_a = 1, shape, floats, WOOTZ_KEY,
      "Values from `low` to `high`, which only rounding can reach.");
  module.def(
      "randint",
      [](const ArrayLike& low, const ArrayLike& high, const Shape& shape, Type dtype, Key key, Where s) {
        return random::randint(low, high, shape, dtype.value_or(int32), key, s);
      },
      "low"_a, "high"_a, shape, "dtype"_a.none() = int32, WOOTZ_KEY, "Integers from `low` to below `high`.");
  module.def(
      "normal",
      [](const Shape& shape, Type dtype, nb::handle loc, nb::handle scale, Key key, Where s) {
        return random::normal(shape, dtype.value_or(float32), optional_parameter(loc, dtype),
                              optional_parameter(scale, dtype), key, s);
      },
      shape, floats, "loc"_a = nb::none(), "scale"_a = nb::none(), WOOTZ_KEY,
      "Normal values with mean `loc` and standard deviation `scale`.");
  module.def(
      "truncated_normal",
      [](nb::handle lower, nb::handle upper, const std::optional<Shape>& shape, Type dtype, Key key,
         Where s) {
        return random::truncated_normal(parameter(lower, dtype), parameter(upper, dtype), shape,
                                        dtype.value_or(float32), key, s);
      },
      "lower"_a, "upper"_a, "shape"_a = nb::none(), floats, WOOTZ_KEY,
      "Standard normal values between the bounds.");
  module.def(
      "multivariate_normal",
      [](const ArrayLike& mean, const ArrayLike& cov, const Shape& shape, Type dtype, Key key, Where s) {
        return random::multivariate_normal(mean, cov, shape, dtype.value_or(float32), key, s);
      },
      "mean"_a, "cov"_a, shape, floats, WOOTZ_KEY,
      "Normal vectors with a mean (..., n) and a positive semidefinite covariance (..., n, n).");
  module.def(
      "bernoulli",
      [](const ArrayLike& p, const std::optional<Shape>& shape, Key key, Where s) {
        return random::bernoulli(p, shape, key, s);
      },
      "p"_a = 0.5, "shape"_a = nb::none(), WOOTZ_KEY, "True with probability `p`.");
  module.def(
      "gumbel",
      [](const Shape& shape, Type dtype, Key key, Where s) {
        return random::gumbel(shape, dtype.value_or(float32), key, s);
      },
      shape, floats, WOOTZ_KEY, "Standard Gumbel values.");
  module.def(
      "laplace",
      [](const Shape& shape, Type dtype, double loc, double scale, Key key, Where s) {
        return random::laplace(shape, dtype.value_or(float32), loc, scale, key, s);
      },
      shape, floats, "loc"_a = 0.0, "scale"_a = 1.0, WOOTZ_KEY, "Laplace values around `loc`.");
  module.def("categorical", random::categorical, "logits"_a, "axis"_a = -1, "shape"_a = nb::none(),
             "num_samples"_a = nb::none(), WOOTZ_KEY,
             "Positions along `axis`, drawn with the probabilities `softmax(logits)`.\n\n"
             "The other axes broadcast to `shape`; or `num_samples` adds a last axis of that many draws.");
  module.def(
      "permutation",
      [](nb::handle x, int axis, Key key, Where s) {
        if (as_array(x) != nullptr || !as_scalar(x)) return random::permutation(to_array(x), axis, key, s);
        int64_t count = 0;
        if (!nb::try_cast(x, count)) throw nb::type_error("permutation: expected an integer or an array");
        return random::permutation(count, key, s);
      },
      "x"_a, "axis"_a = 0, WOOTZ_KEY, "An array shuffled along `axis`, or `arange(x)` shuffled.");
}

}  // namespace wootz::python
