#pragma once

#include <initializer_list>
#include <iosfwd>
#include <span>
#include <utility>
#include <vector>

#include "wootz/device.h"
#include "wootz/dtype.h"
#include "wootz/shape.h"

namespace wootz {

struct Node;

/// An immutable n-dimensional value, computed when it is first needed. Copies are cheap.
class array {
 public:
  /// A 0-d array. Without a dtype, a double gives float32, as in Python.
  template <Element T>
  explicit array(T value) : array(Scalar(value), std::same_as<T, double> ? float32 : dtype_of<T>()) {}
  array(Scalar value, Dtype dtype);

  /// Copies row-major `values`, converting them if `dtype` is not theirs.
  template <Element T>
  array(std::span<const T> values, Shape shape, Dtype dtype = dtype_of<T>())
      : array(values.data(), values.size(), dtype_of<T>(), std::move(shape), dtype) {}
  template <Element T>
  array(const std::vector<T>& values, Shape shape, Dtype dtype = dtype_of<T>())
      : array(std::span<const T>(values), std::move(shape), dtype) {}
  template <Element T>
  array(std::initializer_list<T> values, Shape shape, Dtype dtype = dtype_of<T>())
      : array(std::span<const T>(values), std::move(shape), dtype) {}
  template <Element T>
  array(std::initializer_list<T> values, Dtype dtype = dtype_of<T>())
      : array(values, Shape{static_cast<int64_t>(values.size())}, dtype) {}

  array(const array& other) noexcept;
  array(array&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  array& operator=(array other) noexcept {
    std::swap(node_, other.node_);
    return *this;
  }
  ~array();

  Dtype dtype() const;
  const Shape& shape() const;
  /// The length of one axis; a negative one counts from the end.
  int64_t shape(int axis) const;
  int ndim() const { return static_cast<int>(shape().size()); }
  int64_t size() const;
  size_t itemsize() const { return size_of(dtype()); }
  size_t nbytes() const { return static_cast<size_t>(size()) * itemsize(); }

  /// Evaluates the array and returns its only element.
  Scalar item() const;
  template <Element T>
  T item() const {
    return item().as<T>();
  }
  /// Evaluates the array and writes its elements, row-major and converted to `dtype`, to `out`.
  void copy_to(void* out, Dtype dtype) const;
  template <Element T>
    requires(!std::same_as<T, bool>)
  std::vector<T> to_vector() const {
    std::vector<T> values(static_cast<size_t>(size()));
    copy_to(values.data(), dtype_of<T>());
    return values;
  }

  /// For the library's own use: takes over one reference to `node`.
  static array adopt(Node* node) { return array(Adopt{}, node); }
  Node* node() const { return node_; }

 private:
  struct Adopt {};
  array(Adopt, Node* node) : node_(node) {}
  array(const void* values, size_t count, Dtype source, Shape shape, Dtype dtype);

  Node* node_;
};

/// Evaluates the array and spells it as `array([1, 2], dtype=int32)`.
std::string to_string(const array& a);
std::ostream& operator<<(std::ostream& out, const array& a);

}  // namespace wootz
