#include "kernel/families/custom.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>

#include "core/error.h"

namespace wootz {

std::string CustomCode::title() const {
  constexpr std::array kOps{"metal_kernel", "cuda_kernel", "precompiled_cuda_kernel"};
  return fmt::format("{} '{}'", kOps[static_cast<size_t>(language)], name);
}

std::shared_ptr<const CustomCode> sealed(CustomCode code) {
  Shape words{static_cast<int64_t>(code.language),
              code.row_contiguous,
              code.atomic_outputs,
              code.fast_math,
              code.shared_bytes,
              std::ssize(code.input_names)};
  const auto hash = [](const void* bytes, size_t count) {
    return std::bit_cast<std::array<int64_t, 2>>(XXH3_128bits(bytes, count));
  };
  const auto add = [&](const std::string& text) {
    for (const int64_t word : hash(text.data(), text.size())) words.push_back(word);
  };
  for (const std::string* text : {&code.name, &code.source, &code.header}) add(*text);
  std::ranges::for_each(code.input_names, add);
  std::ranges::for_each(code.output_names, add);
  code.digest = hash(words.data(), words.size() * sizeof(int64_t));
  return std::make_shared<const CustomCode>(std::move(code));
}

Need family::Custom::need(size_t input) const {
  const bool is_metal = code->language == CustomCode::Language::Metal;
  if (input >= input_shapes.size() || (is_metal && input_shapes[input].empty())) return Need::ByValue;
  return code->row_contiguous ? Need::RowMajor : Need::AnyLayout;
}

std::array<int64_t, 3> family::Custom::threadgroup() const {
  std::array<int64_t, 3> sizes{};
  std::ranges::transform(call.threadgroup, call.grid, sizes.begin(), std::ranges::min);
  return sizes;
}

Shape family::Custom::key() const {
  Shape words{code->digest[0], code->digest[1], call.init_value.has_value(),
              std::bit_cast<int64_t>(call.init_value.value_or(0)), std::ssize(call.template_arguments)};
  words.append(call.grid.begin(), call.grid.end());
  words.append(call.threadgroup.begin(), call.threadgroup.end());
  for (const auto& [name, value] : call.template_arguments) {
    words.push_back(static_cast<int64_t>(XXH3_64bits_withSeed(name.data(), name.size(), value.index())));
    words.push_back(std::visit([](auto each) { return static_cast<int64_t>(each); }, value));
  }
  // The plan's key has the other shapes already.
  for (const Shape& shape : input_shapes) {
    const bool empty = element_count(shape) == 0;
    words.push_back(empty ? std::ssize(shape) : 0);
    if (empty) words.append(shape.begin(), shape.end());
  }
  return words;
}

}  // namespace wootz
