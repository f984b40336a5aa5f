#include "ops/quantize.h"

#include "kernel/families.h"
#include "ops/call.h"
#include "wootz/quantized.h"

namespace wootz {
namespace {

/// Applies `op` to each value and the element that `of_groups` has for its group.
array by_group(array (*op)(const array&, const array&, Where), const array& values, const array& of_groups,
               Where s) {
  if (values.size() == 0) return values;
  const array groups = reshape(values, {of_groups.size(), -1}, s);
  return reshape(op(groups, reshape(of_groups, {-1, 1}, s), s), values.shape(), s);
}

}  // namespace

void ops::require_matrices(std::string_view op, const array& w) {
  if (w.ndim() < 2) fail("{}: w needs at least two axes, got shape {}", op, to_string(w.shape()));
}

Quantization ops::format_of(std::string_view op, std::string_view mode, std::optional<int> group_size,
                            std::optional<int> bits) {
  const auto* row = std::ranges::find(kQuantizationModes, mode, &QuantizationMode::name);
  if (row == kQuantizationModes.end())
    fail("{}: mode must be 'affine', 'mxfp4', 'mxfp8' or 'nvfp4', got '{}'", op, mode);
  Quantization format = row->format;
  format.group_size = group_size.value_or(format.group_size);
  format.bits = bits.value_or(format.bits);
  if (!format.is_affine()) {
    if (format.group_size != row->format.group_size || format.bits != row->format.bits) {
      fail("{}: {} has group_size {} and {} bits, got group_size {} and {} bits", op, mode,
           row->format.group_size, row->format.bits, format.group_size, format.bits);
    }
  } else if (format.group_size != 32 && format.group_size != 64 && format.group_size != 128) {
    fail("{}: group_size must be 32, 64 or 128, got {}", op, format.group_size);
  } else if (format.bits < 2 || format.bits > 8 || format.bits == 7) {
    fail("{}: bits must be 2, 3, 4, 5, 6 or 8, got {}", op, format.bits);
  }
  return format;
}

ops::QuantizedArray ops::checked_parts(std::string_view op, const array& w, const array& scales,
                                       const std::optional<array>& biases, const Quantization& format,
                                       Where s) {
  if (w.dtype() != uint32) fail("{}: w must hold packed codes as uint32, got {}", op, w.dtype());
  require_matrices(op, w);
  const int group_bits = format.group_size * format.bits;
  if (w.shape(-1) * kWordBits % group_bits != 0) {
    fail("{}: w of shape {} does not hold whole groups of {} codes of {} bits", op, to_string(w.shape()),
         format.group_size, format.bits);
  }
  const Shape expected = with_last(w.shape(), w.shape(-1) * kWordBits / group_bits);
  for (const auto& [name, part] : {std::pair{"scales", &scales}, {"biases", biases ? &*biases : &scales}}) {
    if (part->shape() == expected) continue;
    fail("{}: {} must have shape {} for w of shape {}, group_size {} and {} bits, got {}", op, name,
         to_string(expected), to_string(w.shape()), format.group_size, format.bits, to_string(part->shape()));
  }
  if (!format.is_affine()) {
    if (biases) fail("{}: {} has no biases, but some were given", op, mode_of(format));
    if (scales.dtype() != uint8)
      fail("{}: {} scales must be uint8, got {}", op, mode_of(format), scales.dtype());
    return {w, scales, {}, format};
  }
  if (!biases) fail("{}: the affine mode needs biases, but none were given", op);
  const Dtype dtype = promote_types(scales.dtype(), biases->dtype());
  if (!is_floating(dtype))
    fail("{}: affine scales and biases must be real floats, got {} and {}", op, scales.dtype(),
         biases->dtype());
  return {w, astype(scales, dtype, s), astype(*biases, dtype, s), format};
}

void ops::check_global_scale(std::string_view op, const std::optional<array>& global_scale,
                             const Quantization& format, int64_t matrices) {
  if (!global_scale) return;
  if (format.scale != ScaleCode::E4M3) fail("{}: only nvfp4 has a global scale, not {}", op, mode_of(format));
  if (global_scale->dtype() != float32 || (global_scale->size() != 1 && global_scale->size() != matrices)) {
    fail("{}: a global scale must be one float32{}, got {} of shape {}", op,
         matrices == 1 ? "" : fmt::format(", or one for each of the {} matrices", matrices),
         global_scale->dtype(), to_string(global_scale->shape()));
  }
}

array ops::dequantized(const QuantizedArray& w, Dtype dtype, Where s) {
  const Shape shape = with_last(w.codes.shape(), w.length());
  if (w.codes.size() == 0) return zeros(shape, dtype, s);
  const auto decode = [&](const std::vector<array>& inputs, Dtype result) {
    return call("dequantize", std::make_shared<Family>(family::Dequantize{w.format}), inputs, result, shape,
                s);
  };
  if (!w.biases) return astype(decode({w.codes, w.scales}, dtype == float64 ? float32 : dtype), dtype, s);
  if (w.scales.dtype() != float64)
    return astype(decode({w.codes, w.scales, *w.biases}, w.scales.dtype()), dtype, s);

  // A bfloat16 holds any code of up to 8 bits.
  const array codes =
      decode({w.codes, ones(w.scales.shape(), bfloat16, s), zeros(w.scales.shape(), bfloat16, s)}, bfloat16);
  return astype(by_group(add, by_group(multiply, codes, w.scales, s), *w.biases, s), dtype, s);
}

std::vector<array> quantize(const array& w, std::optional<int> group_size, std::optional<int> bits,
                            std::string_view mode, const std::optional<array>& global_scale, Where s) {
  const auto [codes, scales, biases, format] =
      ops::quantized("quantize", w, ops::format_of("quantize", mode, group_size, bits), global_scale, s);
  return biases ? std::vector{codes, scales, *biases} : std::vector{codes, scales};
}

array dequantize(const array& w, const array& scales, const std::optional<array>& biases,
                 std::optional<int> group_size, std::optional<int> bits, std::string_view mode,
                 const std::optional<array>& global_scale, std::optional<Dtype> dtype, Where s) {
  const Quantization format = ops::format_of("dequantize", mode, group_size, bits);
  const ops::QuantizedArray parts = ops::checked_parts("dequantize", w, scales, biases, format, s);
  ops::check_global_scale("dequantize", global_scale, format);
  const Dtype result = dtype.value_or(format.is_affine() ? parts.scales.dtype() : bfloat16);
  if (!is_floating(result)) fail("dequantize: dtype must be a real float, got {}", result);
  if (!global_scale) return ops::dequantized(parts, result, s);
  // The global scale meets the groups' scales before those meet the codes.
  constexpr int kScaleOfOne = 0x38;
  const array codes =
      ops::dequantized({w, full(scales.shape(), kScaleOfOne, uint8, s), {}, format}, bfloat16, s);
  const array factor = divide(reshape(*global_scale, {}, s), array(ops::kGlobalRange), s);
  return astype(by_group(multiply, codes, multiply(from_fp8(scales, float32, s), factor, s), s), result, s);
}

}  // namespace wootz
