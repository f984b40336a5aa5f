#include "core/util.h"
#include "cuda/geometry.h"
#include "cuda/writer.h"

namespace wootz::cuda {
namespace {

/// Reads runs of adjacent source elements as single words of up to 16 bytes, and returns their size.
int64_t widen_elements(GatherKernel& kernel) {
  const auto item = static_cast<int64_t>(size_of(kernel.source.dtype));
  Layout& source = kernel.source.layout;
  int64_t all_bits = source.offset | kernel.shape.back() | (source.strides.back() == 1 ? 0 : 1);
  for (size_t axis = 0; axis + 1 < kernel.shape.size(); ++axis) all_bits |= source.strides[axis];
  for (const IndexOperand& each : kernel.indices)
    all_bits |= each.axis_stride | (each.indices.layout.strides.back() == 0 ? 0 : 1);
  int64_t run = kBufferAlignment / item;
  while (all_bits % run != 0) run /= 2;
  source.offset /= run;
  kernel.shape.back() /= run;
  for (size_t axis = 0; axis + 1 < kernel.shape.size(); ++axis) source.strides[axis] /= run;
  for (IndexOperand& each : kernel.indices) each.axis_stride /= run;
  return run * item;
}

}  // namespace

Recipe make_recipe(const GatherKernel& original, const Target& /*target*/) {
  // Each word waits for its index, so a thread needs several under way.
  constexpr int kThreads = 256, kWords = 4;
  GatherKernel kernel = original;
  const int64_t word_bytes = widen_elements(kernel);
  const std::string word = fmt::format("Word<{}>", word_bytes);
  const size_t rank = kernel.shape.size();

  std::vector<Strides> all{kernel.source.layout.strides};
  bool wide = false;
  for (const IndexOperand& each : kernel.indices) {
    all.push_back(each.indices.layout.strides);
    wide = wide || needs_wide_index(
                       {each.axis_size},
                       std::array{Strides{each.axis_stride * static_cast<int64_t>(kernel.indices.size())}});
  }
  Writer out(wide || needs_wide_index(kernel.shape, all));
  out.fields.pointer("source", word, Fields::Late::Buffer, kernel.source.buffer,
                     kernel.source.layout.offset * word_bytes);
  out.fields.pointer("out", word, Fields::Late::Buffer, kernel.out);
  out.fields.pointer("fault", "Fault", Fields::Late::Fault);
  const auto each_word = [&] {
    out.unrolled("k", kWords);
    out.line("const Index position = (Index(blockIdx.x) * {} + k) * {} + threadIdx.x;", kWords, kThreads);
  };

  out.line("void run() const {{");
  out.line("Index at[{}];", kWords);
  each_word();
  out.unravel(fmt::format("position < {} ? position : 0", out.index("count", element_count(kernel.shape))),
              kernel.shape, 0, rank);
  out.line("at[k] = {};", out.offset("source", all[0], 0, rank));
  for (size_t i = 0; i < kernel.indices.size(); ++i) {
    const auto& [indices, size, stride] = kernel.indices[i];
    const std::string name =
        out.fields.buffer(fmt::format("indices{}", i), indices.dtype, indices.buffer, indices.layout.offset);
    out.line("at[k] += checked({}[{}], {}, fault) * {};", name,
             out.offset(name, indices.layout.strides, 0, rank), out.index(name + "_size", size),
             out.index(name + "_step", stride));
  }
  out.line("}}");
  out.line("{} words[{}];", word, kWords);
  each_word();
  out.line("words[k] = source[at[k]];");
  out.line("}}");
  each_word();
  out.line("if (position < count) out[position] = words[k];");
  out.line("}}");
  out.line("}}");
  std::string source =
      out.fields.source("#include \"types.cuh\"\n", out.text, "wootz_gather", launch_bounds(kThreads));
  return {.launches = {{"wootz_gather", std::move(source), std::move(out.fields),
                        ceil_div(element_count(kernel.shape), int64_t{kThreads} * kWords), kThreads}},
          .checks = "take"};
}

}  // namespace wootz::cuda
