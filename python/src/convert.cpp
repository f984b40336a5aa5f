#include "bindings.h"
#include "refuse.h"

namespace wootz::python {
namespace {

bool is_sequence(nb::handle object) {
  return is_list_or_tuple(object) ||
         nb::isinstance(object, nb::handle(reinterpret_cast<PyObject*>(&PyRange_Type)));
}

bool is_numpy_scalar(nb::handle object) {
  // Only NumPy's own objects get this far, so that this never imports it.
  return PyObject_CheckBuffer(object.ptr()) != 0 && nb::hasattr(object, "__array_priority__") &&
         nb::isinstance(object, nb::module_::import_("numpy").attr("generic"));
}

/// An integer too large for 64 bits can still be a float.
Scalar integer_scalar(nb::handle object, bool may_round) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return value;
  if (uint64_t large = 0; nb::try_cast(object, large)) return large;
  if (!may_round) refuse("the integer {} does not fit in 64 bits", nb::str(object).c_str());
  return static_cast<double>(nb::float_(object));
}

std::optional<Scalar> python_scalar(nb::handle object, bool may_round) {
  PyObject* raw = object.ptr();
  if (PyFloat_CheckExact(raw)) return PyFloat_AsDouble(raw);
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_Check(raw)) return integer_scalar(object, may_round);
  if (PyFloat_Check(raw)) return PyFloat_AsDouble(raw);
  if (PyComplex_Check(raw))
    return complex64_t(static_cast<float>(PyComplex_RealAsDouble(raw)),
                       static_cast<float>(PyComplex_ImagAsDouble(raw)));
  return std::nullopt;
}

/// Nested lists of numbers, read into one row-major list.
class Nested {
 public:
  Nested(nb::handle outermost, std::optional<Dtype> dtype) : dtype_(dtype) {
    for (nb::object level = nb::borrow(outermost); is_sequence(level); level = level[0]) {
      if (shape_.size() == kMaxRank) refuse("array: lists are nested deeper than {}", kMaxRank);
      shape_.push_back(static_cast<int64_t>(nb::len(level)));
      if (shape_.back() == 0) break;
    }
    plain_ = read(outermost, 0);
  }

  /// Nothing if some leaf is not a Python number.
  std::optional<array> result() const {
    if (!plain_) return std::nullopt;
    const Dtype dtype = dtype_.value_or(values_.empty() ? float32 : inferred());
    std::vector<char> bytes(values_.size() * size_of(dtype));
    for (size_t i = 0; i < values_.size(); ++i) {
      values_[i].require_fit(dtype);
      values_[i].write(&bytes[i * size_of(dtype)], dtype);
    }
    return copy_from({bytes.data(), dtype, shape_, row_major_strides(shape_), Device::cpu}, dtype);
  }

 private:
  bool read(nb::handle object, size_t axis) {
    const std::optional<Scalar> number = python_scalar(object, dtype_ && is_inexact(*dtype_));
    if (!number && !is_sequence(object)) return false;
    if (number ? axis != shape_.size()
               : axis == shape_.size() || static_cast<int64_t>(nb::len(object)) != shape_[axis]) {
      refuse("array: the lists are ragged; their first elements have shape {}", to_string(shape_));
    }
    if (number) {
      values_.push_back(*number);
      return true;
    }
    for (const nb::handle item : object) {
      if (!read(item, axis + 1)) return false;
    }
    return true;
  }

  Dtype inferred() const {
    Dtype dtype = bool_;
    for (const Scalar& value : values_) {
      const Dtype own = value.default_dtype();
      const bool both_integers = is_integer(own) && is_integer(dtype);
      dtype = both_integers && (own == uint64 || dtype == uint64) ? uint64 : promote_types(dtype, own);
    }
    return dtype;
  }

  std::optional<Dtype> dtype_;
  Shape shape_;
  std::vector<Scalar> values_;
  bool plain_;
};

array from_sequence(nb::handle object, std::optional<Dtype> dtype) {
  if (std::optional<array> numbers = Nested(object, dtype).result()) return *std::move(numbers);
  const Recursion guard(" while making an array");
  if (!dtype) return stack(to_arrays(object));
  std::vector<array> parts;
  for (const nb::handle item : object) parts.push_back(to_array(item, dtype));
  return stack(parts);
}

}  // namespace

array* as_array(nb::handle object) {
  static auto* const type = reinterpret_cast<PyTypeObject*>(nb::type<array>().ptr());
  return PyObject_TypeCheck(object.ptr(), type) && nb::inst_ready(object) ? nb::inst_ptr<array>(object)
                                                                          : nullptr;
}

std::optional<Scalar> as_scalar(nb::handle object) {
  if (std::optional<Scalar> number = python_scalar(object, false)) return number;
  return is_numpy_scalar(object) ? python_scalar(object.attr("item")(), false) : std::nullopt;
}

bool is_array_like(nb::handle object) {
  PyObject* raw = object.ptr();
  return PyObject_CheckBuffer(raw) != 0 || PyFloat_Check(raw) || PyLong_Check(raw) || PyComplex_Check(raw) ||
         is_sequence(object) || nb::hasattr(object, "__dlpack__") || nb::hasattr(object, "__array__");
}

array to_array(nb::handle object, std::optional<Dtype> dtype) {
  if (const array* same = as_array(object)) return dtype ? astype(*same, *dtype) : *same;
  if (const std::optional<Scalar> number = python_scalar(object, dtype && is_inexact(*dtype))) {
    if (dtype) number->require_fit(*dtype);
    return {*number, dtype.value_or(number->default_dtype())};
  }
  if (is_sequence(object)) return from_sequence(object, dtype);
  if (PyObject_CheckBuffer(object.ptr()) != 0) return from_buffer(object, dtype);
  if (nb::hasattr(object, "__dlpack__")) {
    SharedMemory memory = borrow_dlpack(object);
    const Dtype result = dtype.value_or(default_for(memory.dtype));
    return copy_from(std::move(memory), result);
  }
  if (nb::hasattr(object, "__array__")) return from_buffer(object.attr("__array__")(), dtype);
  refuse<nb::type_error>("expected an array, a number or a list of numbers, got {}", type_name_of(object));
}

array to_operand(nb::handle object, Dtype other) {
  if (const array* same = as_array(object)) return *same;
  if (const std::optional<Scalar> number = python_scalar(object, is_inexact(other)))
    return weak_scalar(*number, other);
  if (const std::optional<Scalar> number = as_scalar(object)) return weak_scalar(*number, other);
  // Outside data takes a float array's dtype, unless that would drop its imaginary part.
  const array converted = to_array(object);
  if (other == float64 && converted.dtype() == float32) return to_array(object, float64);
  return is_floating(other) && converted.dtype() != complex64 ? astype(converted, other) : converted;
}

std::pair<array, array> to_operands(nb::handle a, nb::handle b) {
  if (const array* first = as_array(a)) return {*first, to_operand(b, first->dtype())};
  if (const array* second = as_array(b)) return {to_operand(a, second->dtype()), *second};
  return {to_array(a), to_array(b)};
}

nb::object to_python(const Scalar& value) {
  return std::visit(
      []<class T>(T number) {
        if constexpr (std::same_as<T, complex64_t>) {
          return nb::steal(PyComplex_FromDoubles(number.real(), number.imag()));
        } else {
          return nb::cast(number);
        }
      },
      value.value());
}

nb::object to_list(const array& a) {
  std::vector<char> bytes(a.nbytes());
  const array value = a;  // NOLINT(performance-unnecessary-copy-initialization): `a` may be rebound meanwhile
  const Shape& shape = value.shape();
  const Dtype dtype = value.dtype();
  without_gil(value, [&](const array& kept) { kept.copy_to(bytes.data(), dtype); });
  const char* next = bytes.data();
  const auto build = [&](const auto& self, size_t axis) -> nb::object {
    if (axis == shape.size())
      return to_python(Scalar::read(std::exchange(next, next + size_of(dtype)), dtype));
    nb::list items;
    for (int64_t i = 0; i < shape[axis]; ++i) items.append(self(self, axis + 1));
    return items;
  };
  return build(build, 0);
}

std::vector<array> to_arrays(nb::handle iterable) {
  const nb::tuple items(iterable);
  std::vector<array> arrays;
  for (const nb::handle item : items) arrays.push_back(to_array(item));
  // Outside data keeps its digits beside a float64 array, as an operand does.
  if (std::ranges::find(arrays, float64, &array::dtype) == arrays.end()) return arrays;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].dtype() == float32) arrays[i] = to_operand(items[i], float64);
  }
  return arrays;
}

}  // namespace wootz::python
