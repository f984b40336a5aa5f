// Encoding is made of ordinary ops, which fuse, and so gives the same bits on every device.
// Codes are uint32 until they are packed.

#include <numeric>

#include "ops/formula.h"
#include "ops/quantize.h"
#include "wootz/algebra.h"
#include "wootz/quantized.h"

namespace wootz {
namespace {

using ops::Formula;
using ops::kWordBits;

/// Of float32 or float64 values. NaN has no sign, and gets the largest code.
Formula e4m3_codes(const Formula& x) {
  constexpr int kLargest = 448, kSign = 128, kMantissaBits = 3;
  const bool wide = x.values.dtype() == float64;
  const int mantissa_bits = wide ? 52 : 23, dropped = mantissa_bits - kMantissaBits;
  const auto bits = [&](const Formula& y) { return y.with(view(y.values, wide ? int64 : int32, y.stream)); };
  const auto value = [&](const Formula& y) { return y.with(view(y.values, x.values.dtype(), y.stream)); };
  const Formula whole = bits(x), infinity = bits(x.number(HUGE_VAL));
  // As integers, magnitudes keep their order, with NaN last.
  const Formula size = minimum(whole & (wide ? INT64_MAX : INT32_MAX), bits(x.number(kLargest)));
  // The last digit of this power of two is one step of the binade, so adding it rounds to a step.
  const Formula rounder =
      (maximum(size, bits(x.number(0x1p-6))) & infinity) + (int64_t{dropped} << mantissa_bits);
  const int lowest_exponent = (wide ? 1023 : 127) - 6 + dropped;
  const Formula steps = bits(value(size) + value(rounder)) & 0xFF;
  const Formula negative = whole.with(less_equal(whole.values, bits(x.number(-HUGE_VAL)).values, x.stream));
  return (steps + ((rounder >> dropped) - (lowest_exponent << kMantissaBits))).as(uint32) +
         negative.as(uint32) * kSign;
}

/// Ties go toward zero, which is never negative.
Formula e2m1_codes(const Formula& x) {
  const auto steps_of = [&](double step) { return ceil(abs(x) * (1 / step) - 0.5); };
  const Formula size =
      minimum(minimum(steps_of(0.5), steps_of(1) + 2), minimum(steps_of(2) + 4, 7)).as(uint32);
  return size + ((x < 0) & (size > 0)).as(uint32) * 8;
}

/// The values of codes that have a sign, an exponent and a mantissa, and no infinity or NaN.
Formula small_floats(const Formula& codes, int exponent_bits, int mantissa_bits) {
  const int sign = 1 << (exponent_bits + mantissa_bits);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const Formula magnitude = codes & (sign - 1);
  const Formula binade = maximum(magnitude >> mantissa_bits, 1) - 1;
  const Formula size = ((magnitude - (binade << mantissa_bits)) << binade).as(float32) *
                       std::ldexp(1.0, 1 - bias - mantissa_bits);
  return where(codes < sign, size, -size);
}

Formula e4m3_values(const Formula& codes) { return small_floats(codes, 4, 3); }

Formula scale_values(const Formula& codes, const Quantization& format) {
  if (format.scale == ScaleCode::E4M3) return e4m3_values(codes);
  // 2 to the power of `codes - 127`, exactly.
  return square(square(square((1 << (codes >> 3)).as(float32) * 0x1p-16))) * (2 << (codes & 7)).as(float32);
}

/// Codes with the groups as their last axis, and what scales them.
struct Encoded {
  Formula codes, scales;
  std::optional<Formula> biases;
};

Encoded encode_affine(const Formula& groups, int bits) {
  const Formula values = groups.as(float32);
  const Formula low = values.with(min(values.values, Axes{-1}, true, values.stream));
  const Formula high = values.with(max(values.values, Axes{-1}, true, values.stream));
  const int largest = (1 << bits) - 1;
  const Formula step = maximum((high - low) / largest, 1e-7);
  // The extreme of larger magnitude is kept exactly, and so is zero.
  const Formula from_low = abs(low) > abs(high);
  const Formula anchor = where(from_low, low, high);
  const Formula rough = where(from_low, step, -step);
  const Formula to_zero = rint(anchor / rough);
  const Formula scales = where(equal(to_zero, 0), rough, anchor / to_zero);
  const Formula biases = where(equal(to_zero, 0), values.number(0), anchor);
  return {minimum(maximum(rint((values - biases) / scales), 0), largest).as(uint32), scales, biases};
}

/// Steps round to the dtype of the input, as MLX's do.
Encoded encode_floats(const Formula& groups, const Quantization& format,
                      const std::optional<array>& global_scale) {
  const Formula largest = groups.with(max(abs(groups).values, Axes{-1}, true, groups.stream));
  const Formula wanted = largest / (format.code == Code::E2M1 ? 6 : 448);
  const Formula gain = global_scale
                           ? ops::kGlobalRange / groups.with(reshape(*global_scale, {}, groups.stream))
                           : groups.with(array(1.0));
  const Formula exponent = where(equal(wanted, 0), wanted, minimum(maximum(rint(log2(wanted)), -127), 127));
  const Formula scales =
      format.scale == ScaleCode::E4M3 ? e4m3_codes(wanted * gain) : (exponent + 127).as(uint32);
  const Formula factor = scale_values(scales, format) / gain;
  const Formula ratios = where(factor > 0, groups / factor, factor.number(0));
  const Formula elements = ratios.as(global_scale ? float32 : groups.values.dtype()).as(float32);
  return {format.code == Code::E2M1 ? e2m1_codes(elements) : e4m3_codes(elements), scales};
}

Encoded encode(std::string_view op, const array& w, const Quantization& format,
               const std::optional<array>& global_scale, Where s) {
  if (!is_floating(w.dtype())) fail("{}: only real floats can be quantized, got {}", op, w.dtype());
  if (w.shape(-1) % format.group_size != 0) {
    fail("{}: the last axis must be a multiple of the group size {}, got shape {}", op, format.group_size,
         to_string(w.shape()));
  }
  ops::check_global_scale(op, global_scale, format);
  const Formula groups{reshape(w, {w.size() / format.group_size, format.group_size}, s), to_stream(s)};
  return format.is_affine() ? encode_affine(groups, format.bits)
                            : encode_floats(groups, format, global_scale);
}

/// Each word is the sum of the shifted codes that reach into it.
array packed(const Formula& codes, int bits) {
  const int count = kWordBits / std::gcd(kWordBits, bits);
  const int words = count * bits / kWordBits;
  std::vector<uint32_t> left, right;
  for (int i = 0; i < words * count; ++i) {
    const int position = i % count * bits - i / count * kWordBits;
    left.push_back(std::max(position, 0));
    right.push_back(std::max(-position, 0));
  }
  const Formula runs =
      codes.with(reshape(codes.values, {codes.values.size() / count, 1, count}, codes.stream));
  Formula parts = runs << runs.with(array(left, {words, count}));
  if (words > 1) parts = parts >> runs.with(array(right, {words, count}));
  return sum(parts.values, Axes{-1}, false, codes.stream);
}

}  // namespace

ops::QuantizedArray ops::quantized(std::string_view op, const array& w, const Quantization& format,
                                   const std::optional<array>& global_scale, Where s) {
  require_matrices(op, w);
  const auto [codes, scales, biases] = encode(op, w, format, global_scale, s);
  const auto stored = [&](const Formula& part) {
    return reshape(part.as(format.is_affine() ? w.dtype() : uint8).values,
                   with_last(w.shape(), w.shape(-1) / format.group_size), s);
  };
  return {reshape(packed(codes, format.bits), with_last(w.shape(), w.shape(-1) * format.bits / kWordBits), s),
          stored(scales), biases ? std::optional(stored(*biases)) : std::nullopt, format};
}

array ops::rounded_to(std::string_view op, const array& x, const Quantization& format,
                      const std::optional<array>& global_scale, Where s) {
  const auto [codes, scales, biases] = encode(op, x, format, global_scale, s);
  const Formula elements = format.code == Code::E2M1 ? small_floats(codes, 2, 1) : e4m3_values(codes);
  return reshape((elements * scale_values(scales, format)).as(x.dtype()).values, x.shape(), s);
}

array to_fp8(const array& x, Where s) {
  if (!is_floating(x.dtype())) fail("to_fp8: expected real floats, got {}", x.dtype());
  return e4m3_codes(Formula{x, to_stream(s)}.as(widened(x.dtype()))).as(uint8).values;
}

array from_fp8(const array& x, Dtype dtype, Where s) {
  if (x.dtype() != uint8) fail("from_fp8: expected uint8 codes, got {}", x.dtype());
  if (!is_floating(dtype)) fail("from_fp8: dtype must be a real float, got {}", dtype);
  return e4m3_values(Formula{x, to_stream(s)}.as(uint32)).as(dtype).values;
}

}  // namespace wootz
