// Functions whose derivatives are not simply those of their bodies.

#include "refuse.h"
#include "signals.h"
#include "trees.h"

namespace wootz::python {
namespace {

/// Its function and its rules are in its `__dict__`, where the garbage collector finds them.
struct CustomFunction {};

/// A rule with what it needs to be called in terms of trees.
class Rule {
 public:
  Rule(nb::handle rule, nb::handle arguments, nb::handle keywords, nb::handle results)
      : parts_(shared_with_cpp(nb::make_tuple(rule, arguments, keywords, results))) {}

  /// A lone argument is not wrapped in a tuple.
  nb::object like_arguments(const std::function<nb::object()>& leaf) const {
    const nb::object tree = rebuild((*parts_)[1], leaf);
    return nb::len(tree) == 1 ? tree[0] : tree;
  }
  nb::object arguments(const ArrayList& arrays) const {
    return like_arguments([&, next = size_t{0}]() mutable { return nb::cast(array(arrays[next++])); });
  }
  nb::object results(const ArrayList& arrays) const { return filled((*parts_)[3], arrays); }

  template <class... Trees>
  nb::object operator()(Trees&&... trees) const {
    return (*parts_)[0](std::forward<Trees>(trees)..., **nb::object((*parts_)[2]));
  }

  /// The arrays of a tree like the arguments. None stands for zeros, and numbers have no cotangent.
  ArrayList cotangents(nb::handle given, const ArrayList& primals) const {
    const nb::object form = arguments(primals);
    ArrayList arrays;
    match(form, given, arrays);
    return arrays;
  }

 private:
  static void match(nb::handle form, nb::handle given, ArrayList& arrays) {
    const Recursion guard(" while matching cotangents");
    const ArrayList primals = arrays_of(form);
    if (given.is_none() || primals.empty()) {
      for (const array& each : primals) arrays.push_back(zeros_like(each));
    } else if (is_list_or_tuple(form) && is_list_or_tuple(given) && nb::len(form) == nb::len(given)) {
      for (size_t i = 0; i < nb::len(form); ++i) match(form[i], given[i], arrays);
    } else if (nb::isinstance<nb::dict>(form) && nb::isinstance<nb::dict>(given)) {
      for (const auto [key, value] : nb::borrow<nb::dict>(form)) match(value, given[key], arrays);
    } else {
      collect(given, arrays);
    }
  }

  std::shared_ptr<const nb::object> parts_;
};

std::pair<ArrayList, MappedAxes> call_vmap_rule(const Rule& rule, const ArrayList& inputs,
                                                const MappedAxes& axes) {
  size_t next = 0;
  const nb::object result =
      rule(rule.arguments(inputs), rule.like_arguments([&] { return nb::cast(axes[next++]); }));
  if (!nb::isinstance<nb::tuple>(result) || nb::len(result) != 2)
    throw nb::value_error("a custom vmap: expected it to return a tuple of the outputs and their axes");
  MappedAxes out_axes;
  ArrayList none;
  collect(result[1], none, nullptr, [&](nb::handle axis) {
    out_axes.push_back(cast_for<std::optional<int>>("a custom vmap", "an integer or None as an axis", axis));
  });
  return {arrays_of(result[0]), out_axes};
}

nb::object call_custom(nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
  const ArrayList inputs = arrays_of(args);
  const nb::object arguments = skeleton(args);
  // The function gets arrays of its own, which it may change in place.
  Substitution substitution(inputs);
  const nb::object value = call_back(nb::getattr(self, "__wrapped__"), substitution.argument(args), kwargs);
  const nb::object results = skeleton(value);
  const auto rule_named = [&](const char* name) {
    return nb::hasattr(self, name) ? std::optional(Rule(self.attr(name), arguments, kwargs, results))
                                   : std::nullopt;
  };

  CustomRules rules;
  if (const std::optional<Rule> rule = rule_named("_vjp")) {
    rules.vjp = [rule = *rule](const ArrayList& primals, const ArrayList& cotangents,
                               const ArrayList& outputs) {
      return rule.cotangents(rule(rule.arguments(primals), rule.results(cotangents), rule.results(outputs)),
                             primals);
    };
  }
  if (const std::optional<Rule> rule = rule_named("_jvp")) {
    rules.jvp = [rule = *rule](const ArrayList& primals, const ArrayList& tangents) {
      return arrays_of(rule(rule.arguments(primals), rule.arguments(tangents)));
    };
  }
  if (const std::optional<Rule> rule = rule_named("_vmap"))
    rules.vmap = std::bind_front(call_vmap_rule, *rule);
  return filled(results, with_rules(inputs, arrays_of(value), std::move(rules)));
}

nb::object call_checkpointed(nb::handle fun, const nb::args& args, const nb::kwargs& kwargs) {
  const nb::tuple both = nb::make_tuple(args, kwargs);
  nb::object form;
  const auto body = [&](const ArrayList& inputs) {
    Substitution substitution(inputs);
    const nb::object given = substitution.argument(both);
    const nb::object value = call_back(fun, nb::object(given[0]), nb::object(given[1]));
    form = skeleton(value);
    return arrays_of(value);
  };
  const ArrayList outputs = checkpoint(body)(arrays_of(both));
  return filled(form, outputs);
}

}  // namespace

void bind_custom_functions(nb::module_& module) {
  nb::class_<CustomFunction> type(
      module, "custom_function",
      "A function with its own rules for `vjp`, `jvp` or `vmap`, each given with the decorator of that name.",
      nb::dynamic_attr());
  type.def(
          "__init__",
          [](nb::pointer_and_handle<CustomFunction> self, const nb::callable& fun) {
            new (self.p) CustomFunction;
            nb::module_::import_("functools").attr("update_wrapper")(self.h, fun, "updated"_a = nb::tuple());
          },
          "f"_a)
      .def("__call__", &call_custom);
  for (const auto& [name, summary] :
       {std::pair<std::string, const char*>{
            "vjp", "Sets the rule `f(primals, cotangents, outputs)`, which gives the primals' cotangents."},
        {"jvp", "Sets the rule `f(primals, tangents)`, which gives the outputs' tangents."},
        {"vmap", "Sets the rule `f(inputs, axes)`, which gives the outputs and their axes."}}) {
    type.def(
        name.c_str(),
        [attribute = "_" + name](nb::handle self, const nb::callable& rule) {
          self.attr(attribute.c_str()) = rule;
          return nb::borrow(self);
        },
        "f"_a, summary);
  }

  module.def(
      "checkpoint",
      [call = nb::cpp_function(&call_checkpointed)](const nb::callable& fun) {
        return nb::borrow<nb::callable>(wrapper_of(fun, call, fun));
      },
      "fun"_a, "`fun`, whose intermediate values the gradient computes again and so need not be kept.");
}

}  // namespace wootz::python
