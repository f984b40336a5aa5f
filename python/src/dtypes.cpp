#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "bindings.h"

namespace wootz::python {
namespace {

struct FloatInfo {
  Dtype dtype;
};
struct IntegerInfo {
  Dtype dtype;
};

void bind_limits(nb::module_& module) {
  const auto fraction_bits = [](FloatInfo info) {
    return info.dtype == float16 ? 10 : info.dtype == bfloat16 ? 7 : info.dtype == float32 ? 23 : 52;
  };
  nb::class_<FloatInfo>(module, "finfo", "The limits of a floating-point dtype.")
      .def("__init__",
           [](FloatInfo* self, Dtype dtype) {
             if (!is_inexact(dtype))
               throw nb::value_error(
                   fmt::format("finfo: expected a floating-point dtype, got {}", to_string(dtype)).c_str());
             new (self) FloatInfo{dtype == complex64 ? float32 : dtype};
           })
      .def_ro("dtype", &FloatInfo::dtype)
      .def_prop_ro("bits", [](FloatInfo info) { return 8 * size_of(info.dtype); })
      .def_prop_ro("max", [](FloatInfo info) { return largest_finite(info.dtype); })
      .def_prop_ro("min", [](FloatInfo info) { return -largest_finite(info.dtype); })
      .def_prop_ro("eps", [=](FloatInfo info) { return std::ldexp(1.0, -fraction_bits(info)); })
      .def_prop_ro("smallest_normal", [](FloatInfo info) {
        return std::ldexp(1.0, 1 - std::ilogb(largest_finite(info.dtype)));
      });

  const auto highest = [](IntegerInfo info) {
    return UINT64_MAX >> (64 - 8 * size_of(info.dtype) + (is_signed(info.dtype) ? 1 : 0));
  };
  nb::class_<IntegerInfo>(module, "iinfo", "The limits of an integer dtype.")
      .def("__init__",
           [](IntegerInfo* self, Dtype dtype) {
             if (!is_integer(dtype))
               throw nb::value_error(
                   fmt::format("iinfo: expected an integer dtype, got {}", to_string(dtype)).c_str());
             new (self) IntegerInfo{dtype};
           })
      .def_ro("dtype", &IntegerInfo::dtype)
      .def_prop_ro("max", highest)
      .def_prop_ro("min", [=](IntegerInfo info) {
        return is_signed(info.dtype) ? static_cast<int64_t>(~highest(info)) : 0;
      });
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
  module.def("issubdtype", nb::overload_cast<Dtype, DtypeCategory>(&issubdtype), "arg1"_a, "arg2"_a,
             "Whether the first is the second, or one of its family.");
  module.def("issubdtype", nb::overload_cast<DtypeCategory, DtypeCategory>(&issubdtype));
  module.def("issubdtype", [](Dtype a, Dtype b) { return a == b; });
  module.def("issubdtype", [](DtypeCategory, Dtype) { return false; });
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
      "The dtype of an operation on the given arrays, dtypes and numbers.");
  bind_limits(module);

  module.attr("e") = std::numbers::e;
  module.attr("euler_gamma") = std::numbers::egamma;
  module.attr("inf") = HUGE_VAL;
  module.attr("nan") = std::nan("");
  module.attr("newaxis") = nb::none();
  module.attr("pi") = std::numbers::pi;
}

}  // namespace wootz::python
