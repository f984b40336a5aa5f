#pragma once

// The CPU's kernels are compared with plain loops over doubles, in sizes that sanitizers and
// emulators can afford. Whole numbers make sums exact in any order.

#include <doctest/doctest.h>

#include <functional>

#include "wootz/wootz.h"

namespace wootz::testing {

inline constexpr Dtype kFloats[] = {float16, bfloat16, float32, float64};
inline constexpr Dtype kDtypes[] = {bool_, uint8, uint16,  uint32,  uint64,  int8,     int16,
                                    int32, int64, float16, float32, float64, bfloat16, complex64};

/// Row-major numbers.
struct Values {
  /// Zeros.
  explicit Values(Shape shape);
  Values(Shape shape, const std::function<double(const Shape& index)>& at);

  int64_t size() const { return std::ssize(data); }
  double& operator[](const Shape& index) { return data[position(index)]; }
  double operator[](const Shape& index) const { return data[position(index)]; }
  /// Broadcasts along axes of length 1.
  int64_t position(const Shape& index) const;

  Shape shape;
  std::vector<double> data;
};

/// Random, from `low` to `high`, and the same in every run.
Values whole_numbers(const Shape& shape, int64_t low = -3, int64_t high = 3);
/// Small ones that `dtype` holds.
Values whole_numbers(const Shape& shape, Dtype dtype);
/// Multiples of 1/64 from -1 to 1, which every float holds.
Values fractions(const Shape& shape);
Values values_of(const array& a);
Values mapped(Values values, const std::function<double(double)>& function);
/// What `dtype` makes of a number. Integers wrap.
double rounded(double value, Dtype dtype);
/// Each line along `axis`, replaced by what `function` makes of it.
Values along(const Values& values, int axis, const std::function<void(std::vector<double>& line)>& function);

enum class Order : uint8_t { RowMajor, ColumnMajor, Reversed, Spaced };
inline constexpr Order kOrders[] = {Order::RowMajor, Order::ColumnMajor, Order::Reversed, Order::Spaced};

/// An array over memory that ends with its last element, so that a sanitizer sees a read beyond it.
array put(const Values& values, Dtype dtype = float32, Order order = Order::RowMajor);

struct Expected {
  /// Rounded to the result's dtype. Of a complex result, they are the real parts.
  Values values;
  /// How many roundings of the largest value an element may be off.
  double roundings = 0;
  /// The roundings are of each value itself.
  bool relative = false;
};
/// Describes the first element that is wrong. Empty if there is none.
std::string mismatch(const array& result, const Expected& expected);

/// While it lives, work runs on the CPU.
class Targets {
 public:
  Targets() = default;
  ~Targets() { set_cpu_target(names_.front()); }
  Targets(const Targets&) = delete;
  Targets& operator=(const Targets&) = delete;

  /// Moves on to the next instruction set, if there is one.
  bool next();
  void check(const array& result, const Expected& expected, const char* text, const char* file, int line);

 private:
  StreamContext on_cpu_{Device(Device::cpu)};
  std::vector<std::string> names_ = cpu_targets();
  size_t visited_ = 0;
};

}  // namespace wootz::testing

/// Computes `result` with each instruction set. The other arguments make an `Expected`.
#define CHECK_VALUES(result, ...)                                                         \
  do {                                                                                    \
    Targets targets;                                                                      \
    const Expected reference{__VA_ARGS__};                                                \
    while (targets.next()) targets.check(result, reference, #result, __FILE__, __LINE__); \
  } while (false)

template <>
struct doctest::StringMaker<wootz::Dtype> {
  static String convert(wootz::Dtype dtype) { return std::string(wootz::to_string(dtype)).c_str(); }
};
template <>
struct doctest::StringMaker<wootz::Shape> {
  static String convert(const wootz::Shape& shape) { return wootz::to_string(shape).c_str(); }
};
