// Element types, conversions and moves. The generated source defines `Index` first. Nothing here
// includes a CUDA header, each of which would cost more to compile than a whole kernel does.

#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct alignas(8) c64 {
  f32 re, im;
};

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;
template <class T>
constexpr bool is_float = same<T, f32> || same<T, f64>;

/// Every kernel starts with this, since it may have been started before the one ahead of it ended.
__forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
#endif
}

/// The value in the type of at least 32 bits that ops take.
template <class T>
__forceinline__ auto widen(T x) {
  if constexpr (same<T, f16>) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
  } else if constexpr (same<T, bf16>) {
    return __uint_as_float(u32(x.bits) << 16);
  } else if constexpr (sizeof(T) < 4) {
    return i32(x);
  } else {
    return x;
  }
}

/// Converts a widened value. Integers wrap; floats saturate at 32 and 64 bits, and NaN gives 0.
template <class To, class From>
__forceinline__ To to(From x) {
  if constexpr (same<To, f16> || same<To, bf16>) {
    f32 single = f32(x);
    if constexpr (same<From, f64>) {
      // Rounding to odd first keeps the second rounding right.
      single = __double2float_rz(x);
      single = __uint_as_float(__float_as_uint(single) | (single != x));
    }
    To half;
    if constexpr (same<To, f16>) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(single));
    if constexpr (same<To, bf16>) asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half.bits) : "f"(single));
    return half;
  } else if constexpr (is_float<From> && !is_float<To> && !same<To, bool>) {
    if (x != x) return 0;
    if constexpr (same<To, u64>) return same<From, f32> ? __float2ull_rz(x) : __double2ull_rz(x);
    if constexpr (same<To, i64>) return same<From, f32> ? __float2ll_rz(x) : __double2ll_rz(x);
    if constexpr (same<To, u32>) return same<From, f32> ? __float2uint_rz(x) : __double2uint_rz(x);
    return To(same<From, f32> ? __float2int_rz(x) : __double2int_rz(x));
  } else {
    return To(x);
  }
}

/// Bytes that are moved as one.
template <int kBytes>
struct alignas(16) Word {
  u32 bits[kBytes / 4];
};
// clang-format off
template <> struct Word<1> { u8 bits; };
template <> struct Word<2> { u16 bits; };
template <> struct Word<4> { u32 bits; };
template <> struct Word<8> { u64 bits; };
// clang-format on

/// An array whose elements are their own numbers, from `start` on.
template <class T>
struct Counter {
  __forceinline__ T operator[](Index at) const { return T(start + at); }
  i64 start;
};

/// Adjacent elements. `left` is how many the row still has, and may be zero or negative; unless
/// `kRagged`, the row never ends inside a pack.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  template <bool kRagged>
  __forceinline__ void load(const T* from, Index left) {
    if (left >= kCount) {
      *this = *reinterpret_cast<const Pack*>(from);
    } else if (kRagged) {
      pick(from, 0, 1, left);
    }
  }

  template <class Array>
  __forceinline__ void pick(Array from, Index at, Index step, Index left) {
#pragma unroll
    for (int j = 0; j < kCount; ++j) of[j] = j < left ? from[at + j * step] : T{};
  }

  template <bool kRagged>
  __forceinline__ void store(T* to, Index left) const {
    if (!kRagged || left >= kCount) {
      *reinterpret_cast<Pack*>(to) = *this;
    } else {
#pragma unroll
      for (int j = 0; j < kCount; ++j) {
        if (j < left) to[j] = of[j];
      }
    }
  }

  T of[kCount];
};

/// `take_from` divides a number that is not negative in place, and returns the remainder.
template <class T>
struct Divisor {
  __forceinline__ T take_from(T& n) const {
    const T rest = n % value;
    n /= value;
    return rest;
  }
  T value;
};

template <>
struct Divisor<i32> {
  __forceinline__ i32 take_from(i32& n) const {
    const i32 whole = n;
    n = (__umulhi(n, magic) + u32(n)) >> shift;
    return whole - n * value;
  }
  i32 value;
  u32 magic, shift;
};

/// Written as one word, so that the host never sees halves of two reports.
struct alignas(16) Fault {
  i64 index, size_plus_one;
};

/// Reports a thread's fault only when the thread ends, so that no store keeps its loads from overlapping.
struct Watch {
  __forceinline__ ~Watch() {
    if (seen.size_plus_one != 0) *fault = seen;
  }
  Fault* fault;
  Fault seen{};
};

/// A uint64 that int64 cannot hold saturates.
template <class T>
__forceinline__ i64 as_signed(T index) {
  return same<T, u64> && i64(index) < 0 ? i64(~0ULL >> 1) : i64(index);
}

/// `index` counted from the front. One that is out of range is reported, and replaced by 0.
template <class T>
__forceinline__ Index checked(T given, Index size, Fault* fault) {
  const i64 index = as_signed(given);
  if constexpr (same<T, i32> && same<Index, i32>) {
    const u32 wrapped = given < 0 ? given + size : given;
    if (wrapped < u32(size)) return wrapped;
  } else {
    const i64 wrapped = index < 0 ? index + size : index;
    if (u64(wrapped) < u64(size)) return Index(wrapped);
  }
  *fault = {index, i64(size) + 1};
  return 0;
}
