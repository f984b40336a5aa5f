#include "support.h"

#include <cmath>
#include <numeric>
#include <random>
#include <sstream>

namespace wootz::testing {
namespace {

int64_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

void advance(Shape& index, const Shape& shape) {
  for (size_t axis = shape.size(); axis-- > 0; index[axis] = 0) {
    if (++index[axis] < shape[axis]) return;
  }
}

Scalar scalar_of(double value, Dtype dtype) {
  return is_integer(dtype) ? Scalar(static_cast<int64_t>(value)) : Scalar(value);
}

/// The distance from 1 to the next value, and the smallest value that has all its bits.
std::pair<double, double> epsilon_and_tiny(Dtype dtype) {
  if (dtype == float64) return {0x1p-52, 0x1p-1022};
  if (dtype == float16) return {0x1p-10, 0x1p-14};
  return {dtype == bfloat16 ? 0x1p-7 : 0x1p-23, 0x1p-126};
}

}  // namespace

Values::Values(Shape shape) : shape(std::move(shape)), data(count_of(this->shape)) {}

Values::Values(Shape shape, const std::function<double(const Shape&)>& at) : Values(std::move(shape)) {
  Shape index(this->shape.size());
  for (double& each : data) {
    each = at(index);
    advance(index, this->shape);
  }
}

int64_t Values::position(const Shape& index) const {
  int64_t at = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    at = at * shape[axis] + (shape[axis] > 1 ? index[axis] : 0);
  return at;
}

Values whole_numbers(const Shape& shape, int64_t low, int64_t high) {
  // Seeded by the test's name, so that it gets the same numbers when it runs alone.
  static std::minstd_rand generator;
  static const void* seeded_for = nullptr;
  const doctest::TestCaseData* test = doctest::getContextOptions()->currentTest;
  if (std::exchange(seeded_for, test) != test) generator.seed(std::hash<std::string_view>()(test->m_name));
  Values values(shape);
  for (double& each : values.data)
    each = static_cast<double>(low + static_cast<int64_t>(generator()) % (high - low + 1));
  return values;
}

Values whole_numbers(const Shape& shape, Dtype dtype) {
  return whole_numbers(shape, dtype == bool_ || is_unsigned(dtype) ? 0 : -3, dtype == bool_ ? 1 : 3);
}

Values fractions(const Shape& shape) {
  return mapped(whole_numbers(shape, -64, 64), [](double each) { return each / 64; });
}

Values values_of(const array& a) {
  Values values(a.shape());
  values.data = a.to_vector<double>();
  return values;
}

Values mapped(Values values, const std::function<double(double)>& function) {
  for (double& each : values.data) each = function(each);
  return values;
}

double rounded(double value, Dtype dtype) {
  uint64_t bytes = 0;
  scalar_of(value, dtype).write(&bytes, dtype);
  return Scalar::read(&bytes, dtype).as<double>();
}

Values along(const Values& values, int axis, const std::function<void(std::vector<double>&)>& function) {
  const int64_t length = values.shape[axis];
  const int64_t inner = count_of(Shape(values.shape.begin() + axis + 1, values.shape.end()));
  Values result = values;
  for (int64_t number = 0; number < values.size() / length; ++number) {
    const int64_t outer = number / inner, offset = number % inner;
    std::vector<double> line(length);
    for (int64_t i = 0; i < length; ++i) line[i] = values.data[(outer * length + i) * inner + offset];
    function(line);
    result.shape[axis] = std::ssize(line);
    result.data.resize(values.size() / length * line.size());
    for (int64_t i = 0; i < std::ssize(line); ++i)
      result.data[(outer * line.size() + i) * inner + offset] = line[i];
  }
  return result;
}

array put(const Values& values, Dtype dtype, Order order) {
  const Shape& shape = values.shape;
  Strides strides(shape.size());
  int64_t first = 0, reach = 0;
  for (size_t i = 0; i < shape.size(); ++i) {
    const size_t axis = order == Order::ColumnMajor ? i : shape.size() - 1 - i;
    const int64_t step = reach + (order == Order::Spaced ? 2 : 1);
    strides[axis] = order == Order::Reversed ? -step : step;
    reach += step * (shape[axis] - 1);
  }
  if (order == Order::Reversed) first = reach;
  const auto item = static_cast<int64_t>(size_of(dtype));
  constexpr std::align_val_t kAlignment{64};
  const std::shared_ptr<void> block(operator new((reach + 1) * item, kAlignment),
                                    [](void* bytes) { operator delete(bytes, kAlignment); });
  char* start = static_cast<char*>(block.get()) + first * item;
  Shape index(shape.size());
  for (const double value : values.data) {
    const int64_t at = std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
    scalar_of(value, dtype).write(start + at * item, dtype);
    advance(index, shape);
  }
  return from_shared({start, dtype, shape, strides, Device::cpu, block});
}

std::string mismatch(const array& result, const Expected& expected) {
  const auto& [values, roundings, relative] = expected;
  if (result.shape() != values.shape)
    return "shape " + to_string(result.shape()) + " for " + to_string(values.shape);
  eval(result);
  const std::vector<double> got = result.to_vector<double>();
  if (got == values.data) return {};
  const auto [epsilon, tiny] = epsilon_and_tiny(result.dtype());
  double largest = 0;
  for (const double each : values.data)
    largest = std::isfinite(each) ? std::max(largest, std::abs(each)) : largest;
  for (size_t i = 0; i < got.size(); ++i) {
    const double wanted = rounded(values.data[i], result.dtype());
    const double bound = roundings * epsilon * std::max(relative ? std::abs(wanted) : largest, tiny);
    if (std::isnan(wanted) ? std::isnan(got[i]) : got[i] == wanted) continue;
    if (std::isfinite(wanted) && std::abs(got[i] - wanted) <= bound) continue;
    std::ostringstream text;
    text.precision(17);
    text << got[i] << " for " << wanted << " at " << i << " of " << to_string(result.dtype())
         << to_string(result.shape());
    return text.str();
  }
  return {};
}

bool Targets::next() {
  if (visited_ == names_.size()) return false;
  set_cpu_target(names_[visited_++]);
  return true;
}

void Targets::check(const array& result, const Expected& expected, const char* text, const char* file,
                    int line) {
  const std::string fault = mismatch(result, expected);
  if (!fault.empty())
    ADD_FAIL_CHECK_AT(file, line, std::string(text), " on ", names_[visited_ - 1], " gives ", fault);
}

}  // namespace wootz::testing
