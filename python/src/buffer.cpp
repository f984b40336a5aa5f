// Python's buffer protocol, which is how NumPy's arrays come and go.

#include <algorithm>
#include <bit>
#include <csignal>

#include "bindings.h"
#include "refuse.h"
#include "signals.h"

namespace wootz::python {
namespace {

static_assert(std::endian::native == std::endian::little && sizeof(Py_ssize_t) == sizeof(int64_t));

// The `struct` module's code for each dtype. It has none for bfloat16.
constexpr const char* kFormats[kDtypeCount] = {"?", "B", "H", "I", "L", "b",     "h",
                                               "i", "l", "e", "f", "d", nullptr, "Zf"};

struct Export {
  SharedMemory memory;
  Strides byte_strides;
};

class Borrowed {
 public:
  explicit Borrowed(nb::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_RECORDS_RO) != 0) throw nb::python_error();
  }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() { PyBuffer_Release(&view); }

  Py_buffer view{};
};

/// For complex128, the dtype of its parts.
Dtype dtype_of_format(std::string_view code, size_t item) {
  // An integer code's size depends on the prefix and the platform, so the item's size decides.
  const auto integer = [&](Dtype smallest) {
    return static_cast<Dtype>(static_cast<int>(smallest) + std::countr_zero(item));
  };
  if (code.size() == 1 && std::string_view("bhilqn").find(code) != std::string_view::npos)
    return integer(int8);
  if (code.size() == 1 && std::string_view("BHILQN").find(code) != std::string_view::npos)
    return integer(uint8);
  if (code == "Zd") return float64;
  const auto* found =
      std::ranges::find_if(kFormats, [&](const char* each) { return each != nullptr && code == each; });
  if (found == std::end(kFormats))
    refuse("array: there is no dtype for elements of buffer format '{}'", code);
  return static_cast<Dtype>(found - kFormats);
}

}  // namespace

array from_buffer(nb::handle object, std::optional<Dtype> dtype) {
  // NumPy cannot describe ml_dtypes' bfloat16 in a buffer.
  const bool is_bfloat16 = nb::hasattr(object, "dtype") &&
                           nb::getattr(object.attr("dtype"), "kind", nb::none()).equal(nb::str("V")) &&
                           nb::str(object.attr("dtype")).equal(nb::str("bfloat16"));
  Borrowed borrowed(is_bfloat16 ? object.attr("view")("uint16") : nb::borrow(object));
  Py_buffer& view = borrowed.view;
  std::string_view code = view.format != nullptr ? view.format : "B";
  const bool big_endian = code.starts_with('>') || code.starts_with('!');
  code.remove_prefix(std::min(code.find_first_not_of("@=<>!"), code.size()));

  SharedMemory memory{view.buf,
                      is_bfloat16 ? bfloat16 : dtype_of_format(code, view.itemsize),
                      Shape(view.shape, view.shape + view.ndim),
                      {},
                      Device::cpu};
  bool readable = !big_endian && code != "Zd" && (view.strides != nullptr || view.ndim == 0);
  for (int axis = 0; readable && axis < view.ndim; ++axis) {
    memory.strides.push_back(view.strides[axis] / view.itemsize);
    readable = view.strides[axis] % view.itemsize == 0;
  }
  std::vector<char> tidied;
  if (!readable) {
    tidied.resize(view.len);
    if (PyBuffer_ToContiguous(tidied.data(), &view, view.len, 'C') != 0) throw nb::python_error();
    const Py_ssize_t part = code.starts_with('Z') ? view.itemsize / 2 : view.itemsize;
    for (char* at = tidied.data(); at < tidied.data() + view.len; at += part) {
      if (big_endian) std::reverse(at, at + part);
      if (code == "Zd") Scalar::read(at, float64).write(tidied.data() + (at - tidied.data()) / 2, float32);
    }
    memory.data = tidied.data();
    memory.strides = row_major_strides(memory.shape);
    if (code == "Zd") memory.dtype = complex64;
  }
  const Dtype result = dtype.value_or(default_for(memory.dtype));
  const nb::gil_scoped_release unlocked;
  return copy_from(std::move(memory), result);
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  try {
    array& a = nb::cast<array&>(nb::handle(self));
    if (a.dtype() == bfloat16)
      throw std::invalid_argument("bfloat16 has no buffer format: use astype(float32) first");
    without_gil(a, [](const array& kept) { eval(kept); });
    auto exported = std::make_unique<Export>(share(a, Device::cpu));
    const auto asks = [&](int request) { return (flags & request) == request; };
    const bool needs_row_major =
        !asks(PyBUF_STRIDES) || asks(PyBUF_C_CONTIGUOUS) || asks(PyBUF_ANY_CONTIGUOUS);
    if (needs_row_major && !is_row_major(a.shape(), exported->memory.strides)) {
      exported->memory = share_copy(a, Device::cpu);
      exported->memory.read_only = true;
    }
    SharedMemory& memory = exported->memory;
    if (memory.read_only && asks(PyBUF_WRITABLE))
      throw std::invalid_argument("this array's memory cannot be written through a buffer");
    for (const int64_t stride : memory.strides)
      exported->byte_strides.push_back(stride * static_cast<int64_t>(a.itemsize()));
    *view = {
        .buf = memory.data,
        .obj = nullptr,
        .len = static_cast<Py_ssize_t>(a.nbytes()),
        .itemsize = static_cast<Py_ssize_t>(a.itemsize()),
        .readonly = memory.read_only ? 1 : 0,
        .ndim = asks(PyBUF_ND) ? a.ndim() : 1,
        .format = asks(PyBUF_FORMAT) ? const_cast<char*>(kFormats[static_cast<int>(a.dtype())]) : nullptr,
        .shape = asks(PyBUF_ND) ? memory.shape.data() : nullptr,
        .strides = asks(PyBUF_STRIDES) ? exported->byte_strides.data() : nullptr};
    if (asks(PyBUF_F_CONTIGUOUS) && PyBuffer_IsContiguous(view, 'F') == 0)
      throw std::invalid_argument("the array is not column-major");
    view->obj = Py_NewRef(self);
    view->internal = exported.release();
    return 0;
  } catch (const Interrupted&) {
    // NumPy drops any error from here and tries `__array__`, which must be interrupted in turn.
    std::raise(SIGINT);
    PyErr_SetString(PyExc_BufferError, "the evaluation was interrupted");
    return -1;
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_BufferError, error.what());
    return -1;
  }
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) { delete static_cast<Export*>(view->internal); }

}  // namespace wootz::python
