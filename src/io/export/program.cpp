// A function's file: an npz archive of the arrays that it captured, and of JSON that has its steps.

#include "io/export/program.h"

#include <unordered_map>

#include "core/util.h"
#include "io/export/scaling.h"
#include "io/json.h"
#include "io/npy.h"

namespace wootz::io {
namespace {

constexpr const char* kProgramName = "program";
constexpr std::string_view kFormat = "wootz.function";
// It rises only if older releases would misread a file. They refuse unknown ops and attributes anyway.
constexpr int64_t kVersion = 1;
// The root, its traces, a trace, its steps, a step, its results, a result, its shape.
constexpr size_t kDepth = 8;

Json to_json(const Shape& values) { return std::vector<int64_t>(values.begin(), values.end()); }

Json to_json(const std::vector<Form>& forms) {
  Json list = Json::array();
  for (const Form& form : forms) list.push_back(Json::array({to_string(form.dtype), to_json(form.shape)}));
  return list;
}

class Encoder {
 public:
  Json encode(const FunctionTrace& trace) {
    Json steps = Json::array();
    for (const Step& step : trace.steps) steps.push_back(encode(step));
    Json formulas = Json::array();
    for (const Shape& each : trace.formulas) formulas.push_back(to_json(each));
    return {{"inputs", to_json(trace.inputs)},  {"keywords", trace.keywords},
            {"any_lengths", trace.any_lengths}, {"steps", std::move(steps)},
            {"outputs", trace.outputs},         {"variables", to_json(trace.variables)},
            {"formulas", std::move(formulas)}};
  }

  NamedArrays arrays;

 private:
  Json encode(const Step& step) {
    Json attributes = Json::object();
    for (const auto& [name, value] : step.attributes) {
      attributes[name] = std::visit(Overloaded{[](const Shape& list) { return to_json(list); },
                                               [](const auto& one) { return Json(one); }},
                                    value);
    }
    if (step.data) {
      const std::string& name =
          names_.try_emplace(step.data->node(), std::to_string(names_.size())).first->second;
      arrays.emplace(name, *step.data);
      attributes["array"] = name;
    }
    return {{"op", step.op},
            {"attributes", std::move(attributes)},
            {"inputs", step.inputs},
            {"results", to_json(step.results)}};
  }

  std::unordered_map<const Node*, std::string> names_;
};

const Json::array_t& list_of(const Json& value) { return value.get_ref<const Json::array_t&>(); }

std::vector<int64_t> numbers_of(const Json& list) {
  const Shape numbers = integers_of(list);
  return {numbers.begin(), numbers.end()};
}

std::vector<Form> forms_of(const Json& list) {
  std::vector<Form> forms;
  for (const Json& form : list_of(list))
    forms.push_back({dtype_named(form.at(0).get_ref<const std::string&>()), integers_of(form.at(1))});
  return forms;
}

FunctionTrace::Attribute attribute_of(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_string()) return value.get<std::string>();
  if (value.is_array()) return integers_of(value);
  return integer_of(value);
}

Step step_of(const Json& fields, const NamedArrays& arrays) {
  Step step{fields.at("op"), {}, numbers_of(fields.at("inputs")), forms_of(fields.at("results"))};
  if (step.op == kDataOp) {
    const std::string name = fields.at("attributes").at("array");
    if (!arrays.contains(name)) fail("it lacks the array {}", excerpt(name));
    step.data = arrays.at(name);
    return step;
  }
  for (const auto& [name, value] : fields.at("attributes").get_ref<const Json::object_t&>())
    step.attributes.emplace(name, attribute_of(value));
  return step;
}

Program program_of(const Json& root, const NamedArrays& arrays) {
  if (root.at("format") != kFormat) fail("it is not an exported function");
  if (const int64_t version = integer_of(root.at("version")); version < 1 || version > kVersion)
    fail("it has version {} of the format, and this release reads up to {}", version, kVersion);
  Program program{{}, root.at("metadata")};
  for (const Json& fields : list_of(root.at("traces"))) {
    FunctionTrace trace{forms_of(fields.at("inputs")), fields.at("keywords"), fields.at("any_lengths")};
    for (const Json& step : list_of(fields.at("steps"))) trace.steps.push_back(step_of(step, arrays));
    trace.outputs = numbers_of(fields.at("outputs"));
    trace.variables = integers_of(fields.value("variables", Json::array()));
    for (const Json& each : fields.value("formulas", Json::array()))
      trace.formulas.push_back(integers_of(each));
    check_scaling(trace);
    validate(trace);
    program.traces.push_back(std::move(trace));
  }
  return program;
}

Program parse_program(const Reader& file, std::string_view text, const NamedArrays& arrays) {
  const Json root = parse_json(file, text, kDepth);
  try {
    return program_of(root, arrays);
  } catch (const Json::exception& error) {
    reject(file, "its program is damaged: {}", error.what());
  } catch (const std::invalid_argument& error) {
    reject(file, error.what());
  }
}

void check_size(const Reader& file, size_t bytes) {
  if (bytes > kMaxHeaderBytes)
    reject(file, "its program takes {} bytes, and the limit is {}", bytes, kMaxHeaderBytes);
}

}  // namespace

void save_program(const Destination& file, const Program& program) {
  Encoder encoder;
  Json traces = Json::array();
  for (const FunctionTrace& trace : program.traces) traces.push_back(encoder.encode(trace));
  const Json root{{"format", kFormat},
                  {"version", kVersion},
                  {"metadata", program.metadata},
                  {"traces", std::move(traces)}};
  const std::string text = dump_json("export_function", root);

  // Better to fail now than when the function is needed.
  const Source itself = Source::from_bytes({}, "the exported function again");
  check_size(*itself.reader(), text.size());
  parse_program(*itself.reader(), text, encoder.arrays);

  const std::span bytes(reinterpret_cast<const uint8_t*>(text.data()), text.size());
  encoder.arrays.emplace(kProgramName, array(bytes, {std::ssize(bytes)}));
  write_npz(file, "", encoder.arrays, false);
}

Program load_program(const Source& file) {
  const Reader& reader = *file.reader();
  const NamedArrays arrays = load_npz(file);
  const auto found = arrays.find(kProgramName);
  if (found == arrays.end() || found->second.dtype() != uint8)
    reject(reader, "it is not an exported function");
  check_size(reader, found->second.nbytes());
  std::string text(found->second.nbytes(), '\0');
  found->second.copy_to(text.data(), uint8);
  return parse_program(reader, text, arrays);
}

}  // namespace wootz::io
