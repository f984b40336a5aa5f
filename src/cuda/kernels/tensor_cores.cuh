// The instructions of sm_80 and later that feed and run tensor cores.

#pragma once

#include "types.cuh"

__forceinline__ u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

/// Starts a copy of 16 aligned bytes to shared memory.
__forceinline__ void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}
/// Unless `inside`, it reads nothing and writes zeros.
__forceinline__ void copy_async(void* to, const void* from, bool inside) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(inside ? 16 : 0)
               : "memory");
}
__forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/// Waits until at most `kPending` of this thread's committed groups are unfinished.
template <int kPending>
__forceinline__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Four 8 by 8 matrices of halves from shared memory. Lane i gives `line` i % 8 of matrix i / 8, and
/// gets elements 2 (i % 4) and the next of line i / 4 of each, or of its transpose.
template <bool kTransposed>
__forceinline__ void load_matrices(u32 (&r)[4], const void* line) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(line))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(line))
                 : "memory");
  }
}

/// d += p q' for 16 rows, 8 columns and 16 values of k. With r = lane / 4 and c = 2 (lane % 4), the
/// words hold pairs: p at (r, c), (r + 8, c), (r, c + 8) and (r + 8, c + 8), and q at (r, c) and
/// (r, c + 8). The four sums are at (r, c), (r, c + 1), (r + 8, c) and (r + 8, c + 1).
template <class T>
__forceinline__ void mma(f32* d, const u32 (&p)[4], u32 q_low, u32 q_high) {
#define WOOTZ_MMA(type)                                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]), "r"(q_low), "r"(q_high))
  if constexpr (same<T, f16>) {
    WOOTZ_MMA("f16");
  } else {
    WOOTZ_MMA("bf16");
  }
}
