// DLPack in both directions, and the functions that choose between sharing and copying.

#include <dlpack/dlpack.h>
#include "bindings.h"
#include "refuse.h"

namespace wootz::python {
namespace {

constexpr DLDataTypeCode kCodes[kDtypeCount] = {kDLBool,  kDLUInt,  kDLUInt,   kDLUInt,   kDLUInt,
                                                kDLInt,   kDLInt,   kDLInt,    kDLInt,    kDLFloat,
                                                kDLFloat, kDLFloat, kDLBfloat, kDLComplex};

template <class Managed>
constexpr bool kVersioned = std::same_as<Managed, DLManagedTensorVersioned>;
template <class Managed>
constexpr const char* kCapsuleName = kVersioned<Managed> ? "dltensor_versioned" : "dltensor";

DLDeviceType device_code(DeviceType device) { return device == Device::cpu ? kDLCPU : kDLCUDA; }

/// CUDA's number for the GPU in use, which under `mpirun` need not be 0.
int index_of(DeviceType device) {
  if (device == Device::cpu) return 0;
  static const auto ordinal = std::get<int64_t>(device_info(Device::gpu).at("cuda_ordinal"));
  return static_cast<int>(ordinal);
}

DeviceType device_of(int code, int index) {
  if (code == kDLCPU || code == kDLCUDAHost) return Device::cpu;
  const int own = code == kDLCUDA && is_available(Device::gpu) ? index_of(Device::gpu) : 0;
  if (code == kDLCUDA && index == own) return Device::gpu;
  refuse<nb::buffer_error>("DLPack: expected the CPU or CUDA device {}, got device {} of type {}", own, index,
                           code);
}

Dtype dtype_of_code(DLDataType type) {
  for (int i = 0; i < kDtypeCount; ++i) {
    if (type.lanes == 1 && type.code == kCodes[i] && type.bits == 8 * size_of(static_cast<Dtype>(i)))
      return static_cast<Dtype>(i);
  }
  refuse("DLPack: there is no dtype for type code {} with {} bits and {} lanes", type.code, type.bits,
         type.lanes);
}

template <class Managed>
nb::object to_capsule(SharedMemory shared, bool copied) {
  struct Export {
    SharedMemory memory;
    Managed managed{};
  };
  auto* exported = new Export{std::move(shared)};
  SharedMemory& memory = exported->memory;
  Managed& managed = exported->managed;
  managed.manager_ctx = exported;
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  managed.dl_tensor = {.data = memory.data,
                       .device = {device_code(memory.device), index_of(memory.device)},
                       .ndim = static_cast<int32_t>(memory.shape.size()),
                       .dtype = {static_cast<uint8_t>(kCodes[static_cast<int>(memory.dtype)]),
                                 static_cast<uint8_t>(8 * size_of(memory.dtype)), 1},
                       .shape = memory.shape.data(),
                       .strides = memory.strides.data()};
  if constexpr (kVersioned<Managed>) {
    managed.version = {1, 0};
    managed.flags =
        (memory.read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) | (copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  }
  // A consumer renames the capsule, and then owns the tensor.
  return nb::steal(PyCapsule_New(&managed, kCapsuleName<Managed>, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kCapsuleName<Managed>) == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsuleName<Managed>));
    unused->deleter(unused);
  }));
}

template <class Managed>
SharedMemory from_capsule(nb::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName<Managed>));
  if (managed == nullptr) throw nb::python_error();
  bool read_only = false;
  if constexpr (kVersioned<Managed>) {
    if (managed->version.major != 1)
      refuse<nb::buffer_error>("DLPack: expected version 1, got {}", managed->version.major);
    read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  }
  const DLTensor& tensor = managed->dl_tensor;
  const Shape shape(tensor.shape, tensor.shape + tensor.ndim);
  SharedMemory memory{.data = static_cast<char*>(tensor.data) + tensor.byte_offset,
                      .dtype = dtype_of_code(tensor.dtype),
                      .shape = shape,
                      .strides = tensor.strides != nullptr
                                     ? Strides(tensor.strides, tensor.strides + tensor.ndim)
                                     : row_major_strides(shape),
                      .device = device_of(tensor.device.device_type, tensor.device.device_id),
                      .read_only = read_only};
  PyCapsule_SetName(capsule.ptr(), kVersioned<Managed> ? "used_dltensor_versioned" : "used_dltensor");
  memory.owner = std::shared_ptr<Managed>(managed, [](Managed* done) {
    if (done->deleter != nullptr) done->deleter(done);
  });
  return memory;
}

/// The array is finished before it is handed over, so the consumer's stream needs no ordering.
nb::object export_dlpack(array& a, nb::handle /*stream*/, std::optional<std::pair<int, int>> max_version,
                         std::optional<std::pair<int, int>> device, std::optional<bool> copy) {
  without_gil(a, [](const array& kept) { eval(kept); });
  const DeviceType home = home_device(a);
  const DeviceType wanted = device ? device_of(device->first, device->second) : home;
  if (wanted != home && copy == false)
    throw nb::buffer_error("__dlpack__: the array is on another device, and copy=False forbids a copy");
  const bool versioned = max_version && max_version->first >= 1;
  bool copied = copy == true || wanted != home;
  SharedMemory memory = copied ? share_copy(a, wanted) : share(a, wanted);
  // The older form cannot say that memory is read-only.
  if (memory.read_only && !versioned) {
    if (copy == false)
      throw nb::buffer_error("__dlpack__: read-only memory needs max_version=(1, 0), or a copy");
    memory = share_copy(a, wanted);
    copied = true;
  }
  return versioned ? to_capsule<DLManagedTensorVersioned>(std::move(memory), copied)
                   : to_capsule<DLManagedTensor>(std::move(memory), copied);
}

array from_dlpack(nb::handle object, std::optional<bool> copy) {
  if (const array* same = as_array(object); same != nullptr && copy != true) return *same;
  SharedMemory memory = borrow_dlpack(object);
  const Dtype dtype = memory.dtype;
  const bool aligned = reinterpret_cast<uintptr_t>(memory.data) % size_of(dtype) == 0;
  return copy.value_or(!aligned) ? copy_from(std::move(memory), dtype) : from_shared(std::move(memory));
}

array asarray(nb::handle object, std::optional<Dtype> dtype, std::optional<bool> copy) {
  if (copy == true && as_array(object) != nullptr)
    return to_array(nb::cast(from_dlpack(object, true)), dtype);
  if (copy != false) return to_array(object, dtype);
  if (!nb::hasattr(object, "__dlpack__"))
    refuse("asarray: a {} cannot be shared, only copied", type_name_of(object));
  array shared = from_dlpack(object, false);
  if (dtype.value_or(shared.dtype()) != shared.dtype()) {
    refuse("asarray: turning {} into {} needs a copy", to_string(shared.dtype()), to_string(*dtype));
  }
  return shared;
}

/// NumPy calls this only once the buffer protocol has failed, so it is where that error is raised.
nb::object to_numpy(nb::handle self, nb::handle dtype, nb::handle copy) {
  array a = to_array(self);
  without_gil(a, [](const array& kept) { eval(kept); });
  const bool widens = a.dtype() == bfloat16 && !dtype.is_none();
  if (a.dtype() == bfloat16 && !widens)
    throw nb::type_error("NumPy has no bfloat16: use astype(float32) first, or ask for a dtype");
  const nb::object source = widens ? nb::cast(astype(a, float32)) : nb::borrow(self);
  const nb::module_ numpy = nb::module_::import_("numpy");
  return numpy.attr(copy.is(Py_True) ? "array" : "asarray")(nb::steal(PyMemoryView_FromObject(source.ptr())),
                                                            dtype);
}

}  // namespace

SharedMemory borrow_dlpack(nb::handle object) {
  // DLPack's name for CUDA's default stream, with which Wootz's stream takes turns.
  constexpr int kDefaultStream = 1;
  nb::object capsule = nb::borrow(object);
  if (!PyCapsule_CheckExact(object.ptr())) {
    if (!nb::hasattr(object, "__dlpack__"))
      refuse<nb::type_error>("from_dlpack: a {} has no __dlpack__", type_name_of(object));
    const bool on_gpu = nb::int_(object.attr("__dlpack_device__")()[0]).equal(nb::int_(int{kDLCUDA}));
    const nb::object stream = on_gpu ? nb::cast(kDefaultStream) : nb::none();
    try {
      capsule = object.attr("__dlpack__")("stream"_a = stream, "max_version"_a = nb::make_tuple(1, 0));
    } catch (const nb::python_error& error) {
      // The protocol's way to tell a producer from before version 1.
      if (!error.matches(PyExc_TypeError)) throw;
      capsule = object.attr("__dlpack__")("stream"_a = stream);
    }
  }
  const bool versioned = PyCapsule_IsValid(capsule.ptr(), kCapsuleName<DLManagedTensorVersioned>) != 0;
  return versioned ? from_capsule<DLManagedTensorVersioned>(capsule) : from_capsule<DLManagedTensor>(capsule);
}

void bind_sharing(nb::module_& module, nb::class_<array>& type) {
  type.def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__",
           [](const array& a) {
             return std::pair<int, int>(device_code(home_device(a)), index_of(home_device(a)));
           })
      .def("__array__", to_numpy, "dtype"_a = nb::none(), "copy"_a = nb::none());
  module.def("from_dlpack", from_dlpack, "x"_a, nb::kw_only(), "copy"_a = nb::none(),
             "An array over another library's memory, shared unless `copy` is True.");
  module.def("asarray", asarray, "a"_a, "dtype"_a = nb::none(), nb::kw_only(), "copy"_a = nb::none(),
             "`a` as an array. Outside data is copied unless `copy` is False.");
}

}  // namespace wootz::python
