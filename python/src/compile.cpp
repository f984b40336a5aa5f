// compile, over trees of arguments and of state.

#include "refuse.h"
#include "signals.h"
#include "trees.h"

namespace wootz::python {
namespace {

/// What a call's arguments are, apart from their arrays.
struct Signature {
  void add_argument(nb::handle value) {
    if (PyDict_Check(value.ptr())) return add_attributes(value);
    if (!add_constant(value))
      refuse("compile: arguments must be trees of arrays, numbers, strings, dtypes, streams and None, got {}",
             type_name_of(value));
  }

  std::string key;
  /// The key has their addresses, which no other object may get while it is in use.
  std::vector<nb::object> pinned;
  /// The subclasses of dict, which a function gets as they are and so may change.
  std::vector<nb::object> modules;

 private:
  void add_word(char kind, size_t word) {
    key.append(1, kind).append(reinterpret_cast<const char*>(&word), sizeof word);
  }
  void add_identity(nb::handle object) {
    add_word('i', reinterpret_cast<size_t>(object.ptr()));
    pinned.push_back(nb::borrow(object));
  }

  /// False unless it is a plain value, which the function may branch on.
  bool add_constant(nb::handle value) {
    std::string bytes;
    if (PyUnicode_Check(value.ptr())) {
      bytes = nb::cast<std::string_view>(value);
    } else if (PyFloat_Check(value.ptr())) {
      const double number = PyFloat_AsDouble(value.ptr());
      bytes.assign(reinterpret_cast<const char*>(&number), sizeof number);
    } else if (value.is_none() || PyLong_Check(value.ptr()) || as_scalar(value) ||
               nb::isinstance<Dtype>(value) || nb::isinstance<Stream>(value) ||
               nb::isinstance<Device>(value) || nb::isinstance<DeviceType>(value)) {
      bytes = nb::repr(value).c_str();
    } else {
      return false;
    }
    add_word('c', reinterpret_cast<size_t>(value.type().ptr()));
    add_word('c', bytes.size());
    key += bytes;
    return true;
  }

  /// What a module does depends on its class, its settings, its mode and the set of its frozen names.
  void add_attributes(nb::handle module) {
    modules.push_back(nb::borrow(module));
    add_identity(module.type());
    const auto attributes = nb::borrow<nb::dict>(nb::getattr(module, "__dict__", nb::dict()));
    add_word('m', attributes.size());
    for (const auto [name, value] : attributes) {
      add_attribute(name);
      if (!PyAnySet_Check(value.ptr())) {
        add_attribute(value);
        continue;
      }
      add_word('e', nb::len(value));
      for (const nb::handle member : value) add_attribute(member);
    }
  }
  void add_attribute(nb::handle value) {
    if (!add_constant(value)) add_identity(value);
  }
};

/// What a replay must know. The outputs are the result's arrays, then the state's, then perhaps the modules'.
struct Note {
  std::shared_ptr<const nb::object> form;
  size_t result_count;
  bool changes_modules;
  std::shared_ptr<const nb::object> pinned;
};

nb::object call_compiled(CompileCache& cache, nb::handle fun, nb::handle state_in, nb::handle state_out,
                         const nb::args& args, const nb::kwargs& kwargs) {
  if (!compile_enabled()) return call_back(fun, args, kwargs);
  Signature signature;
  std::string& key = signature.key;
  std::string state_form;
  ArrayList inputs;
  const OtherLeaf constant = [&](nb::handle value) { signature.add_argument(value); };
  collect(args, inputs, &key, constant);
  collect(kwargs, inputs, &key, constant);
  collect(state_in, inputs, state_in.is(state_out) ? &state_form : &key);
  if (!state_in.is(state_out)) {
    ArrayList unused;
    collect(state_out, unused, &state_form);
  }
  key += state_form;

  const auto record = [&](const ArrayList& traced) {
    const nb::gil_scoped_acquire locked;
    Substitution substitution(traced);
    const nb::object positional = substitution.argument(args), named = substitution.argument(kwargs);
    substitution.state(state_in);
    const nb::object modules = nb::cast(signature.modules);
    std::string modules_form, modules_form_after, state_form_after;
    ArrayList before, after;
    collect(modules, before, &modules_form);

    const nb::object value = call_back(fun, positional, named);
    CompileCache::Result result{arrays_of(value)};
    collect(modules, after, &modules_form_after);
    const bool changes_modules = !std::ranges::equal(before, after, {}, &array::node, &array::node);
    result.note =
        std::make_shared<const Note>(Note{shared_with_cpp(skeleton(value)), result.outputs.size(),
                                          changes_modules, shared_with_cpp(nb::cast(signature.pinned))});
    collect(state_out, result.outputs, &state_form_after);
    if (changes_modules) result.outputs.insert(result.outputs.end(), after.begin(), after.end());
    // A replay could not make the state grow, as an optimizer's does in its first step.
    result.repeatable = state_form_after == state_form && modules_form_after == modules_form;
    return result;
  };
  CompileCache::Result result;
  {
    const nb::gil_scoped_release unlocked;
    result = cache.call(std::move(key), inputs, record);
  }

  const auto& [form, result_count, changes_modules, pinned] = *static_cast<const Note*>(result.note.get());
  if (result.outputs.size() > result_count) {
    const ArrayList state(result.outputs.begin() + static_cast<ptrdiff_t>(result_count),
                          result.outputs.end());
    Substitution substitution(state);
    substitution.state(state_out);
    if (changes_modules) substitution.state(nb::cast(signature.modules));
    substitution.keep();
  }
  return filled(*form, result.outputs);
}

}  // namespace

void bind_compile(nb::module_& module) {
  const nb::class_<CompileCache> registered(module, "_CompileCache");
  // Parameters with no names are positional only, so the function's own keywords cannot clash.
  const nb::object call = nb::cpp_function(
      [](CompileCache& cache, const nb::tuple& parts, const nb::args& args, const nb::kwargs& kwargs) {
        return call_compiled(cache, parts[0], parts[1], parts[2], args, kwargs);
      });
  module.def(
      "compile",
      [call](const nb::callable& fun, nb::handle inputs, nb::handle outputs, bool shapeless) {
        const nb::object cache = nb::cast(new CompileCache(shapeless), nb::rv_policy::take_ownership);
        return nb::borrow<nb::callable>(wrapper_of(fun, call, cache, nb::make_tuple(fun, inputs, outputs)));
      },
      "fun"_a, "inputs"_a = nb::none(), "outputs"_a = nb::none(), "shapeless"_a = false,
      "`fun`, called once for each signature of its arguments and replayed after that. `inputs` and "
      "`outputs` are trees of state that it reads and writes.");
  module.def("enable_compile", &enable_compile, "Undoes `disable_compile`.");
  module.def("disable_compile", &disable_compile, "Makes compiled functions simply call what they wrap.");
}

}  // namespace wootz::python
