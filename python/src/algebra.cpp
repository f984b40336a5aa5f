#include "wootz/algebra.h"

#include "bindings.h"
#include "operands.h"

namespace wootz::python {
namespace {

void bind_contractions(nb::module_& module) {
  module.def(
      "einsum",
      [](std::string_view subscripts, const nb::args& operands, Where s) {
        return einsum(subscripts, to_arrays(operands), s);
      },
      "subscripts"_a, "operands"_a, "stream"_a = nb::none(),
      "Einstein summation, as in NumPy. Operands are contracted in pairs, the cheapest first.");
  module.def(
      "einsum_path",
      [](std::string_view subscripts, const nb::args& operands) {
        return einsum_path(subscripts, to_arrays(operands));
      },
      "subscripts"_a, "operands"_a, "The pairs that `einsum` would contract, and a summary of the work.");
  module.def(
      "tensordot",
      [](nb::handle first, nb::handle second, const std::variant<int, std::pair<Axes, Axes>>& axes, Where s) {
        const auto [a, b] = to_operands(first, second);
        const auto* lists = std::get_if<1>(&axes);
        return lists != nullptr ? tensordot(a, b, lists->first, lists->second, s)
                                : tensordot(a, b, std::get<int>(axes), s);
      },
      "a"_a, "b"_a, "axes"_a = 2, WOOTZ_STREAM,
      "Sums products over a list of axes of each, or over that many at the end of `a` and the start of `b`.");
  module.def("inner", on_operands(inner), "a"_a, "b"_a, WOOTZ_STREAM,
             "Sums products over the last axis of each.");
  module.def("outer", on_operands(outer), "a"_a, "b"_a, WOOTZ_STREAM,
             "The outer product of the flattened arrays.");
  module.def("vecdot", on_operands(vecdot), "a"_a, "b"_a, "axis"_a = -1, WOOTZ_STREAM,
             "`sum(conj(a) * b)` over one axis.");
  module.def("kron", on_operands(kron), "a"_a, "b"_a, WOOTZ_STREAM, "The Kronecker product.");
}

void bind_rearrangements(nb::module_& module) {
  module.def("diagonal", diagonal, "a"_a, "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1,
             "stream"_a = nb::none(), "A diagonal of two axes, as the last axis.");
  module.def("diag", diag, "a"_a, "k"_a = 0, WOOTZ_STREAM,
             "Diagonal `k` of a matrix, or the matrix that has a vector there.");
  module.def("trace", trace, "a"_a, "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1, "dtype"_a = nb::none(),
             WOOTZ_STREAM, "The sum of a diagonal.");
  module.def("matrix_transpose", matrix_transpose, "a"_a, WOOTZ_STREAM, "Swaps the last two axes.");
  module.def("roll", roll, "a"_a, "shift"_a, "axis"_a = nb::none(), WOOTZ_STREAM,
             "Moves elements along axes, or along the flattened array, and around their ends.");
  module.def("diff", diff, "a"_a, "n"_a = 1, "axis"_a = -1, WOOTZ_STREAM,
             "Differences of neighbours, taken `n` times.");
  module.def("count_nonzero", count_nonzero, "a"_a, "axis"_a = nb::none(), nb::kw_only(),
             "keepdims"_a = false, "stream"_a = nb::none(), "How many elements are not zero.");
  module.def(
      "unstack", [](const array& x, int axis, Where s) { return nb::tuple(nb::cast(unstack(x, axis, s))); },
      "x"_a, nb::kw_only(), "axis"_a = 0, "stream"_a = nb::none(),
      "The slices along an axis, without that axis.");
  module.def(
      "meshgrid",
      [](const nb::args& arrays, bool sparse, std::string_view indexing, Where s) {
        return nb::tuple(nb::cast(meshgrid(to_arrays(arrays), sparse, indexing, s)));
      },
      "arrays"_a, "sparse"_a = false, "indexing"_a = "xy", "stream"_a = nb::none(),
      "Coordinate grids from 1-d arrays.");
  for (const auto& [name, rank] : {std::pair{"atleast_1d", 1}, {"atleast_2d", 2}, {"atleast_3d", 3}}) {
    module.def(
        name,
        [rank](const nb::args& given, Where s) {
          std::vector<array> arrays = to_arrays(given);
          for (array& each : arrays) each = at_least(each, rank, s);
          return arrays.size() == 1 ? nb::cast(arrays[0]) : nb::cast(arrays);
        },
        "arys"_a, "stream"_a = nb::none(), "Each array with axes of length 1 added, up to that many.");
  }
  module.def(
      "view", [](const ArrayLike& a, Dtype dtype, Where s) { return view(a, dtype, s); }, "a"_a, "dtype"_a,
      WOOTZ_STREAM, "The same bytes as another dtype, which lengthens or shortens the last axis.");
}

}  // namespace

void bind_algebra(nb::module_& module, nb::class_<array>& type) {
  bind_contractions(module);
  bind_rearrangements(module);
  for (const char* name : {"diag", "diagonal", "view"}) also_method(module, type, name);
  for (const auto& [name, window] : {std::pair{"bartlett", &bartlett},
                                     {"blackman", &blackman},
                                     {"hamming", &hamming},
                                     {"hanning", &hanning}})
    module.def(name, window, "M"_a, WOOTZ_STREAM, "The symmetric window of that name, with `M` points.");
}

}  // namespace wootz::python
