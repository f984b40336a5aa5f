#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>

#include "bindings.h"
#include "refuse.h"
#include "wootz/custom_kernel.h"

namespace wootz::python {
namespace {

using Names = std::vector<std::string>;
using Threads = std::array<int64_t, 3>;
using Templates = std::vector<std::pair<std::string, nb::object>>;
using Options = std::map<std::string, std::string>;

std::vector<array> arrays_of(const std::vector<nb::object>& inputs) {
  std::vector<array> arrays;
  arrays.reserve(inputs.size());
  for (const nb::object& each : inputs) arrays.push_back(to_array(each));
  return arrays;
}

fast::TemplateArgument template_argument(const std::string& name, nb::handle value) {
  if (Dtype dtype{}; nb::try_cast(value, dtype, false)) return dtype;
  if (const std::optional<Scalar> number = as_scalar(value)) {
    if (const auto* flag = std::get_if<bool>(&number->value())) return *flag;
    if (const auto* integer = std::get_if<int64_t>(&number->value())) return *integer;
  }
  refuse("a custom kernel's template argument {} must be a bool, an int or a dtype, got {}", name,
         nb::repr(value).c_str());
}

fast::MathMode math_mode_of(const Options& options) {
  const std::map<std::string, fast::MathMode> modes{
      {"safe", fast::MathMode::safe}, {"relaxed", fast::MathMode::relaxed}, {"fast", fast::MathMode::fast}};
  for (const auto& [option, value] : options) {
    if (option == "math_mode" && modes.contains(value)) continue;
    refuse("metal_kernel: the one compile option is math_mode: 'safe', 'relaxed' or 'fast', got {}='{}'",
           option, value);
  }
  return options.empty() ? fast::MathMode::safe : modes.at(options.begin()->second);
}

void bind_kernel_class(nb::module_& fast) {
  nb::class_<fast::CustomKernel>(fast, "CustomKernel", "What `metal_kernel` and `cuda_kernel` return.")
      .def(
          "__call__",
          [](const fast::CustomKernel& kernel, const std::vector<nb::object>& inputs,
             std::vector<Shape> output_shapes, std::vector<Dtype> output_dtypes, Threads grid,
             Threads threadgroup, const std::optional<Templates>& templates, std::optional<double> init_value,
             bool verbose, Where s) {
            fast::KernelCall call{std::move(output_shapes),
                                  std::move(output_dtypes),
                                  grid,
                                  threadgroup,
                                  {},
                                  init_value,
                                  verbose};
            for (size_t i = 0; templates && i < templates->size(); ++i) {
              const auto& [name, value] = (*templates)[i];
              call.template_arguments.emplace_back(name, template_argument(name, value));
            }
            std::vector<array> arrays = arrays_of(inputs);
            // Printing the source plans, and so may wait for an evaluation.
            std::optional<nb::gil_scoped_release> unlocked;
            if (verbose) unlocked.emplace();
            return kernel(std::move(arrays), std::move(call), s);
          },
          nb::kw_only(), "inputs"_a, "output_shapes"_a, "output_dtypes"_a, "grid"_a, "threadgroup"_a,
          "template"_a = nb::none(), "init_value"_a = nb::none(), "verbose"_a = false,
          "stream"_a = nb::none(),
          "The kernel's outputs, as a list of lazy arrays.\n\n"
          "`grid` and `threadgroup` both count threads. `template` has pairs of a name and a bool, an int "
          "or a dtype. Outputs start as `init_value`, or else hold anything. `verbose` prints the source.");
}

}  // namespace

void bind_custom_kernels(nb::module_& fast) {
  bind_kernel_class(fast);
  fast.def(
      "metal_kernel",
      [](std::string name, Names input_names, Names output_names, std::string source, std::string header,
         bool ensure_row_contiguous, bool atomic_outputs, const std::optional<Options>& options) {
        return fast::metal_kernel(std::move(name), std::move(input_names), std::move(output_names),
                                  std::move(source), std::move(header), ensure_row_contiguous, atomic_outputs,
                                  math_mode_of(options.value_or(Options())));
      },
      "name"_a, "input_names"_a, "output_names"_a, "source"_a, "header"_a = "",
      "ensure_row_contiguous"_a = true, "atomic_outputs"_a = false, "compile_options"_a = nb::none(),
      "A kernel for the GPU, whose body `source` is in Metal's shading language.\n\n"
      "`header` goes before it. The body sees each array by its name, and for an input `x` also `x_shape`, "
      "`x_strides` and `x_ndim`. `compile_options` may set 'math_mode' to 'safe', 'relaxed' or 'fast'.");
  fast.def(
      "cuda_kernel", &fast::cuda_kernel, "name"_a, "input_names"_a, "output_names"_a, "source"_a,
      "header"_a = "", "ensure_row_contiguous"_a = true, "shared_memory"_a = 0,
      "A kernel for the GPU, whose body `source` is in CUDA C++.\n\n"
      "It is like `metal_kernel`, except that blocks are whole, so the body must skip the threads beyond "
      "the grid. `shared_memory` is the bytes of dynamic shared memory.");
  fast.def(
      "precompiled_cuda_kernel",
      [](std::string name, const nb::bytes& compiled_source, const std::vector<nb::object>& inputs,
         std::vector<Shape> output_shapes, std::vector<Dtype> output_dtypes,
         const std::vector<nb::object>& scalars, Threads grid, Threads threadgroup, int shared_memory,
         std::optional<double> init_value, bool ensure_row_contiguous, Where s) {
        std::vector<Scalar> numbers;
        numbers.reserve(scalars.size());
        for (const nb::object& each : scalars) {
          const std::optional<Scalar> number = as_scalar(each);
          if (!number) refuse("precompiled_cuda_kernel: scalars must be numbers, got {}", type_name_of(each));
          numbers.push_back(*number);
        }
        return fast::precompiled_cuda_kernel(
            std::move(name), {compiled_source.c_str(), compiled_source.size()}, arrays_of(inputs), numbers,
            {std::move(output_shapes), std::move(output_dtypes), grid, threadgroup, {}, init_value},
            shared_memory, ensure_row_contiguous, s);
      },
      nb::kw_only(), "name"_a, "compiled_source"_a, "inputs"_a, "output_shapes"_a, "output_dtypes"_a,
      "scalars"_a, "grid"_a, "threadgroup"_a, "shared_memory"_a = 0, "init_value"_a = nb::none(),
      "ensure_row_contiguous"_a = false, "stream"_a = nb::none(),
      "Runs the entry point `name` of PTX or of a cubin, and returns its outputs.\n\n"
      "Its parameters are a pointer for each input, one for each output, and then `scalars`, each of which "
      "takes its parameter's width. `grid` counts threads, not blocks.");
}

}  // namespace wootz::python
