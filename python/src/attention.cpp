#include "wootz/attention.h"

#include "bindings.h"

namespace wootz::python {

void bind_attention(nb::module_& fast) {
  fast.def(
      "scaled_dot_product_attention",
      [](const array& q, const array& k, const array& v, double scale, int64_t window_size,
         const std::optional<std::variant<std::string, array>>& mask, const std::optional<array>& sinks,
         bool /*force_fused*/, Where s) {
        fast::AttentionOptions options{.window_size = window_size, .sinks = sinks};
        if (const auto* name = mask ? std::get_if<std::string>(&*mask) : nullptr) {
          if (*name != "causal") {
            throw std::invalid_argument(
                "scaled_dot_product_attention: mask must be None, 'causal' or an array, got '" + *name + "'");
          }
          options.causal = true;
        } else if (mask) {
          options.mask = std::get<array>(*mask);
        }
        return fast::scaled_dot_product_attention(q, k, v, scale, options, s);
      },
      "q"_a, "k"_a, "v"_a, nb::kw_only(), "scale"_a, "window_size"_a = -1, "mask"_a = nb::none(),
      "sinks"_a = nb::none(), "force_fused"_a = false, "stream"_a = nb::none(),
      "`softmax(scale * q @ k.T + mask) @ v`, without storing the scores.\n\n"
      "The axes are (batch, heads, positions, features), and neighbouring heads of `q` may share one of "
      "`k` and `v`. The last query stands at the last key. `mask` is 'causal', or an array that is False "
      "where a key is hidden or is added to the scores. `window_size` hides the keys that are at least "
      "that far from a query. `sinks` gives each head one more score, whose value is zero. A query that "
      "sees no key gives 0. Every call is fused, whatever `force_fused` says.");
  fast.def("gated_delta_update", &fast::gated_delta_update, "q"_a, "k"_a, "v"_a, "gamma"_a, "beta"_a,
           "initial_state"_a = nb::none(), "mask"_a = nb::none(), "stream"_a = nb::none(),
           "Linear attention by the gated delta rule: `(outputs, last state)`.\n\n"
           "At each position the state is multiplied by `gamma`, what it holds for the key moves a share "
           "`beta` of the way to the value, "
           "and the query reads it. `q`, `k` and `v` are (batch, positions, heads, features), and "
           "neighbouring heads of `v` may share one of the others. "
           "`beta` has no features, and `gamma` none or those of `k`. The state is (batch, heads, features "
           "of `v`, features of `k`), in float32 or wider. "
           "Where `mask`, of (batch, positions), is False, the state stays and the output is 0.");
}

}  // namespace wootz::python
