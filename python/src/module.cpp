#include "bindings.h"
#include "signals.h"

NB_MODULE(core, module) {
  using namespace wootz::python;
  module.doc() = "Lazy arrays with MLX's API, fused and run on the CPU or an NVIDIA GPU.";
  module.attr("__version__") = WOOTZ_VERSION;
  // Arrays that are alive at exit are the user's, not leaks.
  nb::set_leak_warnings(false);
  watch_for_interrupts();
  bind_errors(module);
  bind_dtypes(module);
  nb::class_<wootz::array> type = bind_array(module);
  bind_runtime(module);
  bind_sharing(module, type);
  bind_elementwise(module, type);
  bind_shapes(module, type);
  bind_reductions(module, type);
  bind_products(module);
  nb::module_ fast = module.def_submodule("fast", "The layers of a transformer, each as one op.");
  bind_scans(module, type);
  bind_sorting(module);
  bind_indexing(module, type);
  bind_norms(module, type, fast);
  bind_random(module);
  bind_attention(fast);
  bind_convolution(module);
  bind_fft(module);
  bind_quantized(module);
  bind_transforms(module);
  bind_files(module);
  bind_export(module);
  bind_linalg(module);
  bind_algebra(module, type);
  bind_custom_kernels(fast);
  bind_distributed(module);
  bind_profile(module);
  bind_compatibility(module, type);
  bind_array_api(module, type);
}
