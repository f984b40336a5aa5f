#include "bindings.h"
#include "wootz/scan.h"

namespace wootz::python {

void bind_scans(nb::module_& module, nb::class_<array>& type) {
  using Scan = array (*)(const array&, std::optional<int>, bool, bool, Where);
  const auto define = [&](const char* name, auto function, const char* summary, const auto&... more) {
    module.def(name, function, "a"_a, "axis"_a = nb::none(), nb::kw_only(), "reverse"_a = false,
               "inclusive"_a = true, more..., "stream"_a = nb::none(), summary);
  };
  const auto plain = [](Scan scan) {
    return [scan](const ArrayLike& a, std::optional<int> axis, bool reverse, bool inclusive, Where s) {
      return scan(a, axis, reverse, inclusive, s);
    };
  };
  const auto with_dtype = [](Scan scan) {
    return [scan](const ArrayLike& a, std::optional<int> axis, bool reverse, bool inclusive,
                  std::optional<Dtype> dtype, Where s) {
      const array result = scan(astype(a, dtype.value_or(a->dtype()), s), axis, reverse, inclusive, s);
      return astype(result, dtype.value_or(result.dtype()), s);
    };
  };
  define("cumsum", with_dtype(cumsum), "The running sum along an axis, or of the flattened array.",
         "dtype"_a = nb::none());
  define("cumprod", with_dtype(cumprod), "The running product along an axis, or of the flattened array.",
         "dtype"_a = nb::none());
  define("cummin", plain(cummin), "The smallest element so far; NaN from the first NaN on.");
  define("cummax", plain(cummax), "The largest element so far; NaN from the first NaN on.");
  define("logcumsumexp", plain(logcumsumexp), "`log(cumsum(exp(a)))`, without overflow.");
  for (const char* name : {"cumsum", "cumprod", "cummin", "cummax", "logcumsumexp"})
    also_method(module, type, name);
  for (const auto& [name, scan, identity] :
       {std::tuple{"cumulative_sum", &cumsum, 0}, {"cumulative_prod", &cumprod, 1}}) {
    define(
        name,
        [scan = with_dtype(scan), identity](const ArrayLike& a, std::optional<int> axis, bool reverse,
                                            bool inclusive, std::optional<Dtype> dtype, bool initial,
                                            Where s) {
          array result = scan(a, axis, reverse, inclusive, dtype, s);
          if (!initial) return result;
          Shape shape = result.shape();
          shape[(axis.value_or(0) + result.ndim()) % result.ndim()] = 1;
          const array start = full(shape, identity, result.dtype(), s);
          return concatenate({reverse ? result : start, reverse ? start : result}, axis.value_or(0), s);
        },
        "The array API's name for the scan. `include_initial` adds the value that it starts from.",
        "dtype"_a = nb::none(), "include_initial"_a = false);
  }
}

}  // namespace wootz::python
