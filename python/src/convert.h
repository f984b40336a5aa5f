#pragma once

// Python values as Wootz's, and back.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "wootz/eval.h"
#include "wootz/memory.h"
#include "wootz/operators.h"
#include "wootz/sharing.h"

namespace wootz::python {

namespace nb = nanobind;
using namespace nb::literals;

/// The array inside a Python object, or null if it is not one.
array* as_array(nb::handle object);
/// A Python or NumPy number.
std::optional<Scalar> as_scalar(nb::handle object);
/// Whether `to_array` knows the kind of object.
bool is_array_like(nb::handle object);

/// An array from an array, a number, nested lists, or anything with a buffer, `__dlpack__` or
/// `__array__`. Outside data is copied.
array to_array(nb::handle object, std::optional<Dtype> dtype = {});
/// `object` as an operand beside an array of `other`.
array to_operand(nb::handle object, Dtype other);
/// Two operands, a number taking its dtype from the array beside it.
std::pair<array, array> to_operands(nb::handle a, nb::handle b);

nb::object to_python(const Scalar& value);
nb::object to_list(const array& a);

/// Runs `work` on a copy of `a`, since another thread may rebind `a` once the GIL is let go.
template <class Work>
auto without_gil(array a, Work work) {  // NOLINT(performance-unnecessary-value-param)
  const nb::gil_scoped_release unlocked;
  return work(a);
}

/// A parameter that takes whatever `to_array` does.
struct ArrayLike {
  operator const array&() const { return *value; }
  const array* operator->() const { return &*value; }
  std::optional<array> value;
};

std::vector<array> to_arrays(nb::handle iterable);

}  // namespace wootz::python

namespace nanobind::detail {

template <>
struct type_caster<wootz::python::ArrayLike> {
  NB_TYPE_CASTER(wootz::python::ArrayLike, const_name("object"))

  // Not noexcept: why a conversion failed says more than a list of signatures.
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) {
    if (!wootz::python::is_array_like(source)) return false;
    value.value = wootz::python::to_array(source);
    return true;
  }
};

template <>
struct type_caster<wootz::Scalar> {
  using Value = wootz::Scalar;
  static constexpr auto Name = const_name("complex");
  template <class>
  using Cast = Value;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }
  explicit operator Value() { return *value; }

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) {
    const wootz::array* held = wootz::python::as_array(source);
    value = held != nullptr
                ? wootz::python::without_gil(*held, [](const wootz::array& a) { return a.item(); })
                : wootz::python::as_scalar(source);
    return value.has_value();
  }
  static handle from_cpp(const Value& number, rv_policy /*policy*/, cleanup_list* /*cleanup*/) {
    return wootz::python::to_python(number).release();
  }

  std::optional<Value> value;
};

/// Other enums take their numbers too, which would make `zeros(2, 3)` two elements of dtype 3.
template <>
struct type_caster<wootz::Dtype> {
  NB_TYPE_CASTER(wootz::Dtype, const_name<wootz::Dtype>())

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* cleanup) noexcept {
    int64_t number = 0;
    const bool found = NB_CALL(enum_from_python)(NB_CTX_C(cleanup), &typeid(Value), source.ptr(), &number, 0);
    value = static_cast<Value>(number);
    return found;
  }
  static handle from_cpp(Value dtype, rv_policy /*policy*/, cleanup_list* cleanup) noexcept {
    return NB_CALL(enum_from_cpp)(NB_CTX_C(cleanup), &typeid(Value), static_cast<int64_t>(dtype));
  }
};

/// A shape or a list of axes: one integer, or a sequence of them.
template <class T>
struct type_caster<wootz::SmallVector<T>> {
  NB_TYPE_CASTER(wootz::SmallVector<T>, io_name("int | collections.abc.Sequence[int]", "tuple[int, ...]"))

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    const auto append = [&](handle item) {
      make_caster<T> number;
      if (PyFloat_Check(item.ptr()) || !number.from_python(item, flags, cleanup)) return false;
      value.push_back(number.value);
      return true;
    };
    value.clear();
    const wootz::array* held = wootz::python::as_array(source);
    if (held != nullptr ? held->ndim() == 0 : PySequence_Check(source.ptr()) == 0) return append(source);
    const object items = steal(PySequence_Tuple(source.ptr()));
    if (!items.is_valid()) PyErr_Clear();
    if (!items.is_valid()) return false;
    for (const handle item : borrow<nanobind::tuple>(items)) {
      if (!append(item)) return false;
    }
    return true;
  }

  static handle from_cpp(const wootz::SmallVector<T>& values, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) {
    PyObject* result = PyTuple_New(static_cast<Py_ssize_t>(values.size()));
    for (size_t i = 0; result != nullptr && i < values.size(); ++i)
      PyTuple_SetItem(result, static_cast<Py_ssize_t>(i), PyLong_FromLongLong(values[i]));
    return result;
  }
};

/// Signatures are to name it as its caster does, not as a variant.
template <>
struct remove_opt_mono<wootz::StreamOrDevice> {
  using type = wootz::StreamOrDevice;
};

template <>
struct type_caster<wootz::StreamOrDevice> {
  NB_TYPE_CASTER(wootz::StreamOrDevice, const_name<wootz::Stream>() + const_name(" | ") +
                                            const_name<wootz::Device>() + const_name(" | ") +
                                            const_name<wootz::DeviceType>())

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    wootz::DeviceType type{};
    if (source.is_none()) {
      value = std::monostate();
    } else if (isinstance<wootz::Stream>(source)) {
      value = *inst_ptr<wootz::Stream>(source);
    } else if (isinstance<wootz::Device>(source)) {
      value = *inst_ptr<wootz::Device>(source);
    } else if (try_cast(source, type, false)) {
      value = wootz::Device(type);
    } else {
      return false;
    }
    return true;
  }
};

}  // namespace nanobind::detail
