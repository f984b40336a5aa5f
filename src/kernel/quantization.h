#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace wootz {

/// What a code stands for before it is scaled: itself, or a float with that many bits of exponent
/// and of mantissa.
enum class Code : uint8_t { Integer, E2M1, E4M3 };
/// How a scale is stored: in a float dtype, or as a byte.
enum class ScaleCode : uint8_t { Float, E8M0, E4M3 };

/// A quantized format. A line is one little-endian stream of codes, and each group of them has a
/// scale, and with integer codes a bias: value = code * scale + bias.
struct Quantization {
  Code code;
  ScaleCode scale;
  int bits;
  int group_size;

  bool is_affine() const { return code == Code::Integer; }
  /// The bytes of `count` codes, a multiple of 8.
  int64_t bytes_of(int64_t count) const { return count / 8 * bits; }
  int64_t key() const { return int64_t(code) | int64_t(scale) << 8 | bits << 16 | int64_t{group_size} << 32; }
};

struct QuantizationMode {
  std::string_view name;
  /// Only the affine mode has other widths and groups than these.
  Quantization format;
};

inline constexpr std::array<QuantizationMode, 4> kQuantizationModes{{
    {"affine", {Code::Integer, ScaleCode::Float, 4, 64}},
    {"mxfp4", {Code::E2M1, ScaleCode::E8M0, 4, 32}},
    {"mxfp8", {Code::E4M3, ScaleCode::E8M0, 8, 32}},
    {"nvfp4", {Code::E2M1, ScaleCode::E4M3, 4, 16}},
}};

constexpr std::string_view mode_of(const Quantization& format) {
  for (const auto& [name, each] : kQuantizationModes) {
    if (each.code == format.code && each.scale == format.scale) return name;
  }
  return {};
}

}  // namespace wootz
