// What the array API standard has and MLX has not, for libraries that are written against it.

#include "bindings.h"
#include "refuse.h"
#include "wootz/algebra.h"
#include "wootz/sort.h"

namespace wootz::python {
namespace {

struct NamespaceInfo {};

bool is_kind(Dtype dtype, nb::handle kind) {
  using enum DtypeCategory;
  if (nb::isinstance<Dtype>(kind)) return dtype == nb::cast<Dtype>(kind);
  if (nb::isinstance<nb::tuple>(kind)) {
    bool found = false;
    for (const nb::handle each : kind) found |= is_kind(dtype, each);
    return found;
  }
  const std::string name = nb::str(kind).c_str();
  if (name == "bool") return dtype == bool_;
  for (const auto& [known, category] : {std::pair{"signed integer", signedinteger},
                                        {"unsigned integer", unsignedinteger},
                                        {"integral", integer},
                                        {"real floating", floating},
                                        {"complex floating", complexfloating},
                                        {"numeric", number}}) {
    if (name == known) return issubdtype(dtype, category);
  }
  refuse("isdtype: expected a dtype or a kind such as 'integral' or 'real floating', got '{}'", name);
}

void bind_inspection(nb::module_& module, nb::class_<array>& type) {
  module.attr("__array_api_version__") = "2024.12";
  module.attr("bool") = bool_;
  module.def("isdtype", is_kind, "dtype"_a, "kind"_a,
             "Whether the dtype is of a kind of the array API standard, or of one in a tuple.");
  nb::class_<NamespaceInfo>(module, "__array_namespace_info__",
                            "What the array API standard asks about a library.")
      .def(nb::init<>())
      .def("capabilities",
           [](NamespaceInfo) {
             nb::dict facts;
             facts["boolean indexing"] = facts["data-dependent shapes"] = true;
             facts["max dimensions"] = kMaxRank;
             return facts;
           })
      .def("default_device", [](NamespaceInfo) { return default_device(); })
      .def("devices",
           [](NamespaceInfo) {
             return is_available(Device::gpu) ? std::vector<Device>{Device::cpu, Device::gpu}
                                              : std::vector<Device>{Device::cpu};
           })
      .def(
          "default_dtypes",
          [](NamespaceInfo, nb::handle) {
            nb::dict dtypes;
            dtypes["real floating"] = float32;
            dtypes["complex floating"] = complex64;
            dtypes["integral"] = dtypes["indexing"] = int32;
            return dtypes;
          },
          nb::kw_only(), "device"_a = nb::none())
      .def(
          "dtypes",
          [](NamespaceInfo, nb::handle, nb::handle kind) {
            nb::dict dtypes;
            for (int i = 0; i < kDtypeCount; ++i) {
              const auto dtype = static_cast<Dtype>(i);
              if (!is_half(dtype) && (kind.is_none() || is_kind(dtype, kind)))
                dtypes[nb::cast(to_string(dtype))] = dtype;
            }
            return dtypes;
          },
          nb::kw_only(), "device"_a = nb::none(), "kind"_a = nb::none());
  type.def(
          "__array_namespace__", [module = nb::handle(module)](nb::handle, nb::handle) { return module; },
          "api_version"_a = nb::none())
      .def_prop_ro(
          "mT", [](const array& a) { return matrix_transpose(a); },
          "The array with its last two axes swapped.")
      .def_prop_ro(
          "device", [](const array&) { return default_device(); },
          "The default device: an array goes wherever it is used.")
      .def(
          "to_device", [](const array& a, Device) { return a; }, "device"_a,
          "The array itself, which goes wherever it is used.");
}

/// Gives a function one more overload, which is tried last: it takes `keyword` out of the arguments,
/// and gives `adapt` its value and the function with the others bound.
template <class Adapt>
void accept(nb::module_& module, const char* name, const char* keyword, Adapt adapt) {
  module.def(
      name,
      [module = nb::handle(module), name, keyword, adapt](nb::handle first, const nb::args& rest,
                                                          const nb::kwargs& given) -> nb::object {
        if (!given.contains(keyword)) throw nb::next_overload();
        const nb::object value = given.attr("pop")(keyword);
        return adapt(value, first, given,
                     [&](nb::handle operand) { return module.attr(name)(operand, *rest, **given); });
      },
      nb::sig(
          fmt::format("def {}(x: object, /, *args: object, {}: object, **kwargs: object) -> wootz.core.array",
                      name, keyword)
              .c_str()));
}

void bind_keywords(nb::module_& module) {
  const auto ignore = [](nb::handle, nb::handle x, const nb::kwargs&, auto call) { return call(x); };
  for (const char* name : {"arange", "asarray", "astype", "empty", "empty_like", "eye", "from_dlpack", "full",
                           "full_like", "linspace", "ones", "ones_like", "zeros", "zeros_like"}) {
    accept(module, name, "device", ignore);
  }
  // Arrays are values, and sorts are stable.
  for (const char* name : {"astype", "reshape"}) accept(module, name, "copy", ignore);
  for (const bool positions : {false, true}) {
    module.def(
        positions ? "argsort" : "sort",
        [positions](const ArrayLike& x, std::optional<int> axis, bool descending, bool /*stable*/, Where s) {
          const auto order = positions ? argsort : sort;
          if (!descending) return order(x, axis, s);
          const Axes along{axis.value_or(0)};
          array backwards =
              flip(order(flip(axis ? *x.value : flatten(x, 0, -1, s), along, s), along[0], s), along, s);
          if (!positions) return backwards;
          return subtract(array(std::max<int64_t>(backwards.shape(along[0]) - 1, 0), backwards.dtype()),
                          backwards, s);
        },
        "x"_a, "axis"_a.none() = -1, nb::kw_only(), "descending"_a = false, "stable"_a = true,
        "stream"_a = nb::none());
  }
  for (const char* name : {"sum", "prod"}) {
    accept(module, name, "dtype", [name](nb::handle dtype, nb::handle x, const nb::kwargs&, auto call) {
      return dtype.is_none() ? call(x)
                             : call(nb::cast(to_array(x, cast_for<Dtype>(name, "one of our dtypes", dtype))))
                                   .attr("astype")(dtype);
    });
  }
  for (const char* name : {"full", "full_like"}) {
    accept(module, name, "fill_value",
           [](nb::handle value, nb::handle x, const nb::kwargs& given, auto call) {
             given["vals"] = value;
             return call(x);
           });
  }
  module.def(
      "clip",
      [module = nb::handle(module)](nb::handle x, nb::handle low, nb::handle high) {
        return module.attr("clip")(x, low, high);
      },
      "x"_a, "min"_a = nb::none(), "max"_a = nb::none());
}

array sign_bit(const array& a) {
  if (!is_floating(a.dtype())) return a < array(0, a.dtype());
  return view(a, a.itemsize() == 2 ? int16 : a.itemsize() == 4 ? int32 : int64) < 0;
}

void bind_functions(nb::module_& module) {
  module.def(
      "signbit", [](const ArrayLike& x) { return sign_bit(x); }, "x"_a, "Whether the sign bit is set.");
  module.def(
      "copysign",
      [](nb::handle x1, nb::handle x2) {
        const auto [magnitude, signs] = to_operands(x1, x2);
        return where(sign_bit(signs), -abs(magnitude), abs(magnitude));
      },
      "x1"_a, "x2"_a, "The magnitude of the first with the sign of the second.");

  const auto distinct = [](const array& x) {
    return without_gil(x, [](const array& kept) { return unique(kept); });
  };
  module.def(
      "unique_values", [distinct](const array& x) { return distinct(x).values; }, "x"_a,
      "`unique`, under the standard's name.");
  for (const auto& [name, fields] : {std::pair{"unique_counts", "values counts"},
                                     {"unique_inverse", "values inverse_indices"},
                                     {"unique_all", "values indices inverse_indices counts"}}) {
    module.def(
        name,
        [distinct,
         result = nb::module_::import_("collections").attr("namedtuple")(name, fields)](const array& x) {
          const Unique found = distinct(x);
          nb::list values;
          for (const auto& [field, value] : {std::pair{"values", found.values},
                                             {"indices", found.index},
                                             {"inverse_indices", found.inverse},
                                             {"counts", found.counts}}) {
            if (nb::hasattr(result, field)) values.append(value);
          }
          return result(*values);
        },
        "x"_a, "`unique`, with its results in a named tuple.");
  }
}

}  // namespace

void bind_array_api(nb::module_& module, nb::class_<array>& type) {
  bind_inspection(module, type);
  bind_keywords(module);
  bind_functions(module);
}

}  // namespace wootz::python
