#include "cuda/quantize.h"

#include <numeric>

#include "core/buffer.h"
#include "cuda/geometry.h"
#include "cuda/launches.h"
#include "kernel/families/quantize.h"

namespace wootz::cuda {
namespace {

constexpr int kThreads = 256;

int64_t alignment_of(Dtype dtype, const Layout& layout) {
  return std::gcd(layout.offset * static_cast<int64_t>(size_of(dtype)), kBufferAlignment);
}

}  // namespace

void declare_codes(Writer& out, const QuantizedOperand& parts) {
  constexpr std::string_view kCodes[] = {"Integer", "E2M1", "E4M3"}, kScales[] = {"Float", "E8M0", "E4M3"};
  const Quantization& format = parts.format;
  out.line("static constexpr auto kCode = codes::{};", kCodes[static_cast<int>(format.code)]);
  out.line("static constexpr auto kScaleCode = codes::{}Scale;", kScales[static_cast<int>(format.scale)]);
  out.line("static constexpr int kBits = {}, kGroupSize = {}, kCodeAlignment = {};", format.bits,
           format.group_size, alignment_of(parts.codes.dtype, parts.codes.layout));
  out.line("using Scale = {};", type_name(parts.scales.dtype));
  const auto declare = [&](std::string_view name, const Operand& part) {
    out.fields.buffer(name, part.dtype, part.buffer, part.layout.offset);
  };
  declare("codes", parts.codes);
  declare("scales", parts.scales);
  if (parts.biases) declare("biases", *parts.biases);
}

Launch decoding_launch(const QuantizedOperand& parts, int64_t count, const Operand& to, bool stepwise) {
  constexpr int64_t kRun = 8, kRunsPerThread = 4;
  Writer out(needs_wide_index({count}, {}));
  declare_codes(out, parts);
  out.index("runs", count / kRun);
  out.fields.buffer("out", to.dtype, to.buffer, to.layout.offset);
  out.line("__forceinline__ void run() const {{ codes::dequantize<{}, {}>(*this, out); }}", kRunsPerThread,
           stepwise);
  return make_launch("dequantize", "codes.cuh", std::move(out.fields), out.text,
                     ceil_div(count, kRun * kRunsPerThread * kThreads), kThreads);
}

Recipe make_recipe(const family::Dequantize& family, const CallKernel& call, const Target& /*target*/) {
  const Tensor& result = call.outputs[0];
  return {{decoding_launch(family.parts_of(call), element_count(result.shape),
                           {result.buffer, result.dtype, result.layout}, true)}};
}

Recipe make_recipe(const family::Hadamard& family, const CallKernel& call, const Target& /*target*/) {
  constexpr int64_t kLeastPerBlock = int64_t{8} * kThreads;
  const Tensor &rows = call.inputs[0], &result = call.outputs[0];
  const int64_t count = element_count(rows.shape), length = rows.shape.back();
  Writer out(needs_wide_index(rows.shape, {}));
  out.fields.buffer("in", rows.dtype, rows.buffer, rows.layout.offset);
  out.fields.buffer("out", result.dtype, result.buffer, 0);
  out.index("count", count);
  const double scale = family.scale;
  out.fields.values<double>("scale", "f64", {&scale, 1});
  out.line("__forceinline__ void run() const {{ hadamard::transform<{}, {}>(in, out, count, scale); }}",
           length, alignment_of(rows.dtype, rows.layout) == kBufferAlignment);
  return {{make_launch("hadamard", "hadamard.cuh", std::move(out.fields), out.text,
                       ceil_div(count, std::max(length, kLeastPerBlock)), kThreads)}};
}

}  // namespace wootz::cuda
