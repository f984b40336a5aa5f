#pragma once

// Intel's matrix unit, for which Highway has no ops. They are assembly because GCC's intrinsics do not
// say that they touch memory.

#include <cstdint>

namespace wootz::cpu::amx {

/// Each of the eight tiles has this many rows of this many bytes.
inline constexpr int64_t kRows = 16, kRowBytes = 64;

/// Whether the CPU multiplies tiles of bfloat16, and Linux lets this process do so.
bool usable();

/// A thread may use the tiles while it has one of these. Afterwards Linux no longer has to save them.
class Session {
 public:
  Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();
};

#ifdef __x86_64__
template <int kTile>
void clear() {
  asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
}

template <int kTile>
void load(const void* rows, int64_t pitch) {
  asm volatile("tileloadd (%0,%1), %%tmm%c2" ::"r"(rows), "r"(pitch), "i"(kTile) : "memory");
}

/// For rows that should not push others out of L1.
template <int kTile>
void load_once(const void* rows, int64_t pitch) {
  asm volatile("tileloaddt1 (%0,%1), %%tmm%c2" ::"r"(rows), "r"(pitch), "i"(kTile) : "memory");
}

template <int kTile>
void store(void* rows, int64_t pitch) {
  asm volatile("tilestored %%tmm%c2, (%0,%1)" ::"r"(rows), "r"(pitch), "i"(kTile) : "memory");
}

/// Adds A times B to floats. A row of B has a pair of bfloat16, neighbours in k, for each column.
template <int kSums, int kA, int kB>
void add_product() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kA), "i"(kB));
}

/// Sums of two tiles by two, so that each tile of an operand serves two products. The lower and the
/// right half may be left out.
class Square {
 public:
  static void clear() {
    amx::clear<UpperLeft>(), amx::clear<UpperRight>(), amx::clear<LowerLeft>(), amx::clear<LowerRight>();
  }

  /// The rows of `a` lie end to end.
  static void add(const void* a, const char* b, int64_t b_pitch, bool lower, bool right) {
    load<Upper>(a, kRowBytes);
    load_once<Left>(b, b_pitch);
    add_product<UpperLeft, Upper, Left>();
    if (right) load_once<Right>(b + kRowBytes, b_pitch), add_product<UpperRight, Upper, Right>();
    if (!lower) return;
    load<Lower>(static_cast<const char*>(a) + kRows * kRowBytes, kRowBytes);
    add_product<LowerLeft, Lower, Left>();
    if (right) add_product<LowerRight, Lower, Right>();
  }

  /// The square's rows go end to end.
  static void store(float* sums, bool lower, bool right) {
    constexpr int64_t kPitch = 2 * kRowBytes, kLower = 2 * kRows * kRows;
    amx::store<UpperLeft>(sums, kPitch);
    if (right) amx::store<UpperRight>(sums + kRows, kPitch);
    if (lower) amx::store<LowerLeft>(sums + kLower, kPitch);
    if (lower && right) amx::store<LowerRight>(sums + kLower + kRows, kPitch);
  }

 private:
  enum : uint8_t { UpperLeft, UpperRight, LowerLeft, LowerRight, Upper, Lower, Left, Right };
};
#endif

}  // namespace wootz::cpu::amx
