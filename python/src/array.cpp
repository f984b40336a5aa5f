// The array type: construction, attributes, operators and conversion to Python values.

#include "bindings.h"
#include "refuse.h"

namespace wootz::python {
namespace {

/// Stands for whatever `to_array` takes, where nanobind asks for a type to convert from.
struct Convertible {};

}  // namespace
}  // namespace wootz::python

template <>
struct nanobind::detail::type_caster<wootz::python::Convertible> {
  NB_TYPE_CASTER(wootz::python::Convertible, const_name("object"))
  static bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return wootz::python::is_array_like(source);
  }
};

namespace wootz::python {
namespace {

using Unary = array (*)(const array&, Where);
using Binary = array (*)(const array&, const array&, Where);

/// Runs a type slot's body. Operators are slots, and not overloaded methods, because finding an
/// overload would cost as much as recording the op.
template <class Body>
PyObject* as_slot(Body body) noexcept {
  try {
    return body().release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const nb::builtin_exception& error) {
    PyErr_SetString(error.type() == nb::exception_type::type_error ? PyExc_TypeError : PyExc_ValueError,
                    error.what());
  } catch (const std::bad_alloc& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

template <Unary kOp>
PyObject* unary_slot(PyObject* a) {
  return as_slot([&] { return nb::cast(kOp(to_array(a), {})); });
}

template <Binary kOp, bool kInPlace = false>
PyObject* binary_slot(PyObject* a, PyObject* b) {
  return as_slot([&]() -> nb::object {
    array* first = as_array(a);
    const array* second = as_array(b);
    if (first == nullptr ? second == nullptr || !is_array_like(a) : second == nullptr && !is_array_like(b))
      return nb::not_implemented();
    array result = first == nullptr    ? kOp(to_operand(a, second->dtype()), *second, {})
                   : second == nullptr ? kOp(*first, to_operand(b, first->dtype()), {})
                                       : kOp(*first, *second, {});
    if (!kInPlace || first == nullptr) return nb::cast(std::move(result));
    *first = std::move(result);
    return nb::borrow(a);
  });
}

template <bool kInPlace>
PyObject* power_slot(PyObject* a, PyObject* b, PyObject* modulus) {
  return modulus == Py_None ? binary_slot<power, kInPlace>(a, b) : nb::not_implemented().release().ptr();
}

PyObject* compare_slot(PyObject* a, PyObject* b, int how) {
  // In the order of Py_LT to Py_GE.
  constexpr binaryfunc kSlots[] = {binary_slot<less>,    binary_slot<less_equal>,
                                   binary_slot<equal>,   binary_slot<not_equal>,
                                   binary_slot<greater>, binary_slot<greater_equal>};
  return kSlots[how](a, b);
}

/// By identity, since `==` gives an array.
Py_hash_t hash_slot(PyObject* a) {
  return reinterpret_cast<Py_hash_t>(a) / Py_hash_t{alignof(std::max_align_t)};
}

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

#define WOOTZ_SLOTS(name, op) \
  slot(Py_nb_##name, binary_slot<op>), slot(Py_nb_inplace_##name, binary_slot<op, true>)

const PyType_Slot* slots() {
  static const PyType_Slot kSlots[] = {WOOTZ_SLOTS(add, add),
                                       WOOTZ_SLOTS(subtract, subtract),
                                       WOOTZ_SLOTS(multiply, multiply),
                                       WOOTZ_SLOTS(true_divide, divide),
                                       WOOTZ_SLOTS(floor_divide, floor_divide),
                                       WOOTZ_SLOTS(remainder, remainder),
                                       WOOTZ_SLOTS(matrix_multiply, matmul),
                                       WOOTZ_SLOTS(and, bitwise_and),
                                       WOOTZ_SLOTS(or, bitwise_or),
                                       WOOTZ_SLOTS(xor, bitwise_xor),
                                       WOOTZ_SLOTS(lshift, left_shift),
                                       WOOTZ_SLOTS(rshift, right_shift),
                                       slot(Py_nb_power, power_slot<false>),
                                       slot(Py_nb_inplace_power, power_slot<true>),
                                       slot(Py_nb_negative, unary_slot<negative>),
                                       slot(Py_nb_absolute, unary_slot<abs>),
                                       slot(Py_nb_invert, unary_slot<bitwise_invert>),
                                       slot(Py_tp_richcompare, compare_slot),
                                       slot(Py_tp_hash, hash_slot),
                                       slot(Py_bf_getbuffer, get_buffer),
                                       slot(Py_bf_releasebuffer, release_buffer),
                                       {0, nullptr}};
  return kSlots;
}

nb::object item(const array& a) {
  return to_python(without_gil(a, [](const array& kept) { return kept.item(); }));
}
std::string spelled(const array& a) {
  return without_gil(a, [](const array& kept) { return to_string(kept); });
}

int64_t length_of(const array& a) {
  if (a.ndim() == 0) throw nb::type_error("a 0-d array has no length");
  return a.shape(0);
}

struct ArrayIterator {
  array source;
  int64_t next = 0;
};

}  // namespace

nb::class_<array> bind_array(nb::module_& module) {
  nb::class_<array> type(
      module, "array",
      "An n-dimensional value, computed when it is first needed.\n\n"
      "`val` is a number, nested lists, or another library's array, which is copied. Without a `dtype`, "
      "Python's "
      "integers give int32 (int64 if they need it), and its floats and float64 data give float32.",
      nb::type_slots(slots()), nb::is_weak_referenceable(), nb::pooled());
  nb::class_<ArrayIterator>(module, "ArrayIterator", "Goes over an array's first axis.")
      .def("__iter__", [](nb::handle self) { return self; })
      .def("__next__", [](ArrayIterator& self) {
        if (self.next == self.source.shape(0)) throw nb::stop_iteration();
        return get_item(self.source, nb::int_(self.next++));
      });

  type.def(
          "__init__",
          [](array* self, nb::handle value, std::optional<Dtype> dtype) {
            new (self) array(to_array(value, dtype));
          },
          "val"_a, "dtype"_a = nb::none())
      .def_prop_ro(
          "shape", [](const array& a) { return a.shape(); }, "The length of each axis.")
      .def_prop_ro("dtype", &array::dtype, "The type of the elements.")
      .def_prop_ro("ndim", &array::ndim, "The number of axes.")
      .def_prop_ro("size", &array::size, "The number of elements.")
      .def_prop_ro("itemsize", &array::itemsize, "Bytes in one element.")
      .def_prop_ro("nbytes", &array::nbytes, "Bytes in all the elements.")
      .def_prop_ro(
          "T", [](const array& a) { return transpose(a); }, "The array with its axes reversed.")
      .def_prop_ro(
          "real", [](const array& a) { return real(a); }, "The real part.")
      .def_prop_ro(
          "imag", [](const array& a) { return imag(a); }, "The imaginary part.")
      .def("item", item, "The only element, as a Python number.")
      .def("tolist", to_list, "The elements, as nested lists.")
      .def("__bool__",
           [](const array& a) {
             if (a.size() != 1)
               refuse("an array of shape {} is neither true nor false: use any() or all()",
                      to_string(a.shape()));
             return nb::bool_(item(a));
           })
      .def("__int__", [](const array& a) { return nb::int_(item(a)); })
      .def("__float__", [](const array& a) { return nb::float_(item(a)); })
      .def("__complex__",
           [](const array& a) { return nb::handle(reinterpret_cast<PyObject*>(&PyComplex_Type))(item(a)); })
      .def("__pos__", [](const array& a) { return a; })
      .def("__divmod__", [](const array& a, nb::handle b) { return divmod(a, to_operand(b, a.dtype())); })
      .def("__rdivmod__", [](const array& b, nb::handle a) { return divmod(to_operand(a, b.dtype()), b); })
      .def("__len__", length_of)
      .def("__contains__",
           [](const array& a, nb::handle value) {
             return nb::bool_(item(any(equal(a, to_operand(value, a.dtype())))));
           })
      .def("__iter__",
           [](const array& a) {
             length_of(a);
             return ArrayIterator{a};
           })
      .def("__getitem__", get_item, "key"_a.none())
      .def(
          "__setitem__", [](array& a, nb::handle key, nb::handle value) { a = with_item(a, key, value); },
          "key"_a.none(), "value"_a)
      .def("__copy__", [](const array& a) { return a; })
      .def("__deepcopy__", [](const array& a, nb::handle) { return a; })
      .def("__repr__", spelled)
      .def("__format__", [](const array& a, const nb::str& spec) -> nb::object {
        return nb::len(spec) == 0 ? nb::cast(spelled(a)) : item(a).attr("__format__")(spec);
      });
  nb::implicitly_convertible<Convertible, array>();
  return type;
}

void also_method(nb::module_& module, nb::class_<array>& type, const char* name) {
  const nb::object function = module.attr(name);
  // Its documentation starts with a line for each overload, of which the last is the widest.
  const auto doc = nb::cast<std::string>(function.attr("__doc__"));
  const size_t end = doc.find("\n\n");
  const size_t after_first = doc.find(", ", doc.rfind('\n', end - 1) + 1);
  type.def(
      name,
      [function](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
        return function(self, *args, **kwargs);
      },
      nb::sig(fmt::format("def {}(self{}", name, doc.substr(after_first, end - after_first)).c_str()),
      nb::cast<const char*>(function.attr("__nb_signature__")[0][1]));
}

}  // namespace wootz::python
