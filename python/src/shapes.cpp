// The ops that make arrays, view them and put them together.

#include "bindings.h"
#include "refuse.h"

namespace wootz::python {
namespace {

using OptionalDtype = std::optional<Dtype>;

/// `f(2, 3)` and `f((2, 3))` both mean (2, 3).
template <class Integers>
Integers spread_or_packed(const nb::args& args) {
  Integers values;
  if (!nb::try_cast(args.size() == 1 ? nb::handle(args[0]) : nb::handle(args), values)) {
    refuse<nb::type_error>("expected integers, or one sequence of them, got {}", nb::repr(args).c_str());
  }
  return values;
}

Scalar step_of(nb::handle step) {
  return step.is_none() ? 1 : cast_for<Scalar>("arange", "a number as the step", step);
}

void bind_creation(nb::module_& module) {
  for (const auto& [name, value] : {std::pair<std::string, int>{"zeros", 0}, {"ones", 1}, {"empty", 0}}) {
    const std::string summary = value == 0 ? "An array of zeros" : "An array of ones";
    module.def(
        name.c_str(),
        [value = value](const Shape& shape, OptionalDtype dtype, Where s) {
          return full(shape, value, dtype.value_or(float32), s);
        },
        "shape"_a, "dtype"_a.none() = float32, WOOTZ_STREAM, (summary + ".").c_str());
    module.def((name + "_like").c_str(),
               [value = value](const ArrayLike& a, OptionalDtype dtype, Where s) {
                 return full(a->shape(), value, dtype.value_or(a->dtype()), s);
               },
               "a"_a, "dtype"_a = nb::none(), WOOTZ_STREAM,
               (summary + ", with the shape and dtype of `a`.").c_str());
  }
  module.def(
      "full",
      [](const Shape& shape, nb::handle values, OptionalDtype dtype, Where s) {
        return full(shape, to_array(values, dtype), s);
      },
      "shape"_a, "vals"_a, "dtype"_a = nb::none(), WOOTZ_STREAM,
      "An array of `vals`, broadcast to the shape.");
  module.def(
      "full_like",
      [](const ArrayLike& a, nb::handle values, OptionalDtype dtype, Where s) {
        return full(a->shape(), to_array(values, dtype.value_or(a->dtype())), s);
      },
      "a"_a, "vals"_a, "dtype"_a = nb::none(), WOOTZ_STREAM,
      "An array of `vals`, with the shape and dtype of `a`.");
  module.def(
      "arange",
      [](Scalar start, Scalar stop, nb::handle step, OptionalDtype dtype, Where s) {
        return arange(start, stop, step_of(step), dtype, s);
      },
      "start"_a, "stop"_a, "step"_a = nb::none(), "dtype"_a = nb::none(), WOOTZ_STREAM,
      "Numbers from `start` up to, but without, `stop`.");
  module.def(
      "arange",
      [](Scalar stop, nb::handle step, OptionalDtype dtype, Where s) {
        return arange(0, stop, step_of(step), dtype, s);
      },
      "stop"_a, "step"_a = nb::none(), "dtype"_a = nb::none(), WOOTZ_STREAM);
  module.def(
      "linspace",
      [](double start, double stop, int64_t num, bool endpoint, OptionalDtype dtype, Where s) {
        const double last = endpoint || num < 1 ? stop : stop - (stop - start) / static_cast<double>(num);
        return linspace(start, last, num, dtype.value_or(float32), s);
      },
      "start"_a, "stop"_a, "num"_a = 50, "endpoint"_a = true, "dtype"_a.none() = float32,
      "stream"_a = nb::none(),
      "`num` evenly spaced numbers from `start` on. With `endpoint`, the last is `stop`.");
  module.def(
      "linspace",
      [](double start, double stop, int64_t num, OptionalDtype dtype, Where s) {
        return linspace(start, stop, num, dtype.value_or(float32), s);
      },
      "start"_a, "stop"_a, "num"_a = 50, "dtype"_a.none() = float32, "stream"_a = nb::none());
  for (const auto& [name, op, summary] :
       {std::tuple{"eye", &eye, "Ones on diagonal `k`."}, {"tri", &tri, "Ones on and below diagonal `k`."}}) {
    module.def(
        name,
        [op = op](int64_t n, std::optional<int64_t> m, int64_t k, OptionalDtype dtype, Where s) {
          return op(n, m.value_or(n), k, dtype.value_or(float32), s);
        },
        "n"_a, "m"_a = nb::none(), "k"_a = 0, "dtype"_a.none() = float32, WOOTZ_STREAM, summary);
  }
  module.def(
      "identity",
      [](int64_t n, OptionalDtype dtype, Where s) { return eye(n, n, 0, dtype.value_or(float32), s); }, "n"_a,
      "dtype"_a.none() = float32, WOOTZ_STREAM, "The identity matrix.");
  module.def("tril", &tril, "x"_a, "k"_a = 0, WOOTZ_STREAM, "Zeros everything above diagonal `k`.");
  module.def("triu", &triu, "x"_a, "k"_a = 0, WOOTZ_STREAM, "Zeros everything below diagonal `k`.");
}

void bind_views(nb::module_& module, nb::class_<array>& type) {
  module.def("reshape", &reshape, "a"_a, "shape"_a, WOOTZ_STREAM,
             "The same elements in another shape. One length may be -1.");
  type.def(
      "reshape",
      [](const array& a, const nb::args& shape, Where s) {
        return reshape(a, spread_or_packed<Shape>(shape), s);
      },
      "shape"_a, "stream"_a = nb::none(),
      "The same elements in another shape, given as one sequence or as several lengths.");
  module.def("transpose", &transpose, "a"_a, "axes"_a = nb::none(), WOOTZ_STREAM,
             "The axes in another order; reversed if none is given.");
  type.def(
      "transpose",
      [](const array& a, const nb::args& axes, Where s) {
        return transpose(a, axes.empty() ? std::nullopt : spread_or_packed<std::optional<Axes>>(axes), s);
      },
      "axes"_a, "stream"_a = nb::none(),
      "The axes in another order, given as one sequence or one by one; reversed if none is given.");
  module.attr("permute_dims") = module.attr("transpose");
  module.def("flatten", &flatten, "a"_a, "start_axis"_a = 0, "end_axis"_a = -1, WOOTZ_STREAM,
             "Merges a range of axes, both ends included.");
  module.def("unflatten", &unflatten, "a"_a, "axis"_a, "shape"_a, WOOTZ_STREAM,
             "Splits one axis into several.");
  module.def("squeeze", &squeeze, "a"_a, "axis"_a = nb::none(), WOOTZ_STREAM, "Drops axes of length 1.");
  module.def("expand_dims", &expand_dims, "a"_a, "axis"_a, WOOTZ_STREAM, "Adds axes of length 1.");
  module.def("swapaxes", &swapaxes, "a"_a, "axis1"_a, "axis2"_a, WOOTZ_STREAM, "Exchanges two axes.");
  module.def("moveaxis", &moveaxis, "a"_a, "source"_a, "destination"_a, WOOTZ_STREAM, "Moves one axis.");
  module.def("flip", &flip, "a"_a, "axis"_a = nb::none(), WOOTZ_STREAM,
             "Reverses axes; all of them if none is given.");
  module.def(
      "broadcast_to",
      [](const ArrayLike& a, const Shape& shape, Where s) { return broadcast_to(a, shape, s); }, "a"_a,
      "shape"_a, WOOTZ_STREAM, "`a` repeated to the shape, without a copy.");
  module.def(
      "broadcast_arrays",
      [](const nb::args& arrays, Where s) { return broadcast_arrays(to_arrays(arrays), s); }, "arrays"_a,
      "stream"_a = nb::none(), "The arrays, each broadcast to their common shape.");
  module.def(
      "broadcast_shapes",
      [](const nb::args& shapes) {
        Shape common;
        for (const nb::handle each : shapes)
          common =
              broadcast_shapes(common, spread_or_packed<Shape>(nb::borrow<nb::args>(nb::make_tuple(each))));
        return common;
      },
      "shapes"_a, "The shape that all the given ones broadcast to.");
  module.def(
      "as_strided",
      [](const array& a, const std::optional<Shape>& shape, const std::optional<Strides>& strides,
         int64_t offset, Where s) {
        return as_strided(a, shape.value_or(a.shape()),
                          strides.value_or(row_major_strides(shape.value_or(a.shape()))), offset, s);
      },
      "a"_a, "shape"_a = nb::none(), "strides"_a = nb::none(), "offset"_a = 0, WOOTZ_STREAM,
      "A view with any strides over the row-major elements of `a`.");
  module.def(
      "contiguous", [](const array& a, bool, Where s) { return contiguous(a, s); }, "a"_a,
      "allow_col_major"_a = false, WOOTZ_STREAM, "The same values, stored row-major.");
}

void bind_assembly(nb::module_& module) {
  module.def(
      "concatenate",
      [](nb::handle given, std::optional<int> axis, Where s) {
        std::vector<array> arrays = to_arrays(given);
        for (array& each : arrays) each = axis ? each : flatten(each, 0, -1, s);
        return concatenate(arrays, axis.value_or(0), s);
      },
      "arrays"_a, "axis"_a.none() = 0, WOOTZ_STREAM, "Joins arrays along an axis; flattened if it is None.");
  module.attr("concat") = module.attr("concatenate");
  module.def(
      "stack", [](nb::handle arrays, int axis, Where s) { return stack(to_arrays(arrays), axis, s); },
      "arrays"_a, "axis"_a = 0, WOOTZ_STREAM, "Joins arrays of one shape along a new axis.");
  module.def("split", nb::overload_cast<const array&, int64_t, int, Where>(&split), "a"_a,
             "indices_or_sections"_a, "axis"_a = 0, WOOTZ_STREAM,
             "Cuts an axis into equal parts, or at the given positions.");
  module.def("split", nb::overload_cast<const array&, const Shape&, int, Where>(&split), "a"_a,
             "indices_or_sections"_a, "axis"_a = 0, WOOTZ_STREAM);
  module.def("tile", &tile, "a"_a, "reps"_a, WOOTZ_STREAM, "The whole array, repeated along each axis.");
  module.def("repeat", &repeat, "array"_a, "repeats"_a, "axis"_a = nb::none(), WOOTZ_STREAM,
             "Each element, repeated along an axis.");
  module.def(
      "take",
      [](const array& a, const ArrayLike& indices, std::optional<int> axis, Where s) {
        return take(a, indices, axis, s);
      },
      "a"_a, "indices"_a, "axis"_a = nb::none(), WOOTZ_STREAM,
      "The elements at `indices` along an axis, or of the flattened array.");
}

}  // namespace

void bind_shapes(nb::module_& module, nb::class_<array>& type) {
  bind_creation(module);
  bind_views(module, type);
  bind_assembly(module);
  for (const char* name : {"flatten", "moveaxis", "split", "squeeze", "swapaxes"})
    also_method(module, type, name);
}

}  // namespace wootz::python
