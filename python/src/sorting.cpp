#include "bindings.h"
#include "wootz/sort.h"

namespace wootz::python {
namespace {

template <class Result, class... Parameters>
auto on_array_like(Result (*op)(const array&, Parameters...)) {
  return [op](const ArrayLike& a, Parameters... rest) { return op(a, rest...); };
}

nb::object chosen(const Unique& found, bool index, bool inverse, bool counts) {
  nb::list results;
  results.append(found.values);
  if (index) results.append(found.index);
  if (inverse) results.append(found.inverse);
  if (counts) results.append(found.counts);
  return results.size() == 1 ? nb::object(results[0]) : nb::tuple(results);
}

nb::object distinct(const ArrayLike& a, bool index, bool inverse, bool counts, std::optional<int> axis,
                    Where s) {
  return chosen(without_gil(a, [&](const array& kept) { return unique(kept, axis, s); }), index, inverse,
                counts);
}

nb::object distinct_of_size(const ArrayLike& a, int64_t size, bool index, bool inverse, bool counts,
                            nb::handle fill_value, Where s) {
  const auto filler = fill_value.is_none() ? std::nullopt : std::optional(to_operand(fill_value, a->dtype()));
  return chosen(unique_of_size(a, size, filler, s), index, inverse, counts);
}

}  // namespace

void bind_sorting(nb::module_& module) {
  const auto last_axis = "axis"_a.none() = -1;
  module.def("sort", on_array_like(sort), "a"_a, last_axis, WOOTZ_STREAM,
             "Sorts along an axis, or the flattened array, in ascending order with NaN last.");
  module.def("argsort", on_array_like(argsort), "a"_a, last_axis, WOOTZ_STREAM,
             "The positions that sort the array. Equal elements keep their order.");
  module.def("partition", on_array_like(partition), "a"_a, "kth"_a, last_axis, WOOTZ_STREAM,
             "Puts at `kth` what a sort would, with nothing larger before it and nothing smaller after.");
  module.def("argpartition", on_array_like(argpartition), "a"_a, "kth"_a, last_axis, WOOTZ_STREAM,
             "Positions that partition the array at `kth`.");
  module.def("topk", on_array_like(topk), "a"_a, "k"_a, last_axis, WOOTZ_STREAM,
             "The `k` largest elements along an axis, in ascending order.");
  module.def("minmax", on_array_like(minmax), "a"_a, "axis"_a = nb::none(), "keepdims"_a = false,
             WOOTZ_STREAM, "`(min, max)` over the axes, or of everything.");
  module.def("median", on_array_like(median), "a"_a, "axis"_a = nb::none(), "keepdims"_a = false,
             WOOTZ_STREAM,
             "The middle element over the axes, or the mean of the middle two; NaN if there is one.");
  module.def(
      "searchsorted",
      [](const ArrayLike& sequence, nb::handle values, std::string_view side, Where s) {
        if (is_inexact(sequence->dtype()))
          return searchsorted(sequence, to_operand(values, sequence->dtype()), side, s);
        // In float32, neighbouring integers of the sequence could become equal.
        const array given = to_array(values);
        return searchsorted(sequence, is_floating(given.dtype()) ? to_array(values, float64) : given, side,
                            s);
      },
      "sorted_sequence"_a, "values"_a, "side"_a = "left", WOOTZ_STREAM,
      "For each value, how many elements of the 1-d sequence are less; on side 'right', not greater.");
  module.def(
      "unique", distinct, "a"_a, "return_index"_a = false, "return_inverse"_a = false,
      "return_counts"_a = false, "axis"_a = nb::none(), WOOTZ_STREAM,
      "The distinct elements in order, or the distinct slices along `axis`. Evaluates `a`.\n\n"
      "On request, also where each first occurs, which one each element is, and how often each occurs.");
  module.def(
      "unique", distinct_of_size, "a"_a, "size"_a, "return_index"_a = false, "return_inverse"_a = false,
      "return_counts"_a = false, "fill_value"_a = nb::none(), WOOTZ_STREAM,
      "With a `size`, that many of the smallest, and nothing is evaluated. If there are fewer, the rest are "
      "`fill_value` or else the smallest, with a count of 0.");
}

}  // namespace wootz::python
