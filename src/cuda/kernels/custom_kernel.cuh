// What users' kernels have in both languages. It adds no global name that MLX does not.

#pragma once

#ifndef INFINITY
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#endif
#ifndef NAN
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#endif

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;

namespace wootz {

/// A shape or strides.
template <class T, int kCount>
struct List {
  __forceinline__ const T& operator[](int i) const { return of[i]; }
  __forceinline__ const T* data() const { return of; }
  T of[kCount];
};

}  // namespace wootz

/// The offset of the element at row-major `position`.
template <class Position, class Stride>
__forceinline__ Position elem_to_loc(Position position, const int* shape, const Stride* strides, int ndim) {
  Position offset = 0;
  for (int axis = ndim - 1; axis >= 0; --axis) {
    offset += position % shape[axis] * Position(strides[axis]);
    position /= shape[axis];
  }
  return offset;
}
