// Derivatives and vmap, over trees.

#include "refuse.h"
#include "signals.h"
#include "trees.h"

namespace wootz::python {
namespace {

/// The arguments that a gradient is taken with respect to, by number or by name.
nb::list chosen_arguments(const std::optional<Axes>& argnums,
                          const std::variant<std::string, std::vector<std::string>>& argnames) {
  const auto* one_name = std::get_if<std::string>(&argnames);
  const std::vector<std::string> names = one_name != nullptr ? std::vector{*one_name} : std::get<1>(argnames);
  Axes numbers = argnums.value_or(names.empty() ? Axes{0} : Axes());
  std::ranges::sort(numbers);
  if (numbers.empty() && names.empty()) refuse("grad: expected at least one of argnums and argnames");
  if (!numbers.empty() && (numbers[0] < 0 || std::ranges::adjacent_find(numbers) != numbers.end()))
    refuse("grad: argnums must be distinct and not negative, got {}", nb::repr(nb::cast(numbers)).c_str());
  nb::list chosen;
  for (const int number : numbers) chosen.append(number);
  for (const std::string& name : names) chosen.append(name);
  return chosen;
}

nb::object call_with_gradients(nb::handle fun, const nb::list& chosen, bool with_value, const nb::args& args,
                               const nb::kwargs& kwargs) {
  nb::list positional(args);
  const nb::dict named = nb::steal<nb::dict>(PyDict_Copy(kwargs.ptr()));
  const auto holder = [&](nb::handle which) {
    return nb::isinstance<nb::str>(which) ? nb::handle(named) : positional;
  };
  nb::list trees;
  for (const nb::handle which : chosen) {
    if (nb::isinstance<nb::str>(which) ? !named.contains(which) : nb::cast<size_t>(which) >= args.size()) {
      refuse("grad: there is no argument {} in a call with {} positional arguments and the keywords {}",
             nb::repr(which).c_str(), args.size(), nb::repr(named.keys()).c_str());
    }
    const nb::object tree = holder(which)[which];
    if (is_array_like(tree) && !is_list_or_tuple(tree) && as_array(tree) == nullptr)
      refuse("grad: argument {} must be an array or a tree of arrays, got {}", nb::repr(which).c_str(),
             type_name_of(tree));
    trees.append(tree);
  }
  // The function may change the trees.
  const nb::object form = skeleton(trees);

  nb::object value;
  const auto traced = [&](const ArrayList& primals) {
    Substitution substitution(primals);
    for (size_t i = 0; i < chosen.size(); ++i) holder(chosen[i])[chosen[i]] = substitution.argument(trees[i]);
    value = call_back(fun, positional, named);
    const bool several = with_value && is_list_or_tuple(value);
    const nb::object loss = several && nb::len(value) > 0 ? value[0] : value;
    if (as_array(loss) == nullptr) {
      refuse("grad: expected the function to return a scalar array{}, got {}",
             with_value ? ", or a tuple that starts with one" : "", type_name_of(loss));
    }
    return ArrayList{*as_array(loss)};
  };
  const nb::object all = filled(form, value_and_grad(traced)(arrays_of(trees)).second);

  nb::list by_number;
  nb::dict by_name;
  for (size_t i = 0; i < chosen.size(); ++i)
    nb::isinstance<nb::str>(chosen[i]) ? void(by_name[chosen[i]] = all[i]) : by_number.append(all[i]);
  nb::object gradients = by_number.empty()       ? nb::none()
                         : by_number.size() == 1 ? nb::object(by_number[0])
                                                 : nb::tuple(by_number);
  if (!by_name.empty()) gradients = nb::make_tuple(gradients, by_name);
  return with_value ? nb::make_tuple(value, gradients) : gradients;
}

/// `vjp` or `jvp`. Lists of arrays give lists of arrays; the arguments may also be trees.
template <auto kTransform>
nb::tuple product_with_jacobian(const nb::callable& fun, nb::handle primals, nb::handle vectors) {
  const nb::list arguments =
      as_array(primals) != nullptr ? nb::list(nb::make_tuple(primals)) : nb::list(primals);
  nb::object form = skeleton(arguments), results;
  const auto traced = [&](const ArrayList& inputs) {
    Substitution substitution(inputs);
    const nb::object value = call_back(fun, substitution.argument(arguments));
    results = skeleton(nb::list(is_list_or_tuple(value) ? value : nb::make_tuple(value)));
    return arrays_of(value);
  };
  const auto [outputs, products] = kTransform(traced, arrays_of(arguments), arrays_of(vectors));
  return nb::make_tuple(filled(results, outputs), filled(kTransform == &jvp ? results : form, products));
}

/// Appends an axis for each array of `tree`. One integer, or None, stands for a whole subtree.
void collect_axes(const char* role, nb::handle axes, nb::handle tree, MappedAxes& found) {
  const Recursion guard(" while matching axes");
  if (std::optional<int> axis; nb::try_cast(axes, axis)) {
    found.resize(found.size() + arrays_of(tree).size(), axis);
  } else if (is_list_or_tuple(axes) && is_list_or_tuple(tree) && nb::len(axes) == nb::len(tree)) {
    for (size_t i = 0; i < nb::len(tree); ++i) collect_axes(role, axes[i], tree[i], found);
  } else if (nb::isinstance<nb::dict>(axes) && nb::isinstance<nb::dict>(tree) &&
             axes.attr("keys")().equal(tree.attr("keys")())) {
    for (const auto [key, value] : nb::borrow<nb::dict>(tree)) collect_axes(role, axes[key], value, found);
  } else if (is_list_or_tuple(axes) && nb::len(axes) == 1) {
    collect_axes(role, axes[0], tree, found);
  } else {
    refuse(
        "vmap: {} must be an int, None, or a tree of them with the form of the {} that they are for, got {}",
        role, type_name_of(tree), nb::repr(axes).c_str());
  }
}

nb::object call_mapped(nb::handle fun, nb::handle in_axes, nb::handle out_axes, const nb::args& args) {
  // The axes of a lone argument need no tuple around them.
  const bool lone = args.size() == 1 && !(nb::isinstance<nb::tuple>(in_axes) && nb::len(in_axes) == 1);
  MappedAxes in, out;
  collect_axes("in_axes", in_axes, lone ? nb::handle(args[0]) : nb::handle(args), in);
  nb::object form;
  const auto traced = [&](const ArrayList& inputs) {
    Substitution substitution(inputs);
    const nb::object value = call_back(fun, substitution.argument(args));
    collect_axes("out_axes", out_axes, value, out);
    form = skeleton(value);
    return arrays_of(value);
  };
  const ArrayList outputs = vmap_call(traced, arrays_of(args), in, out);
  return filled(form, outputs);
}

}  // namespace

void bind_transforms(nb::module_& module) {
  const nb::object differentiate = nb::cpp_function(&call_with_gradients);
  for (const bool with_value : {false, true}) {
    module.def(
        with_value ? "value_and_grad" : "grad",
        [differentiate, with_value](const nb::callable& fun, const std::optional<Axes>& argnums,
                                    const std::variant<std::string, std::vector<std::string>>& argnames) {
          return nb::borrow<nb::callable>(
              wrapper_of(fun, differentiate, fun, chosen_arguments(argnums, argnames), with_value));
        },
        "fun"_a, "argnums"_a = nb::none(), "argnames"_a = nb::list(),
        with_value ? "The function that gives `fun`'s result and its gradients. The result is a scalar, or a "
                     "tuple that starts with one."
                   : "The function that gives the gradients of the scalar `fun`, for the arguments that "
                     "`argnums` and `argnames` choose: by default, the first.");
  }
  module.def("vjp", &product_with_jacobian<vjp>, "fun"_a, "primals"_a, "cotangents"_a,
             "The outputs of `fun(*primals)`, and the product of `cotangents` with its Jacobian.");
  module.def("jvp", &product_with_jacobian<jvp>, "fun"_a, "primals"_a, "tangents"_a,
             "The outputs of `fun(*primals)`, and the product of its Jacobian with `tangents`.");
  module.def(
      "vmap",
      [map = nb::cpp_function(&call_mapped, "fun"_a, "in_axes"_a.none(), "out_axes"_a.none(), "args"_a)](
          const nb::callable& fun, nb::handle in_axes, nb::handle out_axes) {
        return nb::borrow<nb::callable>(wrapper_of(fun, map, fun, in_axes, out_axes));
      },
      "fun"_a, "in_axes"_a.none() = 0, "out_axes"_a.none() = 0,
      "`fun`, applied to each slice of its arguments along `in_axes`. None leaves an argument whole.");
  module.def("stop_gradient", &stop_gradient, "a"_a, WOOTZ_STREAM,
             "The same values, which derivatives treat as constant.");
  module.def(
      "depends",
      [](nb::handle inputs, nb::handle dependencies) {
        return filled(inputs, depends(arrays_of(inputs), arrays_of(dependencies)));
      },
      "inputs"_a, "dependencies"_a,
      "The same values as `inputs`. Evaluating one evaluates `dependencies` too.");
  bind_custom_functions(module);
  bind_compile(module);
}

}  // namespace wootz::python
