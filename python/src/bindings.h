#pragma once

#include "convert.h"

// What ends the signature of every op.
#define WOOTZ_STREAM nb::kw_only(), "stream"_a = nb::none()

namespace wootz::python {

void bind_dtypes(nb::module_& module);
void bind_runtime(nb::module_& module);
nb::class_<array> bind_array(nb::module_& module);
void bind_sharing(nb::module_& module, nb::class_<array>& type);
void bind_elementwise(nb::module_& module, nb::class_<array>& type);
void bind_shapes(nb::module_& module, nb::class_<array>& type);
void bind_reductions(nb::module_& module, nb::class_<array>& type);
void bind_products(nb::module_& module);
void bind_scans(nb::module_& module, nb::class_<array>& type);
void bind_sorting(nb::module_& module);
void bind_indexing(nb::module_& module, nb::class_<array>& type);
void bind_norms(nb::module_& module, nb::class_<array>& type, nb::module_& fast);
void bind_random(nb::module_& module);
void bind_attention(nb::module_& fast);
void bind_convolution(nb::module_& module);
void bind_fft(nb::module_& module);
void bind_quantized(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_errors(nb::module_& module);
void bind_files(nb::module_& module);
void bind_export(nb::module_& module);
void bind_linalg(nb::module_& module);
void bind_algebra(nb::module_& module, nb::class_<array>& type);
void bind_custom_kernels(nb::module_& fast);
void bind_distributed(nb::module_& core);
void bind_profile(nb::module_& module);
void bind_array_api(nb::module_& module, nb::class_<array>& type);
void bind_compatibility(nb::module_& module, nb::class_<array>& type);

/// Makes the module's function `name` a method of arrays as well.
void also_method(nb::module_& module, nb::class_<array>& type, const char* name);

/// One level of a walk over Python containers, which may be too deep or may contain themselves.
class Recursion {
 public:
  explicit Recursion(const char* where) {
    if (Py_EnterRecursiveCall(where) != 0) throw nb::python_error();
  }
  Recursion(const Recursion&) = delete;
  Recursion& operator=(const Recursion&) = delete;
  ~Recursion() { Py_LeaveRecursiveCall(); }
};

array get_item(const array& a, nb::handle key);
array with_item(const array& a, nb::handle key, nb::handle value);

int get_buffer(PyObject* self, Py_buffer* view, int flags);
void release_buffer(PyObject* self, Py_buffer* view);
/// Copies from an object that has a buffer.
array from_buffer(nb::handle object, std::optional<Dtype> dtype);
/// The memory of an object that has `__dlpack__`, or of a DLPack capsule.
SharedMemory borrow_dlpack(nb::handle object);

/// What outside data of `dtype` becomes when no dtype is asked for.
constexpr Dtype default_for(Dtype dtype) { return dtype == float64 ? float32 : dtype; }

inline bool is_list_or_tuple(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

inline std::string type_name_of(nb::handle object) { return nb::inst_name(object).c_str(); }

}  // namespace wootz::python
