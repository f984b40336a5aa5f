#pragma once

#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <variant>

namespace wootz {

enum class Dtype : uint8_t {
  bool_,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  float32,
  float64,
  bfloat16,
  complex64
};
using enum Dtype;
inline constexpr int kDtypeCount = 14;

enum class DtypeCategory : uint8_t {
  complexfloating,
  floating,
  inexact,
  signedinteger,
  unsignedinteger,
  integer,
  number,
  generic
};

constexpr size_t size_of(Dtype dtype) {
  constexpr uint8_t kSizes[kDtypeCount] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2, 8};
  return kSizes[static_cast<int>(dtype)];
}
constexpr bool is_unsigned(Dtype dtype) { return dtype >= uint8 && dtype <= uint64; }
constexpr bool is_signed(Dtype dtype) { return dtype >= int8 && dtype <= int64; }
constexpr bool is_integer(Dtype dtype) { return is_unsigned(dtype) || is_signed(dtype); }
/// True for the real floating-point types.
constexpr bool is_floating(Dtype dtype) { return dtype >= float16 && dtype <= bfloat16; }
constexpr bool is_inexact(Dtype dtype) { return dtype >= float16; }
constexpr bool is_half(Dtype dtype) { return dtype == float16 || dtype == bfloat16; }

std::string_view to_string(Dtype dtype);
/// The dtype of an operation on arrays of `a` and `b`.
Dtype promote_types(Dtype a, Dtype b);
bool issubdtype(Dtype dtype, DtypeCategory category);
bool issubdtype(DtypeCategory inner, DtypeCategory outer);

/// The largest finite value of a floating-point dtype, or of the parts of a complex one.
double largest_finite(Dtype dtype);

/// Storage for one float16. Arithmetic goes through float.
struct float16_t {
  float16_t() = default;
  explicit float16_t(double value);
  operator float() const;
  uint16_t bits;
};

/// Storage for one bfloat16. Arithmetic goes through float.
struct bfloat16_t {
  bfloat16_t() = default;
  explicit bfloat16_t(double value);
  operator float() const;
  uint16_t bits;
};

using complex64_t = std::complex<float>;

template <class T>
concept Element = std::is_arithmetic_v<T> || std::same_as<T, float16_t> || std::same_as<T, bfloat16_t> ||
                  std::same_as<T, complex64_t>;

template <Element T>
constexpr Dtype dtype_of() {
  if constexpr (std::same_as<T, bool>) {
    return bool_;
  } else if constexpr (std::integral<T>) {
    constexpr int kRank = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return static_cast<Dtype>(static_cast<int>(std::is_signed_v<T> ? int8 : uint8) + kRank);
  } else if constexpr (std::floating_point<T>) {
    static_assert(sizeof(T) <= 8, "there is no dtype for long double");
    return sizeof(T) == 4 ? float32 : float64;
  } else if constexpr (std::same_as<T, complex64_t>) {
    return complex64;
  } else {
    return std::same_as<T, float16_t> ? float16 : bfloat16;
  }
}

/// A number without a dtype. Beside an array it takes the array's dtype where that is of its kind.
class Scalar {
 public:
  /// uint64_t holds only the values that int64_t cannot.
  using Value = std::variant<bool, int64_t, uint64_t, double, complex64_t>;

  template <Element T>
  Scalar(T number) {
    if constexpr (std::same_as<T, bool> || std::same_as<T, complex64_t>) {
      value_ = number;
    } else if constexpr (std::unsigned_integral<T>) {
      const uint64_t wide = number;
      value_ = wide > INT64_MAX ? Value(wide) : Value(static_cast<int64_t>(wide));
    } else if constexpr (std::integral<T>) {
      value_ = static_cast<int64_t>(number);
    } else {
      value_ = static_cast<double>(number);
    }
  }

  /// Reads one element of `dtype` from `bytes`.
  static Scalar read(const void* bytes, Dtype dtype);
  /// Converts as `astype` does and writes one element of `dtype` to `bytes`.
  void write(void* bytes, Dtype dtype) const;

  template <Element T>
  T as() const {
    T result;
    write(&result, dtype_of<T>());
    return result;
  }

  const Value& value() const { return value_; }
  /// bool, int32 (wider if it must be), float32 or complex64.
  Dtype default_dtype() const;
  /// False for an integer outside the range of an integer `dtype`.
  bool fits(Dtype dtype) const;
  /// Throws std::invalid_argument unless it fits.
  void require_fit(Dtype dtype) const;

 private:
  Value value_;
};

}  // namespace wootz
