#include "ops/custom_kernel.h"

#include <algorithm>
#include <set>

#include "kernel/families.h"
#include "ops/call.h"
#include "wootz/eval.h"

namespace wootz {
namespace {

using Language = CustomCode::Language;

bool is_word(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) {
    return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  });
}

void check_name(const CustomCode& code, const std::string& name) {
  if (!is_word(name) || name[0] <= '9') fail("{}: '{}' is not an identifier", code.title(), name);
}

void check_threads(const CustomCode& code, const fast::KernelCall& call) {
  // In Metal and in CUDA.
  constexpr int64_t kMostThreads = 1024;
  const auto spelled = [](const std::array<int64_t, 3>& sizes) {
    return to_string(Shape{sizes[0], sizes[1], sizes[2]});
  };
  if (std::ranges::min(call.grid) < 0 || std::ranges::max(call.grid) > UINT32_MAX)
    fail("{}: the grid's sizes must be from 0 to {}, got {}", code.title(), UINT32_MAX, spelled(call.grid));
  // Programs pass min(n, 256), which is 0 beside an empty grid.
  if (std::ranges::min(call.grid) == 0) return;
  int64_t threads = 1;
  for (size_t axis = 0; axis < 3; ++axis)
    threads *= std::clamp<int64_t>(std::min(call.threadgroup[axis], call.grid[axis]), 0, kMostThreads + 1);
  if (threads < 1 || threads > kMostThreads)
    fail("{}: a threadgroup must have 1 to {} threads, got {}", code.title(), kMostThreads,
         spelled(call.threadgroup));
}

void check_counts(const CustomCode& code, size_t inputs, const fast::KernelCall& call) {
  const bool named = code.language != Language::Compiled;
  if (named && inputs != code.input_names.size())
    fail("{}: expected {} inputs, got {}", code.title(), code.input_names.size(), inputs);
  const size_t outputs = named ? code.output_names.size() : std::max<size_t>(call.output_shapes.size(), 1);
  if (call.output_shapes.size() != outputs || call.output_dtypes.size() != outputs) {
    fail("{}: expected {} output shapes and dtypes, got {} and {}", code.title(), outputs,
         call.output_shapes.size(), call.output_dtypes.size());
  }
  if (!named && !call.template_arguments.empty()) fail("{}: compiled code has no templates", code.title());
  for (const auto& [name, value] : call.template_arguments) check_name(code, name);
}

/// Plans the call on zeros, since its inputs may have no values yet, or much work before them.
void print_source(const std::shared_ptr<const CustomCode>& code, std::vector<array> inputs,
                  const std::vector<array>& scalars, const fast::KernelCall& call, Where s) {
  for (array& each : inputs) each = zeros_like(each, s);
  const auto kernels = planned_kernels(ops::custom_call(code, std::move(inputs), scalars, call, s), true);
  if (!kernels.empty()) fmt::print("{}\n", kernels.back().source);
  std::fflush(stdout);
}

}  // namespace

std::shared_ptr<const CustomCode> ops::checked_code(CustomCode code) {
  if (code.shared_bytes < 0)
    fail("{}: shared_memory must not be negative, got {}", code.title(), code.shared_bytes);
  if (code.language == Language::Compiled) return sealed(std::move(code));
  if (!is_word(code.name)) fail("{}: a name may have only letters, digits and underscores", code.title());
  if (code.output_names.empty()) fail("{}: expected at least one output", code.title());
  if (code.source.find('\0') != std::string::npos || code.header.find('\0') != std::string::npos)
    fail("{}: its text has a null character", code.title());
  std::set<std::string_view> seen;
  for (const auto* names : {&code.input_names, &code.output_names}) {
    for (const std::string& name : *names) {
      check_name(code, name);
      if (!seen.insert(name).second) fail("{}: two arrays are named '{}'", code.title(), name);
    }
  }
  return sealed(std::move(code));
}

std::vector<array> ops::custom_call(std::shared_ptr<const CustomCode> code, std::vector<array> inputs,
                                    const std::vector<array>& scalars, fast::KernelCall call, Where s) {
  check_counts(*code, inputs.size(), call);
  check_threads(*code, call);
  if (std::exchange(call.verbose, false)) print_source(code, inputs, scalars, call, s);

  std::vector<primitive::Result> results;
  results.reserve(call.output_shapes.size());
  for (const Shape& shape : call.output_shapes)
    results.push_back({call.output_dtypes[results.size()], shape});
  std::vector<Shape> shapes;
  shapes.reserve(inputs.size());
  for (array& each : inputs) {
    shapes.push_back(each.shape());
    if (each.size() == 0) each = zeros({1}, each.dtype(), s);
  }
  inputs.insert(inputs.end(), scalars.begin(), scalars.end());
  // To the planner, a node without inputs is a constant or a count.
  if (inputs.empty()) inputs.push_back(zeros({}, bool_, s));
  const std::string_view name = code->name;
  auto family =
      std::make_shared<const Family>(family::Custom{std::move(code), std::move(call), std::move(shapes)});
  return ops::call(name, std::move(family), inputs, std::move(results), s);
}

namespace fast {

std::vector<array> CustomKernel::operator()(std::vector<array> inputs, KernelCall call, Where s) const {
  return ops::custom_call(code_, std::move(inputs), {}, std::move(call), s);
}

CustomKernel metal_kernel(std::string name, std::vector<std::string> input_names,
                          std::vector<std::string> output_names, std::string source, std::string header,
                          bool ensure_row_contiguous, bool atomic_outputs, MathMode math_mode) {
  return CustomKernel(ops::checked_code(
      {Language::Metal, std::move(name), std::move(input_names), std::move(output_names), std::move(source),
       std::move(header), ensure_row_contiguous, atomic_outputs, math_mode != MathMode::safe}));
}

CustomKernel cuda_kernel(std::string name, std::vector<std::string> input_names,
                         std::vector<std::string> output_names, std::string source, std::string header,
                         bool ensure_row_contiguous, int shared_memory) {
  return CustomKernel(ops::checked_code({Language::Cuda, std::move(name), std::move(input_names),
                                         std::move(output_names), std::move(source), std::move(header),
                                         ensure_row_contiguous, false, false, shared_memory}));
}

std::vector<array> precompiled_cuda_kernel(std::string name, std::string compiled_source,
                                           std::vector<array> inputs, const std::vector<Scalar>& scalars,
                                           KernelCall call, int shared_memory, bool ensure_row_contiguous,
                                           Where s) {
  auto code = ops::checked_code({.language = Language::Compiled,
                                 .name = std::move(name),
                                 .source = std::move(compiled_source),
                                 .row_contiguous = ensure_row_contiguous,
                                 .shared_bytes = shared_memory});
  std::vector<array> constants;
  constants.reserve(scalars.size());
  for (const Scalar& each : scalars) {
    const Dtype kind = each.default_dtype();
    if (kind == complex64) fail("{}: scalars must be bools, integers or real numbers", code->title());
    constants.push_back(full({}, each, kind == float32 ? float64 : kind == uint64 ? uint64 : int64, s));
  }
  return ops::custom_call(std::move(code), std::move(inputs), constants, std::move(call), s);
}

}  // namespace fast
}  // namespace wootz
