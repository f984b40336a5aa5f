// Decodes quantized values. The generated `Kernel` has `codes`, `scales` and perhaps `biases`, and
// says what they are: `kCode`, `kScaleCode`, `kBits`, `kGroupSize`, `Scale` and `kCodeAlignment`.

#pragma once

#include "types.cuh"

namespace codes {

enum Code { Integer, E2M1, E4M3 };
enum ScaleCode { FloatScale, E8M0Scale, E4M3Scale };

/// (bits & mask) | other, in one instruction, which the compiler does not find for two constants.
__forceinline__ u32 masked_or(u32 bits, u32 mask, u32 other) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(other));
  return result;
}

/// Each of four nibbles picks a byte; with its top bit set, it gets that byte's sign all through.
/// A constant goes in `low`: in `high` it would take the instruction's one place for a number.
__forceinline__ u32 pick_bytes(u32 low, u32 high, u32 nibbles) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(nibbles));
  return result;
}

/// Two values of a half type in one word, and arithmetic on such.
template <class T>
__forceinline__ u32 pair_of(f32 low, f32 high) {
  u32 pair;
  if constexpr (same<T, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  if constexpr (same<T, bf16>) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
template <class T>
__forceinline__ u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  u32 d;
  if constexpr (same<T, f16>) asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  if constexpr (same<T, bf16>) asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  return d;
}

/// A small float in the top bits of a word. Moved down until the exponents' ends meet, it is a float32
/// with the same subnormals.
template <int kExponentBits, int kMantissaBits>
__forceinline__ f32 small_float(u32 top) {
  constexpr u32 kMask = 1U << 31 | ((1U << (kExponentBits + kMantissaBits)) - 1) << (23 - kMantissaBits);
  constexpr u32 kRebias = 255 - (1 << (kExponentBits - 1));
  return __uint_as_float(u32(i32(top) >> (8 - kExponentBits)) & kMask) * __uint_as_float(kRebias << 23);
}

/// `kCount` adjacent values in registers: 8, 16 or 32.
template <class Kernel, int kCount>
struct Run {
  static constexpr int kBits = Kernel::kBits, kBytes = kCount * kBits / 8, kWords = (kBytes + 3) / 4;
  static constexpr bool kAffine = Kernel::kCode == Integer;
  /// The values that share a scale, and how many such parts there are.
  static constexpr int kShared = kCount < Kernel::kGroupSize ? kCount : Kernel::kGroupSize,
                       kParts = kCount / kShared;
  /// What `raised` adds to a code.
  static constexpr f32 kRaise = kAffine ? 1 << kBits : Kernel::kCode == E2M1 ? 22 : 0;

  /// From value number `first` on, a multiple of `kCount`.
  __forceinline__ void load(const Kernel& kernel, Index first) {
    load_codes<Kernel::kCodeAlignment>(reinterpret_cast<const char (*)[kBytes]>(kernel.codes) +
                                       quotient<kCount>(first));
    load_scales(kernel, first);
  }

  /// From a whole number of runs after an address with `kAlignment`.
  template <int kAlignment>
  __forceinline__ void load_codes(const void* from) {
    constexpr int kWidth = (kBytes | kAlignment) & -(kBytes | kAlignment);
#pragma unroll
    for (int i = 0; i < kBytes / kWidth; ++i) {
      const Word<kWidth> part = static_cast<const Word<kWidth>*>(from)[i];
      if constexpr (kWidth >= 4) {
        reinterpret_cast<Word<kWidth>*>(words_)[i] = part;
      } else {
        u32& word = words_[i * kWidth / 4];
        word = (i * kWidth % 4 == 0 ? 0 : word) | u32(part.bits) << i * kWidth % 4 * 8;
      }
    }
  }

  __forceinline__ void load_scales(const Kernel& kernel, Index first) {
    const auto group = quotient<Kernel::kGroupSize>(first);
#pragma unroll
    for (int part = 0; part < kParts; ++part) scales_[part] = kernel.scales[group + part];
    if constexpr (kAffine) bias_ = kernel.biases[group];
  }

  /// Scales and biases of at most 16 bits, as one word.
  __forceinline__ u32 scale_word() const {
    if constexpr (kAffine) {
      return scales_[0].bits | u32(bias_.bits) << 16;
    } else {
      return scales_[0] | u32(scales_[kParts - 1]) << 16;
    }
  }
  __forceinline__ void set_scale_word(u32 word) {
    if constexpr (kAffine) {
      scales_[0].bits = u16(word), bias_.bits = u16(word >> 16);
    } else {
      scales_[kParts - 1] = u8(word >> 16), scales_[0] = u8(word);
    }
  }

  /// Drops the first `count` codes, fewer than 8. The scales stay where they were.
  __forceinline__ void skip(int count) {
    const bool far = 7 * kBits >= 32 && count * kBits >= 32;
    const auto word = [&](int i) {
      return far ? words_[::min(i + 1, kWords - 1)] : words_[::min(i, kWords - 1)];
    };
#pragma unroll
    for (int i = 0; i < kWords; ++i) words_[i] = __funnelshift_r(word(i), word(i + 1), count * kBits);
  }

  /// For value number `i`.
  __forceinline__ f32 scale(int i) const {
    const auto stored = scales_[i / kShared];
    if constexpr (Kernel::kScaleCode == E4M3Scale) return small_float<4, 3>(u32(widen(stored)) << 24);
    // The smallest is a subnormal.
    if constexpr (Kernel::kScaleCode == E8M0Scale) return __uint_as_float(::max(u32(stored) << 23, 1U << 22));
    return widen(stored);
  }
  __forceinline__ f32 bias() const {
    if constexpr (kAffine) return widen(bias_);
    return -0.0F;
  }

  /// A code's value plus `kRaise`, which is cheaper to make: an integer at the top of a mantissa.
  __forceinline__ f32 raised(int i) const {
    constexpr u32 kEach = 0x01010101, kExponent = (127 + kBits) << 23, kLargest = (1U << kBits) - 1;
    // Four codes are moved into place at once, and then each takes one instruction.
    const auto with_exponent = [](u32 bytes, int byte) {
      return pick_bytes(kExponent, bytes, 0x3400 + (byte << 8));
    };
    if constexpr (Kernel::kCode == E4M3) {
      return code(i);
    } else if constexpr (Kernel::kCode == E2M1) {
      return __uint_as_float(with_exponent(e2m1_bytes<4, 0x80>(i), i % 4));
    } else if constexpr (kBits == 2 || kBits == 4) {
      const int bit = i * kBits % 8, to = 7 - kBits;
      const u32 word = words_[i * kBits / 32];
      return __uint_as_float(with_exponent(masked_or(bit > to ? word >> (bit - to) : word << (to - bit),
                                                     (kLargest << to) * kEach, 0x80 * kEach),
                                           byte_of(i)));
    } else {
      return __uint_as_float(masked_or(moved(i, 23 - kBits), kLargest << (23 - kBits), kExponent));
    }
  }
  __forceinline__ f32 code(int i) const {
    if constexpr (Kernel::kCode == E2M1) return small_float<2, 1>(moved(i, 28));
    if constexpr (Kernel::kCode == E4M3) return small_float<4, 3>(moved(i, 24));
    if constexpr (kAffine) return raised(i) - kRaise;
  }
  __forceinline__ f32 value(int i) const { return __fmaf_rn(code(i), scale(i), bias()); }

  /// Values `i` and `i + 1`, each rounded once to the half type `T`, which is that of affine scales.
  template <class T>
  __forceinline__ u32 pair(int i) const {
    constexpr bool kBrain = same<T, bf16>;
    constexpr u32 kBoth = 0x10001, kMinusZero = 0x8000 * kBoth, kOne = (kBrain ? 0x3F80 : 0x3C00) * kBoth;
    // 128 or 1024, from which on whole numbers are one apart in their bits too.
    constexpr u32 kWhole = (kBrain ? 0x4300 : 0x6400) * kBoth;
    if constexpr (kAffine && kBits == 8 && kBrain) {
      return pair_of<T>(value(i), value(i + 1));
    } else if constexpr (kAffine) {
      const u32 both =
          pick_bytes(aligned(i), aligned(i + 1), byte_of(i) * 0x11 | (byte_of(i + 1) + 4) * 0x1100);
      const u32 exact = multiply_add_pairs<T>(masked_or(both, ((1U << kBits) - 1) * kBoth, kWhole), kOne,
                                              kWhole | kMinusZero);
      return multiply_add_pairs<T>(exact, scales_[0].bits * kBoth, bias_.bits * kBoth);
    } else if constexpr (Kernel::kCode == E2M1) {
      const u32 both = pick_bytes(kWhole, e2m1_bytes<1, 0>(i), 0x1514 + (i & 2) * 0x101);
      constexpr u32 kHalf = (kBrain ? 0x3F00 : 0x3800) * kBoth,
                    kMinusHalfOfZero = (kBrain ? 0xC28C : 0xE00C) * kBoth;
      return multiply_add_pairs<T>(multiply_add_pairs<T>(both, kHalf, kMinusHalfOfZero),
                                   pair_of<T>(scale(i), scale(i)), kMinusZero);
    } else {
      // As `small_float` does. float16 has the range to take the factor that is then missing in its scale.
      const u32 both = pick_bytes(words_[i / 4], 0, 0x9180 + (i & 2) * 0x1111);
      const u32 small = kBrain ? both << 4 & 0x87F0 * kBoth : both << 7 & 0xBF80 * kBoth;
      const f32 factor = kBrain ? scale(i) : scale(i) * 256;
      return multiply_add_pairs<T>(kBrain ? multiply_add_pairs<T>(small, 0x7B80 * kBoth, kMinusZero) : small,
                                   pair_of<T>(factor, factor), kMinusZero);
    }
  }

  /// The 16 bytes of values from number `first` on.
  template <class T>
  __forceinline__ Word<16> chunk(int first) const {
    Word<16> bytes;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (same<T, f32>) {
        bytes.bits[i] = __float_as_uint(value(first + i));
      } else {
        bytes.bits[i] = pair<T>(first + 2 * i);
      }
    }
    return bytes;
  }

 private:
  template <int kBy>
  static __forceinline__ auto quotient(Index number) {
    if constexpr (sizeof(Index) == 4) {
      return u32(number) / kBy;
    } else {
      return u64(number) / kBy;
    }
  }

  /// A byte for each of the four E2M1 codes around code `i`: `kAdded + kUnit * (12 + 2 * value)`.
  template <u32 kUnit, u32 kAdded>
  __forceinline__ u32 e2m1_bytes(int i) const {
    // A code with its sign set looks up 0, so one lookup finds the positive codes and another the negative.
    const auto doubled = [](u32 nibbles) {
      return pick_bytes(kUnit * 0x03020100, kUnit * 0x0C080604, nibbles);
    };
    const u32 four = words_[i / 8] >> (i & 4) * 4;
    return (kAdded + 12 * kUnit) * 0x01010101 + doubled(four) - doubled(four ^ 0x8888);
  }

  /// A word that has code `i` from bit `to` on.
  __forceinline__ u32 moved(int i, int to) const {
    const int word = i * kBits / 32, bit = i * kBits % 32;
    if (bit + kBits > 32) return __funnelshift_r(words_[word], words_[word + 1], bit - to);
    return bit > to ? words_[word] >> (bit - to) : words_[word] << (to - bit);
  }

  /// A word that has code `i` at the start of byte `byte_of(i)`. Many codes share it.
  __forceinline__ u32 aligned(int i) const {
    const int word = i * kBits / 32, bit = i * kBits % 8;
    return 32 % kBits != 0 && word + 1 < kWords ? __funnelshift_r(words_[word], words_[word + 1], bit)
                                                : words_[word] >> bit;
  }
  static __forceinline__ int byte_of(int i) { return i * kBits / 8 % 4; }

  alignas(kBytes % 16 == 0 ? 16 : kBytes % 8 == 0 ? 8 : 4) u32 words_[kWords];
  typename Kernel::Scale scales_[kParts], bias_;
};

/// The run of a product's p that starts at `row` and `k`. One outside the matrix is moved inside: its
/// sums are not stored, or it meets zeros.
template <int kCount, class Kernel>
__forceinline__ void load_run(Run<Kernel, kCount>& run, const Kernel& kernel, Index matrix, Index row,
                              Index k) {
  run.load(kernel, Kernel::kPAlongK
                       ? matrix + ::min(row, kernel.rows - 1) * kernel.p_row + ::min(k, kernel.depth - kCount)
                       : matrix + ::min(row, kernel.rows - kCount) + ::min(k, kernel.depth - 1) * kernel.p_k);
}

/// Writes out all `kernel.runs` runs of 8 values. With `kStepwise`, it rounds after each operation.
template <int kAtOnce, bool kStepwise, class Kernel, class T>
__forceinline__ void dequantize(const Kernel& kernel, T* out) {
  const Index first = Index(blockIdx.x) * blockDim.x * kAtOnce + threadIdx.x;
  Run<Kernel, 8> runs[kAtOnce];
#pragma unroll
  for (int i = 0; i < kAtOnce; ++i)
    runs[i].load(kernel, 8 * ::min(first + i * Index(blockDim.x), kernel.runs - 1));
#pragma unroll
  for (int i = 0; i < kAtOnce; ++i) {
    Pack<T, 8> values;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      values.of[j] = to<T>(kStepwise ? widen(to<T>(runs[i].code(j) * runs[i].scale(j))) + runs[i].bias()
                                     : runs[i].value(j));
    }
    const Index run = first + i * Index(blockDim.x);
    if (run < kernel.runs) values.template store<false>(out + 8 * run, 8);
  }
}

}  // namespace codes
