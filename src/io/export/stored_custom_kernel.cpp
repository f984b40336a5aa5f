#include "io/export/stored_custom_kernel.h"

#include <fmt/ranges.h>

#include <charconv>
#include <sstream>

#include "ops/custom_kernel.h"

namespace wootz::io {
namespace {

// Each of these turns a value into an attribute's type and back, and so serves both ways.

void words_field(Fields& fields, const char* name, std::vector<std::string>& words) {
  std::string text = fmt::to_string(fmt::join(words, " "));
  fields(name, text);
  std::istringstream stream(text);
  words.assign(std::istream_iterator<std::string>(stream), {});
}

/// In hexadecimal, since JSON holds only text.
void bytes_field(Fields& fields, const char* name, std::string& bytes) {
  std::string text = fmt::format("{:02x}", fmt::join(std::vector<uint8_t>(bytes.begin(), bytes.end()), ""));
  fields(name, text);
  bytes.clear();
  for (size_t at = 0; at < text.size(); at += 2) {
    uint8_t byte = 0;
    const char* first = &text[at];
    Use::expect(at + 1 < text.size() && std::from_chars(first, first + 2, byte, 16).ptr == first + 2,
                "bytes in hexadecimal");
    bytes.push_back(static_cast<char>(byte));
  }
}

/// Each shape is its rank, and then its lengths.
void shapes_field(Fields& fields, const char* name, std::vector<Shape>& shapes) {
  Shape numbers;
  for (const Shape& shape : shapes) {
    numbers.push_back(std::ssize(shape));
    numbers.append(shape.begin(), shape.end());
  }
  fields(name, numbers);
  shapes.clear();
  for (const int64_t* at = numbers.begin(); at != numbers.end(); at += *at + 1) {
    Use::expect(*at >= 0 && *at < numbers.end() - at, "shapes that follow their ranks");
    checked_element_count(name, shapes.emplace_back(at + 1, at + 1 + *at));
  }
}

void threads_field(Fields& fields, const char* name, std::array<int64_t, 3>& threads) {
  Shape sizes(threads.begin(), threads.end());
  fields(name, sizes);
  Use::expect(sizes.size() == threads.size(), "threads along three axes");
  std::ranges::copy(sizes, threads.begin());
}

void template_fields(Fields& fields, decltype(fast::KernelCall::template_arguments)& arguments) {
  std::vector<std::string> names, kinds;
  Shape values;
  for (const auto& [name, value] : arguments) {
    const auto* dtype = std::get_if<Dtype>(&value);
    names.push_back(name);
    kinds.emplace_back(dtype != nullptr                      ? to_string(*dtype)
                       : std::holds_alternative<bool>(value) ? "flag"
                                                             : "integer");
    values.push_back(
        dtype != nullptr ? 0 : std::visit([](auto each) { return static_cast<int64_t>(each); }, value));
  }
  words_field(fields, "template_names", names);
  words_field(fields, "template_kinds", kinds);
  fields("template_values", values);
  Use::expect(kinds.size() == names.size() && values.size() == names.size(),
              "a kind and a value for each name");
  arguments.clear();
  for (size_t i = 0; i < names.size(); ++i) {
    using Argument = fast::TemplateArgument;
    arguments.emplace_back(names[i], kinds[i] == "flag"      ? Argument(values[i] != 0)
                                     : kinds[i] == "integer" ? Argument(values[i])
                                                             : Argument(dtype_named(kinds[i])));
  }
}

void code_fields(Fields& fields, CustomCode& code) {
  using enum CustomCode::Language;
  fields.choice("language", code.language, {{Metal, "metal"}, {Cuda, "cuda"}, {Compiled, "compiled"}});
  fields("name", code.name);
  fields("row_contiguous", code.row_contiguous);
  fields("shared_memory", code.shared_bytes);
  if (code.language == Compiled) return bytes_field(fields, "code", code.source);
  fields("source", code.source);
  fields("header", code.header);
  words_field(fields, "input_names", code.input_names);
  words_field(fields, "output_names", code.output_names);
  fields("atomic_outputs", code.atomic_outputs);
  fields("fast_math", code.fast_math);
}

}  // namespace

void Stored<family::Custom>::fields(Fields& fields, family::Custom& kernel) {
  CustomCode code = kernel.code != nullptr ? *kernel.code : CustomCode{};
  code_fields(fields, code);
  kernel.code = ops::checked_code(std::move(code));

  fast::KernelCall& call = kernel.call;
  shapes_field(fields, "input_shapes", kernel.input_shapes);
  shapes_field(fields, "output_shapes", call.output_shapes);
  std::vector<std::string> dtypes(call.output_dtypes.size());
  std::ranges::transform(call.output_dtypes, dtypes.begin(), [](Dtype each) { return to_string(each); });
  words_field(fields, "output_dtypes", dtypes);
  call.output_dtypes.resize(dtypes.size());
  std::ranges::transform(dtypes, call.output_dtypes.begin(), dtype_named);
  threads_field(fields, "grid", call.grid);
  threads_field(fields, "threadgroup", call.threadgroup);
  template_fields(fields, call.template_arguments);
  if (fields.has("init_value", call.init_value.has_value())) {
    call.init_value = call.init_value.value_or(0);
    fields("init_value", *call.init_value);
  }
}

ArrayList Stored<family::Custom>::rebuild(const family::Custom& kernel, const Use& use) {
  const ArrayList scalars = use.after(kernel.input_shapes.size());
  Use::expect(std::ranges::all_of(scalars, [](const array& a) { return a.ndim() == 0; }),
              "scalars after its arrays");
  ArrayList inputs;
  for (const Shape& shape : kernel.input_shapes) {
    const array& given = use.inputs[inputs.size()];
    inputs.push_back(element_count(shape) == 0 ? zeros(shape, given.dtype()) : given);
  }
  return ops::custom_call(kernel.code, inputs, scalars, kernel.call, {});
}

}  // namespace wootz::io
