#include "cuda/recipe.h"

#include <fmt/format.h>

#include <cstring>

#include "cuda/geometry.h"

namespace wootz::cuda {

std::string_view type_name(Dtype dtype) {
  constexpr std::string_view kNames[kDtypeCount] = {"bool", "u8",  "u16", "u32", "u64", "i8",   "i16",
                                                    "i32",  "i64", "f16", "f32", "f64", "bf16", "c64"};
  return kNames[static_cast<int>(dtype)];
}

size_t Fields::add(std::string_view name, std::string_view type, const void* value, size_t size,
                   size_t alignment) {
  const size_t at = (bytes_.size() + alignment - 1) / alignment * alignment;
  bytes_.resize(at + size);
  if (value != nullptr) std::memcpy(&bytes_[at], value, size);
  alignment_ = std::max(alignment_, alignment);
  declarations_.append("  ").append(type).append(" ").append(name).append(";\n");
  return at;
}

std::string Fields::index(std::string_view name, int64_t value) {
  const size_t size = wide_ ? 8 : 4;
  add(name, "Index", &value, size, size);
  return std::string(name);
}

std::string Fields::divisor(std::string_view name, int64_t value) {
  if (wide_) {
    add(name, "Divisor<Index>", &value, sizeof value, sizeof value);
  } else {
    const Divisor fast = make_divisor(static_cast<int32_t>(value));
    add(name, "Divisor<Index>", &fast, sizeof fast, alignof(Divisor));
  }
  return std::string(name);
}

std::string Fields::pointer(std::string_view name, std::string_view type, Late source, int number,
                            int64_t byte_offset) {
  patches_.push_back({add(name, std::string(type) + "*", nullptr, 8, 8), 8, source, number, byte_offset});
  return std::string(name);
}

std::string Fields::buffer(std::string_view name, Dtype dtype, int number, int64_t offset) {
  return pointer(name, type_name(dtype), number == kWorkspaceBuffer ? Late::Workspace : Late::Buffer, number,
                 offset * static_cast<int64_t>(size_of(dtype)));
}

std::string Fields::scalar(std::string_view name, Dtype dtype, int number) {
  patches_.push_back({add(name, type_name(dtype), nullptr, size_of(dtype), size_of(dtype)), size_of(dtype),
                      Late::Scalar, number, 0});
  return std::string(name);
}

std::string Fields::computed(std::string_view name, std::string_view type, size_t size, size_t alignment,
                             std::function<void(char*, const Arguments&)> fill) {
  computed_.emplace_back(add(name, type, nullptr, size, alignment), std::move(fill));
  return std::string(name);
}

std::string Fields::source(std::string_view headers, std::string_view members, std::string_view name,
                           std::string_view attributes) const {
  return fmt::format(
      "using Index = {};\n{}\nstruct Kernel {{\n{}\n{}}};\n\n"
      "extern \"C\" __global__ void {} {}(const __grid_constant__ Kernel kernel) {{\n"
      "  await_earlier_kernels();\n  kernel.run();\n}}\n",
      wide_ ? "long long" : "int", headers, declarations_, members, attributes, name);
}

void Fields::fill(char* to, const Arguments& arguments, uint64_t counters, void* fault) const {
  bytes_.copy(to, bytes_.size());
  for (const Patch& patch : patches_) {
    uint64_t value = counters;
    if (patch.source == Late::Buffer) value = reinterpret_cast<uint64_t>(arguments.buffers[patch.number]);
    if (patch.source == Late::Scalar) value = arguments.scalars[patch.number];
    if (patch.source == Late::Workspace) value = reinterpret_cast<uint64_t>(arguments.workspace);
    if (patch.source == Late::Fault) value = reinterpret_cast<uint64_t>(fault);
    value += patch.byte_offset;
    std::memcpy(to + patch.at, &value, patch.size);
  }
  for (const auto& [at, write] : computed_) write(to + at, arguments);
}

}  // namespace wootz::cuda
