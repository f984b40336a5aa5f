#include "core/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "core/error.h"
#include "core/util.h"

namespace wootz {
namespace {

/// Rounds `value` to `precision` significant bits, ties to even, on a grid no finer than
/// 2^`least_exponent`. One rounding, where going through float would make two.
float round_to_precision(double value, int precision, int least_exponent) {
  if (!std::isfinite(value) || value == 0) return static_cast<float>(value);
  const int unit = std::max(std::ilogb(value) - precision + 1, least_exponent);
  return static_cast<float>(std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit));
}

template <std::integral To>
To truncate(double value) {
  if constexpr (sizeof(To) < 4) {
    return static_cast<To>(truncate<int32_t>(value));
  } else {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<double>(Limits::min())) return Limits::min();
    return value >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  }
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::same_as<To, From>) {
    return value;
  } else if constexpr (std::same_as<To, bool>) {
    return value != From{};
  } else if constexpr (std::same_as<From, complex64_t>) {
    return convert<To>(static_cast<double>(value.real()));
  } else if constexpr (std::same_as<To, complex64_t>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::integral<To> && std::floating_point<From>) {
    return truncate<To>(value);
  } else if constexpr (std::is_arithmetic_v<To>) {
    return static_cast<To>(value);
  } else {
    return To(static_cast<double>(value));
  }
}

}  // namespace

float16_t::float16_t(double value) {
  const float magnitude = std::abs(round_to_precision(value, 11, -24));
  // Scaling by 2^-112 turns float32's exponent field into float16's, subnormals included.
  const uint32_t finite = std::bit_cast<uint32_t>(magnitude * 0x1p-112F) >> 13;
  const uint32_t payload = std::isnan(value) ? 0x7E00 : std::min(finite, 0x7C00U);
  bits = static_cast<uint16_t>(payload | (std::signbit(value) ? 0x8000U : 0U));
}

float16_t::operator float() const {
  const uint32_t shifted = (bits & 0x7FFFU) << 13;
  const float magnitude = (bits & 0x7C00) == 0x7C00 ? std::bit_cast<float>(shifted | 0x7F800000U)
                                                    : std::bit_cast<float>(shifted) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

bfloat16_t::bfloat16_t(double value)
    : bits(static_cast<uint16_t>(std::bit_cast<uint32_t>(round_to_precision(value, 8, -133)) >> 16)) {}

bfloat16_t::operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

std::string_view to_string(Dtype dtype) {
  constexpr std::string_view kNames[kDtypeCount] = {"bool",    "uint8",   "uint16",   "uint32",   "uint64",
                                                    "int8",    "int16",   "int32",    "int64",    "float16",
                                                    "float32", "float64", "bfloat16", "complex64"};
  return kNames[static_cast<int>(dtype)];
}

Dtype promote_types(Dtype a, Dtype b) {
  if (a > b) std::swap(a, b);
  if (a == b || a == bool_ || b == complex64) return b;
  if (is_floating(b)) {
    if (b != bfloat16 || !is_floating(a)) return b;
    return a == float64 ? float64 : float32;
  }
  if (is_unsigned(a) == is_unsigned(b) || size_of(a) < size_of(b)) return b;
  // An unsigned type beside a signed one that is no wider needs the next wider signed type.
  return a == uint8 ? int16 : a == uint16 ? int32 : a == uint32 ? int64 : float32;
}

bool issubdtype(Dtype dtype, DtypeCategory category) {
  using enum DtypeCategory;
  const DtypeCategory own = dtype == complex64   ? complexfloating
                            : is_floating(dtype) ? floating
                            : is_signed(dtype)   ? signedinteger
                            : is_unsigned(dtype) ? unsignedinteger
                                                 : generic;
  return issubdtype(own, category);
}

bool issubdtype(DtypeCategory inner, DtypeCategory outer) {
  using enum DtypeCategory;
  constexpr DtypeCategory kParent[] = {inexact, inexact, number, integer, integer, number, generic, generic};
  while (inner != outer && inner != generic) inner = kParent[static_cast<int>(inner)];
  return inner == outer;
}

double largest_finite(Dtype dtype) {
  switch (dtype) {
    case float16: return 65504;
    case bfloat16: return 0x1.FEp127;
    case float64: return std::numeric_limits<double>::max();
    default: return std::numeric_limits<float>::max();
  }
}

Scalar Scalar::read(const void* bytes, Dtype dtype) {
  return with_element_type(dtype, [&](auto element) {
    std::memcpy(&element, bytes, sizeof element);
    return Scalar(element);
  });
}

void Scalar::write(void* bytes, Dtype dtype) const {
  with_element_type(dtype, [&]<class T>(T element) {
    element = std::visit([](auto number) { return convert<T>(number); }, value_);
    std::memcpy(bytes, &element, sizeof element);
  });
}

Dtype Scalar::default_dtype() const {
  return std::visit(Overloaded{[](bool) { return bool_; },
                               [](int64_t n) { return std::in_range<int32_t>(n) ? int32 : int64; },
                               [](uint64_t) { return uint64; }, [](double) { return float32; },
                               [](complex64_t) { return complex64; }},
                    value_);
}

bool Scalar::fits(Dtype dtype) const {
  if (!is_integer(dtype)) return true;
  if (std::holds_alternative<uint64_t>(value_)) return dtype == uint64;
  const auto* number = std::get_if<int64_t>(&value_);
  if (number == nullptr) return true;
  const int64_t high_bits = *number >> (8 * size_of(dtype) - 1);
  return high_bits == 0 || high_bits == (is_signed(dtype) ? -1 : 1);
}

void Scalar::require_fit(Dtype dtype) const {
  if (fits(dtype)) return;
  fail("the integer {} does not fit in {}",
       default_dtype() == uint64 ? fmt::to_string(as<uint64_t>()) : fmt::to_string(as<int64_t>()), dtype);
}

}  // namespace wootz
