// Bindings that are not written yet.
#include "bindings.h"
namespace wootz::python {
[[gnu::weak]] void bind_scans(nb::module_&, nb::class_<array>&) {}
[[gnu::weak]] void bind_sorting(nb::module_&) {}
[[gnu::weak]] void bind_indexing(nb::module_&, nb::class_<array>&) {}
[[gnu::weak]] void bind_norms(nb::module_&, nb::class_<array>&, nb::module_&) {}
[[gnu::weak]] void bind_random(nb::module_&) {}
[[gnu::weak]] void bind_attention(nb::module_&) {}
[[gnu::weak]] void bind_convolution(nb::module_&) {}
[[gnu::weak]] void bind_fft(nb::module_&) {}
[[gnu::weak]] void bind_quantized(nb::module_&) {}
[[gnu::weak]] void bind_transforms(nb::module_&) {}
}  // namespace wootz::python
namespace wootz::python {
[[gnu::weak]] void bind_files(nb::module_&) {}
[[gnu::weak]] void bind_export(nb::module_&) {}
[[gnu::weak]] void bind_linalg(nb::module_&) {}
[[gnu::weak]] void bind_algebra(nb::module_&, nb::class_<array>&) {}
[[gnu::weak]] void bind_compatibility(nb::module_&, nb::class_<array>&) {}
}  // namespace wootz::python
