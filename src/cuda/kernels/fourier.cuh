// Stockham transforms of lines that fit in shared memory. The first pass reads the array and the
// last one writes it, so a real signal, a scale or another axis costs no further trip to memory.

#pragma once

#include "types.cuh"

namespace fourier {

__forceinline__ c64 operator+(c64 a, c64 b) { return {a.re + b.re, a.im + b.im}; }
__forceinline__ c64 operator-(c64 a, c64 b) { return {a.re - b.re, a.im - b.im}; }
__forceinline__ c64 operator*(c64 a, f32 b) { return {a.re * b, a.im * b}; }
__forceinline__ c64 operator*(c64 a, c64 b) {
  return {fmaf(a.re, b.re, -a.im * b.im), fmaf(a.re, b.im, a.im * b.re)};
}
__forceinline__ c64 add_multiple(c64 sum, c64 a, f32 b) {
  return {fmaf(a.re, b, sum.re), fmaf(a.im, b, sum.im)};
}
__forceinline__ c64 conjugate(c64 a) { return {a.re, -a.im}; }
__forceinline__ c64 times_minus_i(c64 a) { return {a.im, -a.re}; }

/// exp(-2 pi i k / n).
__forceinline__ c64 root(int k, int n) {
  c64 value;
  sincospif(f32(k) * (-2.0f / n), &value.im, &value.re);
  return value;
}

/// The same, by its series, for the compiler to work out.
template <int kCount>
struct Roots {
  constexpr Roots() : of{} {
    for (int k = 0; k < kCount; ++k) {
      const f64 angle = -2 * 3.14159265358979323846 * k / kCount;
      f64 parts[4] = {}, term = 1;
      for (int power = 0; power < 40; term *= angle / ++power) parts[power % 4] += term;
      of[k] = {f32(parts[0] - parts[2]), f32(parts[1] - parts[3])};
    }
  }
  c64 of[kCount];
};

constexpr int first_factor(int n) {
  for (int factor = 2; factor < n; ++factor) {
    if (n % factor == 0) return n % 4 == 0 && n > 4 ? 4 : factor;
  }
  return n;
}

/// A transform in registers.
template <int kRadix>
__forceinline__ void butterfly(c64 (&x)[kRadix]) {
  constexpr Roots<kRadix> roots;
  constexpr int kHeight = first_factor(kRadix), kWidth = kRadix / kHeight;
  if constexpr (kRadix == 2) {
    const c64 sum = x[0] + x[1];
    x[1] = x[0] - x[1], x[0] = sum;
  } else if constexpr (kWidth > 1) {
    c64 rows[kHeight][kWidth];
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      c64 column[kHeight];
#pragma unroll
      for (int i = 0; i < kHeight; ++i) column[i] = x[i * kWidth + j];
      butterfly(column);
#pragma unroll
      for (int i = 0; i < kHeight; ++i)
        rows[i][j] = i * j == 0            ? column[i]
                     : 4 * i * j == kRadix ? times_minus_i(column[i])
                                           : column[i] * roots.of[i * j];
    }
#pragma unroll
    for (int i = 0; i < kHeight; ++i) {
      butterfly(rows[i]);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) x[j * kHeight + i] = rows[i][j];
    }
  } else if constexpr (kRadix > 1) {
    // The sums of opposite points meet only cosines, and their differences only sines.
    constexpr int kHalf = kRadix / 2;
    const c64 first = x[0];
    c64 sums[kHalf + 1], differences[kHalf + 1];
#pragma unroll
    for (int j = 1; j <= kHalf; ++j)
      sums[j] = x[j] + x[kRadix - j], differences[j] = x[j] - x[kRadix - j], x[0] = x[0] + sums[j];
#pragma unroll
    for (int k = 1; k <= kHalf; ++k) {
      c64 cosines = first, sines = differences[1] * roots.of[k].im;
#pragma unroll
      for (int j = 1; j <= kHalf; ++j) {
        cosines = add_multiple(cosines, sums[j], roots.of[j * k % kRadix].re);
        if (j > 1) sines = add_multiple(sines, differences[j], roots.of[j * k % kRadix].im);
      }
      x[k] = cosines - times_minus_i(sines), x[kRadix - k] = cosines + times_minus_i(sines);
    }
  }
}

/// Twice frequencies `k` and `n / 2 - k` of a real signal, from those of its pairs of samples.
__forceinline__ void untangle(c64& value, c64& mirror, int k, int n) {
  const c64 even = value + conjugate(mirror), odd = times_minus_i((value - conjugate(mirror)) * root(k, n));
  value = even + odd, mirror = conjugate(even - odd);
}

/// A block makes `kLines` lines of `kLength`. An inverse is the forward transform between conjugates.
template <int kLength, bool kInverse, bool kReal, bool kColumns, int kLines, int kThreads, int... kRadices>
struct Transform {
  static constexpr bool kPaired = kReal && kLength % 2 == 0, kUntangles = kPaired && !kInverse;
  static constexpr int kPoints = kPaired ? kLength / 2 : kLength,
                       kFrequencies = kReal ? kLength / 2 + 1 : kLength;

  static __forceinline__ c64& shared(int line, int point) {
    extern __shared__ c64 points[];
    const u32 at = kColumns ? point * kLines + line : line * kPoints + point;
    return points[at + at / 16];
  }

  /// Where a line of `length` starts. Those past the end stand for the last.
  template <class Kernel>
  static __forceinline__ Index start_of(const Kernel& k, int line, int length) {
    Index index = Index(blockIdx.x) * kLines + line;
    index = index < k.count ? index : k.count - 1;
    if (!kColumns) return index * length;
    const Index column = k.inner.take_from(index);
    return index * length * k.inner.value + column;
  }
  template <class Kernel>
  static __forceinline__ bool exists(const Kernel& k, int line) {
    return Index(blockIdx.x) * kLines + line < k.count;
  }

  template <class Kernel>
  static __forceinline__ c64 load(const Kernel& k, int line, int point) {
    const auto* from = k.from + start_of(k, line, kInverse ? kFrequencies : kLength);
    if constexpr (!kReal) {
      const c64 value = from[kColumns ? point * k.inner.value : point];
      return kInverse ? conjugate(value) : value;
    } else if constexpr (!kInverse) {
      return kPaired ? reinterpret_cast<const c64*>(from)[point] : c64{from[point], 0};
    } else if constexpr (kPaired) {
      c64 value = conjugate(from[point]), mirror = conjugate(from[kPoints - point]);
      if (point == 0) value.im = mirror.im = 0;
      untangle(value, mirror, point, kLength);
      return value;
    } else {
      const c64 value = from[point < kFrequencies ? point : kLength - point];
      return {value.re, point == 0 ? 0 : point < kFrequencies ? -value.im : value.im};
    }
  }

  template <class Kernel>
  static __forceinline__ void store(const Kernel& k, int line, int point, c64 value) {
    auto* to = k.to + start_of(k, line, kInverse ? kLength : kFrequencies);
    value = (kInverse ? conjugate(value) : value) * k.scale;
    if constexpr (kPaired && kInverse) {
      reinterpret_cast<c64*>(to)[point] = value;
    } else if constexpr (kReal && kInverse) {
      to[point] = value.re;
    } else if (!kReal || point < kFrequencies) {
      to[kColumns ? point * k.inner.value : point] = value;
    }
  }

  /// The transforms of length `kDone` that earlier passes made are joined, `kRadix` at a time.
  template <int kDone, int kRadix, int... kLater, class Kernel>
  static __forceinline__ void pass(const Kernel& k) {
    constexpr int kApart = kPoints / kRadix, kRounds = (kLines * kApart + kThreads - 1) / kThreads;
    constexpr bool kStores = sizeof...(kLater) == 0 && !kUntangles;
    const auto each = [&](auto step) {
#pragma unroll
      for (int round = 0; round < kRounds; ++round) {
        const u32 i = round * kThreads + threadIdx.x;
        const int line = kColumns ? i % kLines : i / kApart, place = kColumns ? i / kLines : i % kApart;
        if (i < kLines * kApart && exists(k, line)) step(round, line, place);
      }
    };
    c64 x[kRounds][kRadix];
    each([&](int round, int line, int place) {
#pragma unroll
      for (int j = 0; j < kRadix; ++j)
        x[round][j] = kDone == 1 ? load(k, line, place + j * kApart) : shared(line, place + j * kApart);
    });
    if (kDone > 1 && !kStores) __syncthreads();
    each([&](int round, int line, int place) {
      const int frequency = u32(place) % kDone;
      if constexpr (kDone > 1) {
        // Each twiddle is at most a few products away from one of two that are computed.
        c64 twiddles[kRadix];
#pragma unroll
        for (int j = 1; j < kRadix; ++j) {
          twiddles[j] = j == 1 || j == 4      ? root(j * frequency, kDone * kRadix)
                        : j % 4 == 0 || j < 4 ? twiddles[j < 4 ? 1 : 4] * twiddles[j < 4 ? j - 1 : j - 4]
                                              : twiddles[j % 4] * twiddles[j - j % 4];
          x[round][j] = x[round][j] * twiddles[j];
        }
      }
      butterfly(x[round]);
#pragma unroll
      for (int j = 0; j < kRadix; ++j) {
        const int point = (place - frequency) * kRadix + frequency + j * kDone;
        kStores ? store(k, line, point, x[round][j]) : void(shared(line, point) = x[round][j]);
      }
    });
    if (!kStores) __syncthreads();
    if constexpr (sizeof...(kLater) > 0) pass<kDone * kRadix, kLater...>(k);
  }

  template <class Kernel>
  static __forceinline__ void run(const Kernel& k) {
    pass<1, kRadices...>(k);
    if constexpr (kUntangles) {
      constexpr int kPairs = kPoints / 2 + 1;
#pragma unroll 2
      for (u32 i = threadIdx.x; i < kLines * kPairs && exists(k, i / kPairs); i += kThreads) {
        const int line = i / kPairs, point = i % kPairs;
        c64 value = shared(line, point), mirror = shared(line, point == 0 ? 0 : kPoints - point);
        untangle(value, mirror, point, kLength);
        store(k, line, kPoints - point, mirror * 0.5f);
        store(k, line, point, value * 0.5f);
      }
    }
  }
};

/// With `kOfReal`, it drops the imaginary parts that a real signal's spectrum cannot have.
template <int kPerThread, bool kOfReal, class Kernel>
__forceinline__ void scale(const Kernel& k) {
  const auto position = [](int i) { return (Index(blockIdx.x) * kPerThread + i) * blockDim.x + threadIdx.x; };
  c64 values[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) values[i] = k.from[position(i) < k.count ? position(i) : 0];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    Index line = position(i);
    const Index frequency = k.frequencies.take_from(line);
    if (kOfReal && (frequency == 0 || 2 * frequency == k.n)) values[i].im = 0;
    if (position(i) < k.count) k.to[position(i)] = values[i] * k.scale;
  }
}

}  // namespace fourier
