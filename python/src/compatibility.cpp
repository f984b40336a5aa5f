// The parts of MLX's Python API that have no counterpart in C++: protocols, and other platforms' names.

#include "bindings.h"
#include "refuse.h"
#include "wootz/algebra.h"

namespace wootz::python {
namespace {

struct PrintOptions {
  int precision;
};
struct PrintOptionsContext {
  int precision;
};
struct ThreadLocalStream : Stream {};

void bind_printing(nb::module_& module) {
  nb::class_<PrintOptions>(module, "PrintOptions", "How arrays are printed.")
      .def(nb::init<int>(), "precision"_a = -1)
      .def_rw("precision", &PrintOptions::precision, "Digits after the point; -1 for six significant ones.");
  const auto swap = [](PrintOptionsContext& self, const nb::args&) {
    const int before = print_precision();
    set_print_precision(std::exchange(self.precision, before));
  };
  nb::class_<PrintOptionsContext>(module, "PrintOptionsContext", "What `printoptions` returns.")
      .def("__enter__", swap)
      .def("__exit__", swap);
  module.def("set_printoptions", set_print_precision, "precision"_a = -1,
             "Sets the digits after the point in printed arrays; -1 gives six significant ones.");
  module.def(
      "get_printoptions", [] { return PrintOptions{print_precision()}; }, "The options that are in force.");
  module.def(
      "printoptions", [](int precision) { return PrintOptionsContext{precision}; }, "precision"_a = -1,
      "A context in which `set_printoptions` holds.");
}

void bind_protocols(nb::module_& module, nb::class_<array>& type) {
  module.def(
      "can_cast",
      [](nb::handle from, Dtype to) {
        return promote_types(as_array(from) != nullptr
                                 ? as_array(from)->dtype()
                                 : cast_for<Dtype>("can_cast", "an array or a dtype", from),
                             to) == to;
      },
      "from_"_a, "to"_a, "Whether promotion takes the first to the second.");
  module.attr("ArrayLike") = type;
  type.def("__index__",
           [](nb::pointer_and_handle<array> a) {
             if (a.p->ndim() != 0 || !is_integer(a.p->dtype()))
               refuse<nb::type_error>("only a 0-d array of integers is an index, got {} of shape {}",
                                      to_string(a.p->dtype()), to_string(a.p->shape()));
             return a.h.attr("item")();
           })
      .def("__bytes__", [](nb::handle a) {
        return nb::module_::import_("builtins").attr("memoryview")(a).attr("tobytes")();
      });
  type.attr("__div__") = type.attr("__truediv__");
  type.attr("__rdiv__") = type.attr("__rtruediv__");

  // The state is MLX's: a NumPy array, with bfloat16 as its bits, and the dtype's number.
  type.def("__getstate__",
           [](const array& a) {
             return nb::make_tuple(
                 nb::module_::import_("numpy").attr("array")(a.dtype() == bfloat16 ? view(a, uint16) : a),
                 static_cast<int>(a.dtype()));
           })
      .def("__setstate__", [](array* self, const std::pair<nb::object, int>& state) {
        if (state.second < 0 || state.second >= kDtypeCount)
          throw nb::value_error("the pickled array has an unknown dtype");
        const auto dtype = static_cast<Dtype>(state.second);
        new (self) array(view(to_array(state.first, dtype == bfloat16 ? uint16 : dtype), dtype));
      });
}

void bind_platforms(nb::module_& module) {
  const nb::class_<ThreadLocalStream, Stream> registered(module, "ThreadLocalStream",
                                                         "A stream. Any thread may use it, like any other.");
  module.def(
      "new_thread_local_stream", [](Device device) { return ThreadLocalStream{new_stream(device)}; },
      "device"_a, "A new stream on the device.");
  module.attr("new_thread_unsafe_stream") = module.attr("new_stream");
  module.def("clear_streams", [] {}, "Does nothing: a stream holds no resources.");
  module.def_submodule("cuda", "Whether there is an NVIDIA GPU.")
      .def("is_available", [] { return is_available(Device::gpu); }, "Whether a GPU can be used.");

  nb::module_ metal = module.def_submodule("metal", "MLX's names for Apple's GPUs, of which there are none.");
  for (const char* name : {"is_available", "is_nax_available"})
    metal.def(name, [] { return false; }, "Always false.");
  for (const char* name :
       {"clear_cache", "device_info", "get_active_memory", "get_cache_memory", "get_peak_memory",
        "reset_peak_memory", "set_cache_limit", "set_memory_limit", "set_wired_limit"}) {
    metal.attr(name) = module.attr(name);
  }
  for (const char* name : {"start_capture", "stop_capture"})
    metal.def(
        name,
        [](const nb::args&, const nb::kwargs&) { throw std::runtime_error("there is no Metal to capture"); },
        "Raises RuntimeError.");
}

}  // namespace

void bind_compatibility(nb::module_& module, nb::class_<array>& type) {
  bind_printing(module);
  bind_protocols(module, type);
  bind_platforms(module);
}

}  // namespace wootz::python
