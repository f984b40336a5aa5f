#include "file_objects.h"
#include "refuse.h"

namespace wootz::python {
namespace {

nb::object to_object(const array& a) { return nb::cast(a); }
nb::object to_object(const std::string& text) { return to_text(text); }
nb::object to_object(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& each : texts) list.append(to_text(each));
  return list;
}
nb::object to_object(const Gguf::Value& value) {
  return std::visit([](const auto& held) { return to_object(held); }, value);
}
template <class Value>
nb::object to_object(const std::map<std::string, Value>& entries) {
  nb::dict dict;
  for (const auto& [key, value] : entries) dict[to_text(key)] = to_object(value);
  return dict;
}

template <class Contents>
Contents load_with(Contents (*loader)(const Source&, Where), nb::handle file, Where s) {
  const Source source = to_source("load", file);
  const nb::gil_scoped_release unlocked;
  return loader(source, s);
}

std::string format_by_name(nb::handle file) {
  std::optional<std::filesystem::path> path = as_path(file);
  if (!path) path = as_path(nb::getattr(file, "name", nb::none()));
  const size_t dot = path ? path->filename().native().rfind('.') : std::string::npos;
  if (dot == std::string::npos) {
    refuse("load: {} has no extension to tell its format, so pass `format`",
           path ? nb::repr(file).c_str() : type_name_of(file));
  }
  return path->filename().native().substr(dot + 1);
}

nb::object load(nb::handle file, const std::optional<std::string>& named, bool return_metadata, Where s) {
  const std::string format = named ? *named : format_by_name(file);
  const auto result = [&](const auto& contents) {
    const nb::object arrays = to_object(contents.arrays);
    return return_metadata ? nb::make_tuple(arrays, to_object(contents.metadata)) : arrays;
  };
  if (format == "safetensors") return result(load_with(load_safetensors, file, s));
  if (format == "gguf") return result(load_with(load_gguf, file, s));
  if (format != "npy" && format != "npz")
    refuse("load: expected the format npy, npz, safetensors or gguf, got {:?}", format);
  if (return_metadata) refuse("load: the format {} has no metadata", format);
  return format == "npy" ? to_object(load_with(load_npy, file, s)) : to_object(load_with(load_npz, file, s));
}

[[noreturn]] void fail_type(std::string_view what, std::string_view expected, nb::handle got) {
  refuse("{} must be {}, got {}", what, expected, type_name_of(got));
}

std::string to_string_value(const std::string& what, nb::handle value) {
  if (!nb::isinstance<nb::str>(value)) fail_type(what, "a string", value);
  return from_text(value);
}

array to_array_value(const std::string& what, nb::handle value) {
  const array* held = as_array(value);
  if (held == nullptr) fail_type(what, "an array", value);
  return *held;
}

Gguf::Value to_gguf_value(const std::string& what, nb::handle value) {
  if (nb::isinstance<nb::str>(value)) return from_text(value);
  if (const array* held = as_array(value)) return *held;
  if (!nb::isinstance<nb::list>(value)) fail_type(what, "an array, a string or a list of strings", value);
  std::vector<std::string> texts;
  for (const nb::handle each : value) texts.push_back(to_string_value("each item of " + what, each));
  return texts;
}

template <class Value>
std::map<std::string, Value> to_map(const char* op, const std::optional<nb::dict>& dict,
                                    Value (*convert)(const std::string&, nb::handle)) {
  std::map<std::string, Value> entries;
  for (const auto [key, value] : dict.value_or(nb::dict())) {
    std::string name = to_string_value(fmt::format("{}: a name", op), key);
    Value converted = convert(fmt::format("{}: {:?}", op, name), value);
    entries.emplace(std::move(name), std::move(converted));
  }
  return entries;
}

void bind_savez(nb::module_& module, const char* op, bool compressed, const char* doc) {
  module.def(
      op,
      [op, compressed](nb::handle file, const nb::args& args, const nb::kwargs& kwargs) {
        NamedArrays arrays = to_map(op, kwargs, to_array_value);
        for (size_t i = 0; i < args.size(); ++i) {
          const std::string name = fmt::format("arr_{}", i);
          if (!arrays.emplace(name, to_array_value(fmt::format("{}: {}", op, name), args[i])).second)
            refuse("{}: {} is given by position and by name", op, name);
        }
        save_to(op, file, [&](const Destination& to) { save_npz(to, arrays, compressed); });
      },
      "file"_a, "args"_a, "kwargs"_a, doc);
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def(
      "load", &load, nb::arg(), "format"_a = nb::none(), "return_metadata"_a = false, WOOTZ_STREAM,
      nb::sig("def load(file: object, /, format: str | None = None, return_metadata: bool = False, *, "
              "stream: Stream | Device | DeviceType | None = None) -> typing.Any"),
      "Loads an array from npy, or a dict of arrays from npz, safetensors or gguf.\n\n"
      "`file` is a path or a binary file, and its extension is the default `format`. From a path, each "
      "array is read when it is first needed. With `return_metadata`, safetensors and gguf give the "
      "pair of arrays and metadata.");
  module.def(
      "save",
      [](nb::handle file, array arr) {  // NOLINT(performance-unnecessary-value-param): see without_gil
        save_to("save", file, [&](const Destination& to) { save_npy(to, arr); });
      },
      "file"_a, "arr"_a,
      "Saves an array as npy. A path gains a missing extension, and is replaced in one step.");
  bind_savez(module, "savez", false,
             "Saves arrays as npz. Those without names become arr_0, arr_1 and so on.");
  bind_savez(module, "savez_compressed", true, "`savez`, with each array deflated.");
  module.def(
      "save_safetensors",
      [](nb::handle file, const nb::dict& arrays, const std::optional<nb::dict>& metadata) {
        const char* op = "save_safetensors";
        const Safetensors contents{to_map(op, arrays, to_array_value), to_map(op, metadata, to_string_value)};
        save_to(op, file, [&](const Destination& to) { save_safetensors(to, contents); });
      },
      "file"_a, "arrays"_a, "metadata"_a = nb::none(),
      "Saves a dict of arrays, and one of strings, as safetensors.");
  module.def(
      "save_gguf",
      [](nb::handle file, const nb::dict& arrays, const std::optional<nb::dict>& metadata) {
        const char* op = "save_gguf";
        const Gguf contents{to_map(op, arrays, to_array_value), to_map(op, metadata, to_gguf_value)};
        save_to(op, file, [&](const Destination& to) { save_gguf(to, contents); });
      },
      "file"_a, "arrays"_a, "metadata"_a = nb::none(),
      "Saves a dict of arrays of real floats or signed integers as GGUF.\n\n"
      "Each value of `metadata` is a string, a list of strings, or a 0-d or 1-d array.");
}

}  // namespace wootz::python
