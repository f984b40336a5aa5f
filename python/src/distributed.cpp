#include "bindings.h"

namespace wootz::python {

struct Group {};

void bind_distributed(nb::module_& core) {
  nb::module_ module = core.def_submodule("distributed", "MLX's collectives, for a group of one process.");
  nb::class_<Group>(module, "Group", "The processes that communicate: just this one.")
      .def("rank", [](Group) { return 0; })
      .def("size", [](Group) { return 1; })
      .def("split", [](Group group, int, int) { return group; }, "color"_a, "key"_a = -1);
  module.def(
      "is_available", [](std::string_view) { return false; }, "backend"_a = "any",
      "Always false: there is no transport.");
  module.def(
      "init",
      [](bool strict, std::string_view, nb::handle) {
        if (strict) throw std::runtime_error("distributed.init: Wootz has no transport to other processes");
        return Group();
      },
      "strict"_a = false, "backend"_a = "any", nb::kw_only(), "all_gather_factory"_a = nb::none(),
      "The group of this process alone.");
  for (const char* name : {"all_sum", "all_min", "all_max", "all_gather", "sum_scatter"}) {
    module.def(
        name, [](const ArrayLike& x, std::optional<Group>, Where) -> array { return x; }, "x"_a,
        nb::kw_only(), "group"_a = nb::none(), "stream"_a = nb::none(), "In a group of one, `x` itself.");
  }
  for (const char* name : {"send", "recv", "recv_like"}) {
    module.def(
        name,
        [](const nb::args&, const nb::kwargs&) {
          throw nb::value_error("a group of one has no other process to exchange with");
        },
        "Raises ValueError in a group of one.");
  }
}

}  // namespace wootz::python
