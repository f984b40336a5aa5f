// Devices, streams, evaluation, memory and introspection.

#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include "trees.h"

namespace wootz::python {
namespace {

/// Runs `work` on the arrays of some trees, without the GIL.
template <class Work>
auto on_arrays(const nb::args& trees, Work work) {
  // The commonest call needs no walk and no list.
  if (const array* only = trees.size() == 1 ? as_array(trees[0]) : nullptr)
    return without_gil(*only, [&](const array& kept) { return work(std::span(&kept, 1)); });
  const ArrayList arrays = arrays_of(trees);
  const nb::gil_scoped_release unlocked;
  return work(std::span<const array>(arrays));
}

/// Python's `with` may enter the same one again, even while it is inside.
struct PythonStreamContext {
  StreamOrDevice where;
  std::vector<std::shared_ptr<StreamContext>> entered;
};

void bind_devices(nb::module_& module) {
  nb::enum_<DeviceType>(module, "DeviceType", "A kind of processor.")
      .value("cpu", Device::cpu)
      .value("gpu", Device::gpu)
      .export_values();
  nb::class_<Device>(module, "Device", "A processor. It compares equal to its `DeviceType`.")
      .def(nb::init<DeviceType, int>(), "type"_a, "index"_a = 0)
      .def_ro("type", &Device::type, "`cpu` or `gpu`.")
      .def(
          "__eq__", [](Device a, Device b) { return a == b; }, nb::is_operator())
      .def("__hash__", [](Device device) { return nb::hash(nb::cast(device.type)) + device.index; })
      .def("__repr__", nb::overload_cast<Device>(&to_string));
  nb::implicitly_convertible<DeviceType, Device>();
  nb::class_<Stream>(module, "Stream", "Where an op runs. Any thread may use any stream.")
      .def_ro("device", &Stream::device, "The device that it belongs to.")
      .def(
          "__eq__", [](Stream a, Stream b) { return a == b; }, nb::is_operator())
      .def("__hash__", [](Stream stream) { return stream.index; })
      .def("__repr__", nb::overload_cast<Stream>(&to_string));
  nb::class_<PythonStreamContext>(module, "StreamContext",
                                  "Inside `with`, a stream and its device are the defaults.")
      .def(
          "__init__", [](PythonStreamContext* self, Where s) { new (self) PythonStreamContext{s, {}}; },
          "s"_a)
      .def("__enter__",
           [](PythonStreamContext& self) {
             self.entered.push_back(std::make_shared<StreamContext>(self.where));
           })
      .def("__exit__", [](PythonStreamContext& self, const nb::args&) {
        if (!self.entered.empty()) self.entered.pop_back();
      });

  module.def(
      "stream", [](Where s) { return PythonStreamContext{s, {}}; }, "s"_a,
      "A context in which `s` and its device are the defaults.");
  module.def("default_device", &default_device, "The GPU where there is one, until it is set.");
  module.def("set_default_device", &set_default_device, "device"_a,
             "Raises ValueError, naming what is missing, if it cannot be used.");
  module.def("is_available", &is_available, "device"_a, "Whether the device can be used.");
  module.def("device_count", &device_count, "device_type"_a,
             "How many devices of the type Wootz can use: 0 or 1.");
  module.def(
      "device_info", [](std::optional<Device> d) { return device_info(d ? *d : default_device()); },
      "d"_a = nb::none(), "Facts about a device.");
  module.def("default_stream", &default_stream, "device"_a, "This thread's default stream on the device.");
  module.def("set_default_stream", &set_default_stream, "stream"_a,
             "Makes it this thread's default on its device.");
  module.def("new_stream", &new_stream, "device"_a, "A new stream on the device.");
  module.def("synchronize", &synchronize, "stream"_a = nb::none(), nb::call_guard<nb::gil_scoped_release>(),
             "Waits for the work on the stream's device.");
}

void bind_memory(nb::module_& module) {
  module.def("get_active_memory", &get_active_memory, "Bytes that arrays hold, on all devices.");
  module.def("get_peak_memory", &get_peak_memory, "The most active bytes since the last reset.");
  module.def("reset_peak_memory", &reset_peak_memory, "Starts the peak again from the active bytes.");
  module.def("get_cache_memory", &get_cache_memory, "Freed bytes that are kept for reuse.");
  module.def("clear_cache", &clear_cache, "Returns the cached memory to the system.");
  module.def("set_cache_limit", &set_cache_limit, "limit"_a,
             "Bounds the cache, and returns the previous bound.");
  module.def("set_memory_limit", &set_memory_limit, "limit"_a,
             "Bounds the cache so that all memory stays within `limit`; returns the previous one.");
  module.def("get_memory_limit", &get_memory_limit, "The bound that `set_memory_limit` sets.");
  module.def(
      "get_array_buffer_size", [](const nb::args& trees) { return on_arrays(trees, get_array_buffer_size); },
      "Bytes in the buffers of these evaluated arrays, or trees of them. A view counts all of its base, and "
      "a shared buffer counts once.");
  module.def(
      "set_wired_limit", [](size_t) { return 0; }, "limit"_a, "Does nothing: Linux has no wired memory.");
}

void bind_introspection(nb::module_& module) {
  nb::class_<KernelSummary>(module, "KernelSummary", "One kernel that an evaluation would run.")
      .def_ro("kind", &KernelSummary::kind,
              "Map, reduce, row, chain, matmul, gather, or the name of a family, such as sort.")
      .def_ro("device", &KernelSummary::device, "Where it runs.")
      .def_ro("extent", &KernelSummary::extent, "The index space that it sweeps.")
      .def_ro("ops", &KernelSummary::ops, "The ops that are fused in it.")
      .def_ro("bytes_read", &KernelSummary::bytes_read, "The size of its inputs.")
      .def_ro("bytes_written", &KernelSummary::bytes_written, "The size of its outputs.")
      .def_ro("source", &KernelSummary::source,
              "CUDA C++ on the GPU, the machine's steps on the CPU. Empty unless asked for.");
  nb::class_<Counters>(module, "Counters", "Totals since the process started.")
      .def_ro("plans_made", &Counters::plans_made, "Evaluations that found no plan in the cache.")
      .def_ro("kernels_launched", &Counters::kernels_launched, "Kernels that ran, on any device.")
      .def_ro("kernels_compiled", &Counters::kernels_compiled,
              "GPU kernels that NVRTC built because neither cache had them.")
      .def_ro("graphs_launched", &Counters::graphs_launched,
              "Calls of compiled functions that ran as one CUDA graph.");

  module.def(
      "planned_kernels",
      [](const nb::args& trees, bool source) {
        return on_arrays(trees, [&](auto arrays) { return planned_kernels(arrays, source); });
      },
      "args"_a, "source"_a = false, "The kernels that `eval` would run now. Nothing is computed.");
  module.def(
      "explanation",
      [](const nb::args& trees, bool source) {
        return on_arrays(trees, [&](auto arrays) { return explain(arrays, source); });
      },
      "args"_a, "source"_a = false, "`planned_kernels` as text.");
  module.def(
      "precompile",
      [](const nb::args& trees, const std::string& architecture) {
        return on_arrays(trees, [&](auto arrays) { return precompile(arrays, architecture); });
      },
      "args"_a, "architecture"_a,
      "Compiles the arrays' GPU kernels into the disk cache, with no GPU. Returns how many there are.");
  module.def("counters", &counters, "How many plans were made, kernels launched and kernels compiled.");
  module.def("set_fusion", &set_fusion, "enabled"_a,
             "With fusion off, each primitive is a kernel of its own.");
  module.def("cpu_targets", &cpu_targets, "The instruction sets that can be used on this CPU, best first.");
  module.def("set_cpu_target", &set_cpu_target, "name"_a,
             "Makes the CPU back end use one of `cpu_targets()`.");
  module.def("kernel_cache_directory", &kernel_cache_directory, "Where compiled GPU kernels are kept.");
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_devices(module);
  bind_memory(module);
  bind_introspection(module);
  module.def(
      "eval", [](const nb::args& trees) { on_arrays(trees, [](auto arrays) { eval(arrays); }); },
      "Computes the arrays in any lists, tuples and dicts, and waits for them.");
  module.def(
      "async_eval", [](const nb::args& trees) { on_arrays(trees, [](auto arrays) { async_eval(arrays); }); },
      "Like `eval`, but leaves GPU work in flight.");
}

}  // namespace wootz::python
