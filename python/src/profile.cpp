#include "wootz/profile.h"

#include <nanobind/stl/filesystem.h>

#include "bindings.h"

namespace wootz::python {

void bind_profile(nb::module_& module) {
  // Each call may wait for an evaluation, or for the GPU.
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  constexpr size_t kRows = 30;
  nb::class_<ProfiledKernel, KernelSummary>(module, "ProfiledKernel",
                                            "The runs of one kernel at one size, in a profile.")
      .def_ro("dtype", &ProfiledKernel::dtype, "What it computes in, or stores.")
      .def_ro("flops", &ProfiledKernel::flops, "The arithmetic of one run.")
      .def_ro("calls", &ProfiledKernel::calls, "How often it ran.")
      .def_ro("seconds", &ProfiledKernel::seconds, "The time of all its runs.")
      .def_prop_ro("gigabytes_per_second", &ProfiledKernel::gigabytes_per_second,
                   "The bytes that it reads and writes, over its time.")
      .def_prop_ro("gigaflops_per_second", &ProfiledKernel::gigaflops_per_second,
                   "Its arithmetic, over its time.");
  nb::class_<Profile>(module, "Profile",
                      "The times of kernels. `wootz.profile` makes one; printing it gives its table.")
      .def(nb::init<>(), "Starts to time the kernels of all threads.")
      .def("stop", &Profile::stop, Unlocked(), "Waits for the GPU's kernels, and times no more.")
      .def_prop_ro(
          "kernels",
          [](const Profile& self) {
            const nb::gil_scoped_release unlocked;
            return self.kernels();
          },
          nb::rv_policy::move, "The kernels so far, the one that took the most time first.")
      .def("table", &Profile::table, "rows"_a = kRows, Unlocked(),
           "The first `rows` of `kernels` as text, with the totals.")
      .def("save", &Profile::save, "path"_a, Unlocked(),
           "Writes a trace that Perfetto opens, in Chrome's JSON format.")
      .def(
          "__str__", [](const Profile& self) { return self.table(); }, Unlocked())
      .def(
          "__enter__", [](nb::handle self) { return nb::borrow(self); },
          nb::sig("def __enter__(self) -> Profile"))
      .def("__exit__", [](Profile& self, const nb::args&) {
        const nb::gil_scoped_release unlocked;
        self.stop();
      });
}

}  // namespace wootz::python
