#include "bindings.h"

namespace wootz::python {

void bind_custom_kernels(nb::module_& fast) {
  // Programs build such kernels as they are imported, and may never call them.
  const auto refuse = [](const nb::args&, const nb::kwargs&) {
    throw std::runtime_error("Wootz does not run custom kernels");
  };
  for (const char* name : {"metal_kernel", "cuda_kernel"})
    fast.def(
        name, [refuse](const nb::args&, const nb::kwargs&) { return nb::cpp_function(refuse); },
        "A kernel that raises RuntimeError when it is called.");
  fast.def("precompiled_cuda_kernel", refuse, "Raises RuntimeError.");
}

}  // namespace wootz::python
