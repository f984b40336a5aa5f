#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string>
#include <type_traits>

namespace wootz {

/// A vector of plain values that allocates only beyond `N` of them.
template <class T, size_t N = 6>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;

  SmallVector() noexcept {}  // NOLINT(modernize-use-equals-default): `{}` must not zero the storage
  explicit SmallVector(size_t count, T value = T{}) { resize(count, value); }
  SmallVector(std::initializer_list<T> values) { append(values.begin(), values.end()); }
  template <std::forward_iterator It>
  SmallVector(It first, It last) {
    append(first, last);
  }
  SmallVector(const SmallVector& other) { append(other.begin(), other.end()); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { free_heap(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other.begin(), other.end());
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      free_heap();
      take(other);
    }
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void clear() { size_ = 0; }
  void pop_back() { --size_; }
  void push_back(T value) {
    if (size_ == capacity_) grow();
    data_[size_++] = value;
  }
  template <class It>
  void append(It first, It last) {
    for (; first != last; ++first) push_back(static_cast<T>(*first));
  }
  void resize(size_t count, T value = T{}) {
    while (size_ < count) push_back(value);
    size_ = static_cast<uint32_t>(count);
  }
  void insert_at(size_t i, T value) {
    push_back(value);
    std::rotate(begin() + i, end() - 1, end());
  }
  void erase_at(size_t i) {
    std::copy(begin() + i + 1, end(), begin() + i);
    --size_;
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  void grow() {
    T* larger = new T[2 * size_t{capacity_}];
    std::copy(begin(), end(), larger);
    free_heap();
    data_ = larger;
    capacity_ *= 2;
  }
  void free_heap() {
    if (data_ != inline_) delete[] data_;
  }
  void take(SmallVector& other) {
    const bool on_heap = other.data_ != other.inline_;
    data_ = on_heap ? other.data_ : inline_;
    size_ = other.size_;
    capacity_ = other.capacity_;
    for (size_t i = 0; !on_heap && i < size_ && i < N; ++i) inline_[i] = other.inline_[i];
    other.data_ = other.inline_;
    other.size_ = 0;
    other.capacity_ = N;
  }

  T* data_ = inline_;
  uint32_t size_ = 0;
  uint32_t capacity_ = N;
  T inline_[N];
};

using Shape = SmallVector<int64_t>;
/// Steps between neighbours along each axis, in elements. They may be zero or negative.
using Strides = SmallVector<int64_t>;
using Axes = SmallVector<int>;

/// The most axes that an array may have.
inline constexpr size_t kMaxRank = 64;

/// Spells a shape as Python does: "(2, 3)".
std::string to_string(const Shape& shape);

Strides row_major_strides(const Shape& shape);
bool is_row_major(const Shape& shape, const Strides& strides);

/// The shape that both `a` and `b` broadcast to. Throws std::invalid_argument if there is none.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace wootz
