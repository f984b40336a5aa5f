#include "wootz/export.h"

#include <fmt/format.h>

#include "file_objects.h"
#include "signals.h"
#include "trees.h"

namespace wootz::python {
namespace {

array required_array(const char* op, const char* role, nb::handle value) {
  const array* held = as_array(value);
  if (held == nullptr)
    throw std::invalid_argument(fmt::format("{}: {} must be arrays, got {}", op, role, type_name_of(value)));
  return *held;
}

/// Arrays by position and by name; or a tuple of the first, a dict of the second, or both.
struct Call {
  Call(const char* op, const nb::args& given, const nb::kwargs& given_by_name) {
    nb::object positional = given, named = given_by_name;
    if (given_by_name.empty() && (given.size() == 1 || given.size() == 2)) {
      const nb::object first = given[0], last = given[given.size() - 1];
      const bool has_tuple = is_list_or_tuple(first), has_dict = nb::isinstance<nb::dict>(last);
      if (given.size() == size_t{has_tuple} + has_dict) {
        positional = has_tuple ? first : nb::tuple();
        if (has_dict) named = last;
      }
    }
    for (const nb::handle each : positional) args.push_back(required_array(op, "arguments", each));
    for (const auto [name, each] : nb::borrow<nb::dict>(named))
      kwargs.emplace(from_text(nb::str(name)), required_array(op, "arguments", each));
  }

  ArrayList args;
  NamedArrays kwargs;
};

/// The caller keeps `fun` alive, where the garbage collector can see it.
KeywordFunction wrapped(nb::handle fun) {
  return [fun](const ArrayList& args, const NamedArrays& kwargs) {
    const nb::gil_scoped_acquire locked;
    nb::dict named;
    for (const auto& [name, each] : kwargs) named[to_text(name)] = each;
    nb::object result;
    try {
      result = fun(*nb::cast(args), **named);
    } catch (nb::python_error& error) {
      // A shapeless export takes an Exception to mean that the function refuses some lengths.
      if (error.matches(PyExc_Exception)) throw;
      error.restore();
      throw Interrupted();
    }
    ArrayList outputs;
    for (const nb::handle each : is_list_or_tuple(result) ? result : nb::make_tuple(result))
      outputs.push_back(required_array("export_function", "results", each));
    return outputs;
  };
}

/// Gives `callback` a dict for the inputs, the keywords, the outputs, the constants and each step.
void report(const FunctionTrace& trace, nb::handle callback) {
  std::vector<FunctionTrace::Form> forms = trace.inputs;
  const auto name_of = [](size_t value) { return fmt::format("v{}", value); };
  const auto described = [&](size_t value) {
    return nb::make_tuple(name_of(value), forms[value].shape, forms[value].dtype);
  };
  const auto listed = [&](const std::vector<int64_t>& values) {
    nb::list list;
    for (const int64_t value : values) list.append(described(value));
    return list;
  };
  const nb::handle dict = reinterpret_cast<PyObject*>(&PyDict_Type);

  nb::list inputs, keywords, constants, steps;
  for (size_t i = 0; i < forms.size(); ++i) inputs.append(described(i));
  for (size_t i = 0; i < trace.keywords.size(); ++i)
    keywords.append(nb::make_tuple(trace.keywords[i], name_of(forms.size() - trace.keywords.size() + i)));
  for (const FunctionTrace::Step& step : trace.steps) {
    nb::list outputs;
    for (const FunctionTrace::Form& result : step.results) {
      forms.push_back(result);
      outputs.append(described(forms.size() - 1));
    }
    if (step.data) {
      constants.append(nb::make_tuple(name_of(forms.size() - 1), *step.data));
      continue;
    }
    nb::dict arguments;
    for (const auto& [name, value] : step.attributes)
      arguments[name.c_str()] = std::visit([](const auto& held) { return nb::cast(held); }, value);
    steps.append(dict("type"_a = "primitive", "name"_a = step.op, "inputs"_a = listed(step.inputs),
                      "outputs"_a = outputs, "arguments"_a = arguments));
  }
  callback(dict("type"_a = "inputs", "inputs"_a = inputs));
  callback(dict("type"_a = "keyword_inputs", "keywords"_a = keywords));
  callback(dict("type"_a = "outputs", "outputs"_a = listed(trace.outputs)));
  callback(dict("type"_a = "constants", "constants"_a = constants));
  for (const nb::handle step : steps) callback(step);
}

void export_to(nb::handle file, const nb::callable& fun, const nb::args& args, bool shapeless,
               const std::optional<std::string>& metadata, const nb::kwargs& kwargs) {
  const Call call("export_function", args, kwargs);
  if (PyCallable_Check(file.ptr()) != 0) {
    if (metadata) throw std::invalid_argument("export_function: metadata needs a file, and got a callback");
    return report(trace_function(wrapped(fun), call.args, call.kwargs, shapeless), file);
  }
  save_to("export_function", file, [&](const Destination& to) {
    export_function(to, wrapped(fun), call.args, call.kwargs, {shapeless, metadata.value_or("")});
  });
}

// Its methods keep the GIL, which is all that guards it against other threads.
void bind_exporter(nb::module_& module) {
  nb::class_<FunctionExporter>(
      module, "FunctionExporter", nb::dynamic_attr(),
      "What `exporter` returns. Each call adds a trace, and closing writes the file.")
      .def(
          "__call__",
          [](FunctionExporter& self, const nb::args& args, const nb::kwargs& kwargs) {
            const Call call("exporter", args, kwargs);
            self(call.args, call.kwargs);
          },
          "args"_a, "kwargs"_a)
      .def("close", &FunctionExporter::close, "Writes the file, the first time.")
      .def("__enter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__exit__", [](FunctionExporter& self, const nb::args& raised) {
        raised.empty() || raised[0].is_none() ? self.close() : self.discard();
      });
  module.def(
      "exporter",
      [](nb::handle file, const nb::callable& fun, bool shapeless,
         const std::optional<std::string>& metadata) {
        const auto path = as_path(file);
        if (!path) throw std::invalid_argument("exporter: expected a path, got " + type_name_of(file));
        nb::object exporter =
            nb::cast(new FunctionExporter(*path, wrapped(fun), {shapeless, metadata.value_or("")}),
                     nb::rv_policy::take_ownership);
        exporter.attr("__wrapped__") = fun;
        return exporter;
      },
      "file"_a, "fun"_a, nb::kw_only(), "shapeless"_a = false, "metadata"_a = nb::none(),
      nb::sig("def exporter(file: object, fun: collections.abc.Callable, *, shapeless: bool = False, "
              "metadata: str | None = None) -> FunctionExporter"),
      "A context manager that puts a trace of `fun` in one file for each call that it gets.");
}

nb::object import_from(nb::handle file, bool return_metadata, bool trust_kernels) {
  const Source source = to_source("import_function", file);
  const ImportedFunction function = [&] {
    const nb::gil_scoped_release unlocked;
    return import_function(source, trust_kernels);
  }();
  const nb::object callable = nb::cpp_function([function](const nb::args& args, const nb::kwargs& kwargs) {
    const Call call("imported function", args, kwargs);
    const ArrayList outputs = [&] {
      const nb::gil_scoped_release unlocked;
      return function(call.args, call.kwargs);
    }();
    return nb::tuple(nb::cast(outputs));
  });
  return return_metadata ? nb::make_tuple(callable, function.metadata()) : callable;
}

}  // namespace

void bind_export(nb::module_& module) {
  module.def("export_function", &export_to, "file_or_callback"_a, "fun"_a, "args"_a, nb::kw_only(),
             "shapeless"_a = false, "metadata"_a = nb::none(), "kwargs"_a,
             "Saves what `fun` does with arrays like the given ones, and the arrays that it captures.\n\n"
             "With `shapeless`, `fun` is called with several lengths, to learn to take others. A callback "
             "gets the trace as dicts, and no file is written.");
  bind_exporter(module);
  module.def("import_function", &import_from, "file"_a, "return_metadata"_a = false, nb::kw_only(),
             "trust_kernels"_a = false,
             nb::sig("def import_function(file: object, return_metadata: bool = False, *, trust_kernels: "
                     "bool = False) -> typing.Any"),
             "The function that `export_function` saved. It returns a tuple of arrays. A file that holds the "
             "code of a custom kernel opens only with `trust_kernels`.");
  module.def(
      "export_to_dot",
      [](nb::handle file, const nb::args& args, const nb::kwargs& kwargs) {
        ArrayList outputs = arrays_of(args);
        const NamedArrays named = Call("export_to_dot", nb::args(), kwargs).kwargs;
        if (is_text_file(file)) {
          file.attr("write")(to_text(to_dot(outputs, named)));
        } else {
          save_to("export_to_dot", file, [&](const Destination& to) { export_to_dot(to, outputs, named); });
        }
      },
      "file"_a, "args"_a, "kwargs"_a,
      "Writes the work that is still to do for the arrays, for Graphviz. Keywords give arrays names.");
}

}  // namespace wootz::python
