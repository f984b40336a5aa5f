// The functions that read and write at positions, and `array.at`.

#include "wootz/indexing.h"

#include "bindings.h"
#include "subscript.h"

namespace wootz::python {
namespace {

struct ArrayAt {
  array source;
  /// Not valid until it has been subscripted.
  nb::object key;
};

using Widths = std::vector<std::pair<int64_t, int64_t>>;

/// One width, one pair, or a pair for each axis.
Widths to_widths(const std::variant<Shape, Widths>& given) {
  const Shape* flat = std::get_if<Shape>(&given);
  if (flat == nullptr) return std::get<Widths>(given);
  if (flat->size() > 2) throw nb::value_error("pad: expected a width, a pair of widths or a list of pairs");
  return flat->empty() ? Widths() : Widths{{(*flat)[0], flat->back()}};
}

nb::tuple true_positions(const ArrayLike& a, Where s) {
  return nb::tuple(nb::cast(without_gil(a, [&](const array& kept) { return nonzero(kept, s); })));
}

void bind_at(nb::module_& module, nb::class_<array>& type) {
  nb::class_<ArrayAt> at(module, "ArrayAt",
                         "`a.at[key].add(value)` is `a` with every value added, even where indices repeat.");
  at.def(
      "__getitem__", [](const ArrayAt& self, nb::object key) { return ArrayAt{self.source, std::move(key)}; },
      "key"_a.none());
  for (const auto& [name, how] : {std::pair{"add", Update::Add},
                                  {"subtract", Update::Subtract},
                                  {"multiply", Update::Multiply},
                                  {"divide", Update::Divide},
                                  {"minimum", Update::Minimum},
                                  {"maximum", Update::Maximum}}) {
    at.def(
        name,
        [how](const ArrayAt& self, nb::handle value) {
          if (!self.key.is_valid())
            throw nb::value_error("at: expected a subscript first, as in a.at[0].add(1)");
          return updated_item(self.source, self.key, value, how);
        },
        "value"_a, "A new array, with that done to the picked elements.");
  }
  type.def_prop_ro(
      "at", [](const array& a) { return ArrayAt{a}; },
      "For updates in which repeated indices all count, as in `a.at[key].add(value)`.");
}

}  // namespace

void bind_indexing(nb::module_& module, nb::class_<array>& type) {
  bind_at(module, type);
  module.def("take_along_axis", take_along_axis, "a"_a, "indices"_a, "axis"_a.none() = -1, WOOTZ_STREAM,
             "Picks along one axis, with indices that broadcast with `a` on the others.");
  module.def(
      "put_along_axis",
      [](const array& a, const array& indices, nb::handle values, std::optional<int> axis, Where s) {
        return put_along_axis(a, indices, to_array(values, a.dtype()), axis, s);
      },
      "a"_a, "indices"_a, "values"_a, "axis"_a = nb::none(), WOOTZ_STREAM,
      "`a` with `values` at the places that `take_along_axis` would pick.");
  module.def("slice", nb::overload_cast<const array&, const array&, const Axes&, const Shape&, Where>(slice),
             "a"_a, "start_indices"_a, "axes"_a, "slice_size"_a, WOOTZ_STREAM,
             "The block of `slice_size` that starts at `start_indices` on `axes`, and at 0 on the others.");
  module.def(
      "slice_update",
      nb::overload_cast<const array&, const array&, const array&, const Axes&, Where>(slice_update), "a"_a,
      "update"_a, "start_indices"_a, "axes"_a, WOOTZ_STREAM,
      "`a` with `update` in the block that starts at `start_indices` on `axes`, and at 0 on the others.");
  module.def(
      "pad",
      [](const ArrayLike& a, const std::variant<Shape, Widths>& widths, std::string_view mode,
         nb::handle constant,
         Where s) { return pad(a, to_widths(widths), mode, to_array(constant, a->dtype()), s); },
      "a"_a, "pad_width"_a, "mode"_a = "constant", "constant_values"_a = 0, WOOTZ_STREAM,
      "Adds elements before and after each axis. `mode` is 'constant', 'edge', 'reflect' or 'symmetric'.");

  module.def("nonzero", true_positions, "a"_a, WOOTZ_STREAM,
             "For each axis, the indices of the elements that are not zero. Evaluates `a`.");
  also_method(module, type, "nonzero");
  module.def("where", true_positions, "condition"_a, WOOTZ_STREAM,
             "With the condition alone, it is `nonzero`.");
  module.def(
      "bincount",
      [](const ArrayLike& a, nb::handle weights, int64_t minlength, Where s) {
        const auto given = weights.is_none() ? std::nullopt : std::optional(to_array(weights));
        return without_gil(a, [&](const array& kept) { return bincount(kept, given, minlength, s); });
      },
      "a"_a, "weights"_a = nb::none(), "minlength"_a = 0, WOOTZ_STREAM,
      "How often each of 0, 1, ... occurs in the 1-d `a`, or the sum of its `weights`. Evaluates `a`.");
}

}  // namespace wootz::python
