#include <cmath>
#include <numbers>

#include "bindings.h"
#include "refuse.h"

namespace wootz::python {
namespace {

struct FloatInfo {
  Dtype dtype;
};
struct IntegerInfo {
  Dtype dtype;
};

using DtypeOrArray = std::variant<Dtype, array>;

Dtype dtype_in(const DtypeOrArray& given) {
  return given.index() == 0 ? std::get<Dtype>(given) : std::get<array>(given).dtype();
}

template <class Info>
void bind_common_limits(nb::class_<Info>& type) {
  type.def_ro("dtype", &Info::dtype, "The dtype that these are the limits of.")
      .def_prop_ro(
          "bits", [](Info info) { return 8 * size_of(info.dtype); }, "Bits in one element.")
      .def("__repr__", [](nb::handle self) {
        return nb::str("{0.__class__.__name__}(min={0.min}, max={0.max}, dtype={0.dtype.name})").format(self);
      });
}

void bind_limits(nb::module_& module) {
  const auto fraction_bits = [](FloatInfo info) {
    return info.dtype == float16 ? 10 : info.dtype == bfloat16 ? 7 : info.dtype == float32 ? 23 : 52;
  };
  nb::class_<FloatInfo> floats(module, "finfo", "The limits of a floating-point dtype, or of an array's.");
  bind_common_limits(floats);
  floats
      .def(
          "__init__",
          [](FloatInfo* self, const DtypeOrArray& given) {
            const Dtype dtype = dtype_in(given);
            if (!is_inexact(dtype))
              refuse("finfo: expected a floating-point dtype, got {}", to_string(dtype));
            new (self) FloatInfo{dtype == complex64 ? float32 : dtype};
          },
          "dtype"_a.noconvert())
      .def_prop_ro(
          "max", [](FloatInfo info) { return largest_finite(info.dtype); }, "The largest finite value.")
      .def_prop_ro(
          "min", [](FloatInfo info) { return -largest_finite(info.dtype); }, "The lowest finite value.")
      .def_prop_ro(
          "eps", [=](FloatInfo info) { return std::ldexp(1.0, -fraction_bits(info)); },
          "The gap between 1 and the next value.")
      .def_prop_ro(
          "smallest_normal",
          [](FloatInfo info) { return std::ldexp(1.0, 1 - std::ilogb(largest_finite(info.dtype))); },
          "The smallest positive value with full precision.");

  const auto highest = [](IntegerInfo info) {
    return UINT64_MAX >> (64 - 8 * size_of(info.dtype) + (is_signed(info.dtype) ? 1 : 0));
  };
  nb::class_<IntegerInfo> integers(module, "iinfo", "The limits of an integer dtype, or of an array's.");
  bind_common_limits(integers);
  integers
      .def(
          "__init__",
          [](IntegerInfo* self, const DtypeOrArray& given) {
            const Dtype dtype = dtype_in(given);
            if (!is_integer(dtype)) refuse("iinfo: expected an integer dtype, got {}", to_string(dtype));
            new (self) IntegerInfo{dtype};
          },
          "dtype"_a.noconvert())
      .def_prop_ro("max", highest, "The largest value.")
      .def_prop_ro(
          "min",
          [=](IntegerInfo info) { return is_signed(info.dtype) ? static_cast<int64_t>(~highest(info)) : 0; },
          "The lowest value.");
}

}  // namespace

void bind_dtypes(nb::module_& module) {
  nb::enum_<Dtype> dtypes(module, "Dtype", "The type of an array's elements.");
  for (int i = 0; i < kDtypeCount; ++i) {
    const auto dtype = static_cast<Dtype>(i);
    dtypes.value(dtype == bool_ ? "bool_" : std::string(to_string(dtype)).c_str(), dtype);
  }
  const auto spelled = [](Dtype dtype) { return fmt::format("wootz.core.{}", to_string(dtype)); };
  dtypes.export_values()
      .def_prop_ro("size", &size_of, "Bytes in one element.")
      .def("__repr__", spelled)
      .def("__str__", spelled);

  using enum DtypeCategory;
  nb::enum_<DtypeCategory>(module, "DtypeCategory", "A family of dtypes, for `issubdtype`.")
      .value("complexfloating", complexfloating)
      .value("floating", floating)
      .value("inexact", inexact)
      .value("signedinteger", signedinteger)
      .value("unsignedinteger", unsignedinteger)
      .value("integer", integer)
      .value("number", number)
      .value("generic", generic)
      .export_values();
  using DtypeOrCategory = std::variant<Dtype, DtypeCategory>;
  module.def(
      "issubdtype",
      [](DtypeOrCategory a, DtypeOrCategory b) {
        if (b.index() == 0) return a == b;
        return std::visit([&](auto each) { return issubdtype(each, std::get<DtypeCategory>(b)); }, a);
      },
      "arg1"_a.noconvert(), "arg2"_a.noconvert(), "Whether the first is the second, or one of its family.");
  module.def(
      "result_type",
      [](const nb::args& items) {
        if (items.empty()) throw nb::value_error("result_type: expected at least one array or dtype");
        Dtype result = bool_;
        for (const nb::handle item : items) {
          if (!as_scalar(item))
            result = promote_types(
                result, nb::isinstance<Dtype>(item) ? nb::cast<Dtype>(item) : to_array(item).dtype());
        }
        for (const nb::handle item : items) {
          if (const std::optional<Scalar> weak = as_scalar(item)) result = weak_scalar(*weak, result).dtype();
        }
        return result;
      },
      "arrays_and_dtypes"_a, "The dtype of an operation on the given arrays, dtypes and numbers.");
  bind_limits(module);

  module.attr("e") = std::numbers::e;
  module.attr("euler_gamma") = std::numbers::egamma;
  module.attr("inf") = HUGE_VAL;
  module.attr("nan") = std::nan("");
  module.attr("newaxis") = nb::none();
  module.attr("pi") = std::numbers::pi;
}

}  // namespace wootz::python
