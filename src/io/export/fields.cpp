#include <charconv>
#include <utility>

#include "io/export/stored.h"
#include "io/input.h"
#include "ops/quantize.h"

namespace wootz::io {
namespace {

int narrowed(const char* name, int64_t value) {
  if (!std::in_range<int>(value)) fail("{} is out of range: {}", name, value);
  return static_cast<int>(value);
}

}  // namespace

std::string describe(const Form& form) { return fmt::format("{} {}", form.dtype, to_string(form.shape)); }

Dtype dtype_named(std::string_view name) {
  for (int number = 0; number < kDtypeCount; ++number) {
    if (to_string(static_cast<Dtype>(number)) == name) return static_cast<Dtype>(number);
  }
  Fields::fail_unknown("dtype", name);
}

template <class T>
void Fields::transfer(const char* name, T& value) {
  if (!reading_) {
    attributes.emplace(name, value);
    return;
  }
  const auto entry = attributes.extract(name);
  if (entry.empty() || !std::holds_alternative<T>(entry.mapped()))
    fail("the attribute {} is missing or has the wrong type", name);
  value = std::get<T>(entry.mapped());
}

void Fields::operator()(const char* name, bool& value) { transfer(name, value); }
void Fields::operator()(const char* name, int64_t& value) { transfer(name, value); }
void Fields::operator()(const char* name, std::string& value) { transfer(name, value); }
void Fields::operator()(const char* name, Shape& value) { transfer(name, value); }

void Fields::operator()(const char* name, int& value) {
  int64_t wide = value;
  transfer(name, wide);
  value = narrowed(name, wide);
}

void Fields::operator()(const char* name, Axes& value) {
  Shape wide(value.begin(), value.end());
  transfer(name, wide);
  value.clear();
  for (const int64_t each : wide) value.push_back(narrowed(name, each));
}

void Fields::operator()(const char* name, double& value) {
  // As text, since JSON's numbers have no infinity or NaN.
  std::string text = fmt::format("{}", value);
  transfer(name, text);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    fail("{} is not a number: {}", name, excerpt(text));
}

void Fields::fail_unknown(const char* name, std::string_view text) {
  fail("{} {} is not known to this release", name, excerpt(text));
}

void format_fields(Fields& fields, Quantization& format) {
  std::string mode(mode_of(format));
  fields("mode", mode);
  fields("group_size", format.group_size);
  fields("bits", format.bits);
  format = ops::format_of("its format", mode, format.group_size, format.bits);
}

}  // namespace wootz::io
