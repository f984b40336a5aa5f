// The function and the entry point that go around a user's source.

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "core/error.h"
#include "core/util.h"
#include "cuda/compiler.h"
#include "cuda/custom/launches.h"
#include "cuda/custom/metal.h"
#include "cuda/launches.h"

namespace wootz::cuda {
namespace {

/// The members of `wootz::Thread`.
constexpr std::array<std::string_view, 9> kVectorAttributes{"thread_position_in_grid",
                                                            "thread_position_in_threadgroup",
                                                            "threadgroup_position_in_grid",
                                                            "threads_per_grid",
                                                            "threads_per_threadgroup",
                                                            "threadgroups_per_grid",
                                                            "dispatch_threads_per_threadgroup",
                                                            "grid_origin",
                                                            "grid_size"};
constexpr std::array<std::string_view, 11> kScalarAttributes{
    "thread_index_in_threadgroup",    "thread_index_in_simdgroup",  "thread_index_in_quadgroup",
    "simdgroup_index_in_threadgroup", "simdgroups_per_threadgroup", "dispatch_simdgroups_per_threadgroup",
    "quadgroup_index_in_threadgroup", "quadgroups_per_threadgroup", "dispatch_quadgroups_per_threadgroup",
    "threads_per_simdgroup",          "thread_execution_width"};

/// All that it generates is named `wootz_...`, so that the user's macros leave it alone.
class SourceWriter {
 public:
  explicit SourceWriter(const family::Custom& kernel)
      : code_(*kernel.code),
        call_(kernel.call),
        threadgroup_(kernel.threadgroup()),
        is_metal_(code_.language == CustomCode::Language::Metal),
        header_(code_.header),
        braced_("{" + code_.source + "\n}"),
        body_(braced_) {
    for (const auto& [name, value] : call_.template_arguments) add_template_argument(name, value);
  }

  void add_input(const std::string& name, const Tensor& input, const Shape& shape) {
    const std::string type = type_of(input.dtype);
    const bool is_scalar = is_metal_ && shape.empty();
    const std::string declaration =
        fmt::format("const {}{} {}", type, is_scalar ? "&" : "* __restrict__", name);
    if (input.buffer < 0) {
      const std::string field =
          fields_.scalar(next_field(), input.dtype, static_cast<int>(input.layout.offset));
      pass(declaration, fmt::format("as_type<{}>(wootz_given.{})", type, field));
    } else {
      pass(declaration, (is_scalar ? "*" : "") + pointer_to(input, type));
    }

    if (body_.mentions(name + "_shape")) {
      if (std::ranges::any_of(shape, [](int64_t length) { return length > INT32_MAX; }))
        fail("{}: {}_shape holds int32, got the shape {}", code_.title(), name, to_string(shape));
      add_list<int32_t>("int", name + "_shape", shape);
    }
    if (body_.mentions(name + "_strides"))
      add_list<int64_t>("int64_t", name + "_strides",
                        shape == input.shape ? input.layout.strides : row_major_strides(shape));
    if (body_.mentions(name + "_ndim"))
      pass(fmt::format("const int& {}_ndim", name), std::to_string(shape.size()));
  }

  void add_output(const std::string& name, const Tensor& output) {
    std::string type = type_of(output.dtype);
    if (code_.atomic_outputs) type = fmt::format("metal::atomic<{}>", type);
    pass(fmt::format("{}* {}", type, name), pointer_to(output, type));
  }

  Launch finish(const Blocks& blocks, bool folded) && {
    const uint32_t awaits = may_start_early(blocks);
    fields_.values<uint32_t>("wootz_awaits", "unsigned", {&awaits, 1});
    std::string start = fmt::format("  if (wootz_given.wootz_awaits) {}await_earlier_kernels();\n",
                                    is_metal_ ? "" : "wootz::");
    if (is_metal_) start += start_metal_thread(folded);
    // The most that CUDA takes.
    constexpr size_t kMostParameterBytes = 32764;
    if (fields_.size() > kMostParameterBytes) fail("{}: it has too many arrays", code_.title());
    // Up to this many threads, each may have all its registers. A few classes keep compilations few.
    constexpr unsigned kLeastBound = 256;
    const unsigned bound =
        std::max(kLeastBound, std::bit_ceil(blocks.threads[0] * blocks.threads[1] * blocks.threads[2]));
    const bool is_template = !template_parameters_.empty();
    const std::string entry = "wootz_custom_" + code_.name;
    std::string text = fmt::format("#line 1 \"header\"\n{}\n#line 1 \"signature\"\n", header_.rewritten());
    if (is_template) text += fmt::format("template <{}>\n", fmt::join(template_parameters_, ", "));
    text += fmt::format("__forceinline__ void wootz_body(\n    {})\n", fmt::join(parameters_, ",\n    "));
    text += fmt::format("#line 1 \"source\"\n{}\n\n#line 1 \"entry\"\n", body_.rewritten());
    text += fmt::format("struct wootz_Fields {{\n{}}};\n", fields_.declarations());
    text += fmt::format("extern \"C\" __global__ void {}\n", launch_bounds(static_cast<int>(bound)));
    text +=
        fmt::format("{}(const __grid_constant__ wootz_Fields wootz_given) {{\n{}  wootz_body", entry, start);
    if (is_template) text += fmt::format("<{}>", fmt::join(template_values_, ", "));
    text += fmt::format("(\n      {});\n}}\n", fmt::join(arguments_, ",\n      "));
    if (is_metal_) text = fmt::format("namespace wootz_metal {{\n{}}}\n", text);
    return {.name = entry,
            .source = user_source_heading(code_.title(), options()) + includes() + text,
            .fields = std::move(fields_),
            .blocks = blocks.count[0],
            .threads = static_cast<int>(blocks.threads[0]),
            .shared_bytes = code_.shared_bytes,
            .more_blocks = {blocks.count[1], blocks.count[2]},
            .more_threads = {blocks.threads[1], blocks.threads[2]},
            .awaits = awaits != 0};
  }

 private:
  bool has(std::string_view part) const {
    return code_.header.find(part) != std::string::npos || code_.source.find(part) != std::string::npos;
  }

  /// Starting early saves microseconds, but the wait costs every block, and users' blocks may do little.
  /// CUDA C++ can also ask for loads that the compiler is free to move before the wait.
  bool may_start_early(const Blocks& blocks) const {
    constexpr double kMostBlocks = 4096;
    return 1.0 * blocks.count[0] * blocks.count[1] * blocks.count[2] <= kMostBlocks &&
           (is_metal_ || !(has("__ld") || has("asm") || has("include")));
  }

  std::string type_of(Dtype dtype) {
    types_.halves |= is_half(dtype);
    types_.doubles |= dtype == float64;
    has_complex_ |= dtype == complex64;
    switch (dtype) {
      case bool_: return "bool";
      case float32: return "float";
      case float64: return "double";
      case float16: return is_metal_ ? "float16_t" : "__half";
      case bfloat16: return is_metal_ ? "bfloat16_t" : "__nv_bfloat16";
      default: return fmt::format("{}_t", dtype);
    }
  }

  void add_template_argument(const std::string& name, const fast::TemplateArgument& value) {
    using Spelling = std::pair<std::string_view, std::string>;
    const auto [kind, text] = std::visit(
        Overloaded{[](bool each) { return Spelling("bool", fmt::to_string(each)); },
                   [](int64_t each) {
                     return Spelling(std::in_range<int>(each) ? "int" : "int64_t", fmt::to_string(each));
                   },
                   [&](Dtype each) { return Spelling("typename", type_of(each)); }},
        value);
    template_parameters_.push_back(fmt::format("{} {}", kind, name));
    template_values_.push_back(text);
  }

  std::string next_field() const { return fmt::format("wootz_{}", parameters_.size()); }
  void pass(std::string declaration, std::string argument) {
    parameters_.push_back(std::move(declaration));
    arguments_.push_back(std::move(argument));
  }

  std::string pointer_to(const Tensor& tensor, std::string_view type) {
    const auto source = tensor.buffer == kWorkspaceBuffer ? Fields::Late::Workspace : Fields::Late::Buffer;
    return "wootz_given." +
           fields_.pointer(next_field(), type, source, tensor.buffer,
                           tensor.layout.offset * static_cast<int64_t>(size_of(tensor.dtype)));
  }

  template <class T>
  void add_list(std::string_view element, const std::string& name, const Shape& given) {
    std::vector<T> values(given.begin(), given.end());
    // C++ has no empty arrays.
    if (values.empty()) values.push_back(0);
    const std::string type = fmt::format("wootz::List<{}, {}>", element, values.size());
    const std::string field = "wootz_given." + fields_.values<T>(next_field(), type, values);
    is_metal_ ? pass(fmt::format("const {}* {}", element, name), field + ".of")
              : pass(fmt::format("const {}& {}", type, name), field);
  }

  /// Rewrites the user's text, and returns the statements that come before the call.
  std::string start_metal_thread(bool folded) {
    rewrite_metal_words(code_.title(), header_, body_, types_);
    tracks_lanes_ = track_metal_lanes(code_.title(), header_, body_);
    drop_equal_overloads(header_);
    SmallVector<uint32_t, 9> sizes(call_.grid.begin(), call_.grid.end());
    sizes.append(threadgroup_.begin(), threadgroup_.end());
    for (size_t axis = 0; axis < 3; ++axis) sizes.push_back(ceil_div(call_.grid[axis], threadgroup_[axis]));
    fields_.values<uint32_t>("wootz_sizes", "wootz::List<uint, 9>", sizes);

    const auto add_attributes = [&](std::string_view type, std::span<const std::string_view> names) {
      for (const std::string_view name : names) {
        if (body_.mentions(name) && std::ranges::count(code_.input_names, name) == 0)
          pass(fmt::format("{} {}", type, name), fmt::format("wootz_thread.{}", name));
      }
    };
    add_attributes("uint3", kVectorAttributes);
    add_attributes("uint", kScalarAttributes);
    return fmt::format(
        "  const wootz::Thread<{}, {}> wootz_thread(wootz_given.wootz_sizes);\n"
        "  if (!wootz_thread.exists) return;\n",
        threadgroup_[1] * threadgroup_[2] == 1, folded);
  }

  /// Each of CUDA's headers takes longer to compile than most kernels do, so only those in use come.
  std::string includes() const {
    if (is_metal_)
      return fmt::format("#define WOOTZ_TRACKS_LANES {:d}\n#include <metal.cuh>\n", tracks_lanes_);
    const auto names = [&](std::string_view word) { return header_.mentions(word) || body_.mentions(word); };
    std::string text;
    if (names("cg") || names("cooperative_groups")) text += "#include <cooperative_groups.h>\n";
    if (has("cg::")) text += "namespace cg = cooperative_groups;\n";
    if (has("cuda::std::"))
      text += "#include <cuda/std/array>\n#include <cuda/std/limits>\n#include <cuda/std/type_traits>\n";
    if (has_complex_ || names("complex64_t"))
      text += "#include <cuda/std/complex>\nusing complex64_t = cuda::std::complex<float>;\n";
    if (types_.halves || has("half") || has("bfloat16")) text += "#include <custom_halves.cuh>\n";
    return text +
           "#include <custom_kernel.cuh>\nnamespace wootz {\nusing Index = int;\n#include <types.cuh>\n}\n";
  }

  std::string options() const {
    return fmt::format("--std=c++20 --device-int128 --disable-warnings{}{}", is_metal_ ? " --minimal" : "",
                       code_.fast_math ? " --prec-div=false --prec-sqrt=false" : "");
  }

  const CustomCode& code_;
  const fast::KernelCall& call_;
  const std::array<int64_t, 3> threadgroup_;
  const bool is_metal_;
  const Tokens header_;
  const std::string braced_;
  const Tokens body_;
  TypesInUse types_;
  bool has_complex_ = false, tracks_lanes_ = false;
  Fields fields_;
  std::vector<std::string> template_parameters_, template_values_, parameters_, arguments_;
};

}  // namespace

Launch source_launch(const family::Custom& kernel, const CallKernel& call, const Blocks& blocks,
                     bool folded) {
  SourceWriter writer(kernel);
  for (size_t i = 0; i < kernel.input_shapes.size(); ++i)
    writer.add_input(kernel.code->input_names[i], call.inputs[i], kernel.input_shapes[i]);
  for (size_t i = 0; i < call.outputs.size(); ++i)
    writer.add_output(kernel.code->output_names[i], call.outputs[i]);
  return std::move(writer).finish(blocks, folded);
}

}  // namespace wootz::cuda
