#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "wootz/ops.h"

// Users' own GPU kernels: see docs/kernels.md. Nothing checks what memory they touch.
namespace wootz {

struct CustomCode;

namespace fast {

using TemplateArgument = std::variant<bool, int64_t, Dtype>;

/// What one run of a kernel makes, and with which threads.
struct KernelCall {
  std::vector<Shape> output_shapes;
  std::vector<Dtype> output_dtypes;
  /// Both count threads.
  std::array<int64_t, 3> grid{1, 1, 1}, threadgroup{1, 1, 1};
  /// Constants and types of the source. Each set of values is compiled apart.
  std::vector<std::pair<std::string, TemplateArgument>> template_arguments;
  /// What the outputs hold when the kernel starts. Without it, anything.
  std::optional<double> init_value;
  /// Prints the generated source.
  bool verbose = false;
};

/// A kernel that is compiled when its results are first evaluated. Copies are cheap.
class CustomKernel {
 public:
  explicit CustomKernel(std::shared_ptr<const CustomCode> code) : code_(std::move(code)) {}

  std::vector<array> operator()(std::vector<array> inputs, KernelCall call, Where s = {}) const;

 private:
  std::shared_ptr<const CustomCode> code_;
};

/// The last two let the compiler approximate divisions and square roots.
enum class MathMode : uint8_t { safe, relaxed, fast };

/// `source` is the body of a function in Metal's shading language, and `header` goes before it.
CustomKernel metal_kernel(std::string name, std::vector<std::string> input_names,
                          std::vector<std::string> output_names, std::string source, std::string header = "",
                          bool ensure_row_contiguous = true, bool atomic_outputs = false,
                          MathMode math_mode = MathMode::safe);

/// The same in CUDA C++, with `shared_memory` bytes of dynamic shared memory. Blocks are whole, so
/// there may be threads beyond the grid.
CustomKernel cuda_kernel(std::string name, std::vector<std::string> input_names,
                         std::vector<std::string> output_names, std::string source, std::string header = "",
                         bool ensure_row_contiguous = true, int shared_memory = 0);

/// Runs the entry point `name` of PTX or of a cubin. It takes a pointer for each input and output,
/// and then `scalars`.
std::vector<array> precompiled_cuda_kernel(std::string name, std::string compiled_source,
                                           std::vector<array> inputs, const std::vector<Scalar>& scalars,
                                           KernelCall call, int shared_memory = 0,
                                           bool ensure_row_contiguous = false, Where s = {});

}  // namespace fast
}  // namespace wootz
