#include "wootz/distributed.h"

#include "bindings.h"

namespace wootz::python {

using namespace distributed;

namespace {

void bind_groups(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> waits;
  nb::class_<Group>(module, "Group", "Some processes that communicate, numbered from 0.")
      .def("rank", &Group::rank, "The number of this process in the group.")
      .def("size", &Group::size, "How many processes the group has.")
      .def("split", &Group::split, "color"_a, "key"_a = -1, waits,
           "The group of the members that give the same `color`, in the order of their keys.\n\n"
           "A negative key stands for the rank. Every member must call it, and it waits for them.");
  module.def("is_available", &distributed::is_available, "backend"_a = "any",
             "Whether the library for 'mpi' or 'nccl', or for 'any' of them, is installed and usable.");
  module.def(
      "init",
      [](bool strict, std::string_view backend, nb::handle /*all_gather_factory*/) {
        const nb::gil_scoped_release unlocked;
        return init(strict, backend);
      },
      "strict"_a = false, "backend"_a = "any", nb::kw_only(), "all_gather_factory"_a = nb::none(),
      "The group of all the processes that `mpirun` started, or else of this one alone.\n\n"
      "With 'mpi', all arrays travel through the host. With 'nccl', those of ops on the GPU go by NCCL. "
      "'any' repeats an earlier choice, or else takes NCCL if each rank's default device is a GPU of its "
      "own. A missing library raises RuntimeError if there are other processes, or with `strict`. "
      "`all_gather_factory` is for a backend of Apple's, and is not used.");
}

}  // namespace

void bind_distributed(nb::module_& core) {
  nb::module_ module = core.def_submodule("distributed", "Communication among processes, over MPI and NCCL.");
  bind_groups(module);
  const auto define = [&](const char* name, auto function, const char* text, auto... parameters) {
    module.def(name, function, parameters..., nb::kw_only(), "group"_a = nb::none(), "stream"_a = nb::none(),
               text);
  };
  const auto collective = [&](const char* name, decltype(&all_sum) op, const char* text) {
    define(name, [op](const ArrayLike& x, Among group, Where s) { return op(x, group, s); }, text, "x"_a);
  };
  const auto message = [&](const char* name, decltype(&send) op, const char* peer, const char* text) {
    define(
        name, [op](const ArrayLike& x, int rank, Among group, Where s) { return op(x, rank, group, s); },
        text, "x"_a, nb::arg(peer));
  };
  collective("all_sum", all_sum,
             "The sum of the members' arrays, in their dtype, with the same bits on each.");
  collective("all_min", all_min, "The least of the members' arrays at each place; NaN if there is one.");
  collective("all_max", all_max, "The greatest of the members' arrays at each place; NaN if there is one.");
  collective("all_gather", all_gather, "The members' arrays, joined along the first axis.");
  collective("sum_scatter", sum_scatter, "This rank's share of the first axis of `all_sum(x)`.");
  message("send", send, "dst", "The values of `x`. Evaluating them sends `x` to rank `dst`.");
  message("recv_like", recv_like, "src", "`recv` with the shape and the dtype of `x`.");
  define("recv", recv, "The next array that rank `src` sends here.", "shape"_a, "dtype"_a, "src"_a);
}

}  // namespace wootz::python
