// The instructions of sm_90a: barriers in shared memory, TMA loads, and wgmma.

#pragma once

#include "tensor_cores.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

namespace hopper {

__forceinline__ u32 address_in(int block, const void* own) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(own)), "r"(block));
  return address;
}

/// True in one lane of the warp, in a way that lets the compiler keep that lane's work uniform.
__forceinline__ bool elected() {
  u32 chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

/// One lane says for its warp, after a `__syncwarp`, that a buffer has been read. NVIDIA's racecheck
/// does not follow that step, so under it each lane speaks for itself.
#ifdef WOOTZ_RACECHECK
constexpr int kReleasingLanes = 32;
#else
constexpr int kReleasingLanes = 1;
#endif

struct Barrier {
  __forceinline__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
  }
  __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  /// At this barrier's twin in another block of the cluster.
  __forceinline__ void arrive_in(int block) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in(block, this)) : "memory");
  }
  __forceinline__ void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }
  __forceinline__ void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra "
        "AGAIN; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
  u64 state;
};

/// How the boxes of one operand lie in a stage: one after the other, each as it lies in memory,
/// swizzled over the length of its lines.
template <int kUnit, int kDepth, bool kAlongK>
struct Boxes {
  static constexpr u32 kBytes = kUnit * kDepth * 2;
  static constexpr u32 kLineBytes = (kAlongK ? kDepth : kUnit) * 2;

  /// Into `kCopies` blocks of the cluster. What lies outside the tensor is filled with zeros.
  /// With `kWhole`, the map's box is all of the operand's boxes, as its third axis if rows are adjacent.
  template <int kCopies, bool kWhole>
  static __forceinline__ void load(u32 to, const TensorMap* map, int row, int k, int matrix, Barrier& done) {
    const int x = kAlongK  ? k
                  : kWhole ? 0
                           : row,
              y = kAlongK ? row : k, z = kWhole && !kAlongK ? row / kUnit : 0;
    if constexpr (kCopies == 1) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, "
          "%4, %5}], [%6];" ::"r"(to),
          "l"(map), "r"(x), "r"(y), "r"(z), "r"(matrix), "r"(shared_address(&done))
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
          "[%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
          "l"(map), "r"(x), "r"(y), "r"(z), "r"(matrix), "r"(shared_address(&done)),
          "h"(u16((1 << kCopies) - 1))
          : "memory");
    }
  }

  /// For 16 values of k from `16 * slice` on.
  static __forceinline__ u64 descriptor(u32 address, int slice) {
    constexpr u64 kSwizzle = kLineBytes == 128 ? 1 : 2;
    address += slice * (kAlongK ? 32 : 16 * kLineBytes);
    // An address has its block's rank in the cluster in its high bits.
    return (address & 0x3FFFF) >> 4 | u64(kAlongK ? 1 : kBytes >> 4) << 16 | u64(8 * kLineBytes >> 4) << 32 |
           kSwizzle << 62;
  }
};

/// Between initialising barriers and the meeting after which others use them.
__forceinline__ void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
/// Between a thread's stores to shared memory and the barrier after which wgmma or TMA reads them.
__forceinline__ void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// A barrier for some of a block's warps. Number 0 is that of `__syncthreads`.
template <int kThreads>
__forceinline__ void meet_threads(int number) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}

/// Comes after the last other access to the registers that the next `multiply` takes.
__forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Waits until at most `kPending` of the committed groups are unfinished.
template <int kPending>
__forceinline__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// clang-format off
#define WOOTZ_NAMES_4 "%0, %1, %2, %3"
#define WOOTZ_NAMES_8 WOOTZ_NAMES_4 ", %4, %5, %6, %7"
#define WOOTZ_NAMES_16 WOOTZ_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define WOOTZ_NAMES_32 WOOTZ_NAMES_16 \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WOOTZ_NAMES_64 WOOTZ_NAMES_32 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WOOTZ_NAMES_80 WOOTZ_NAMES_64 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define WOOTZ_NAMES_96 WOOTZ_NAMES_80 \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define WOOTZ_NAMES_112 WOOTZ_NAMES_96 \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define WOOTZ_NAMES_128 WOOTZ_NAMES_112 \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define WOOTZ_SUMS_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define WOOTZ_SUMS_8(i) WOOTZ_SUMS_4(i), WOOTZ_SUMS_4(i + 4)
#define WOOTZ_SUMS_16(i) WOOTZ_SUMS_8(i), WOOTZ_SUMS_8(i + 8)
#define WOOTZ_SUMS_32(i) WOOTZ_SUMS_16(i), WOOTZ_SUMS_16(i + 16)
#define WOOTZ_SUMS_64(i) WOOTZ_SUMS_32(i), WOOTZ_SUMS_32(i + 32)
#define WOOTZ_SUMS_80(i) WOOTZ_SUMS_64(i), WOOTZ_SUMS_16(i + 64)
#define WOOTZ_SUMS_96(i) WOOTZ_SUMS_64(i), WOOTZ_SUMS_32(i + 64)
#define WOOTZ_SUMS_112(i) WOOTZ_SUMS_96(i), WOOTZ_SUMS_16(i + 96)
#define WOOTZ_SUMS_128(i) WOOTZ_SUMS_64(i), WOOTZ_SUMS_64(i + 64)
#define WOOTZ_START(n, count, type, adds) \
  "{ .reg .pred adds; setp.ne.b32 adds, " adds ", 0; " \
  "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" WOOTZ_NAMES_##count "}, "
#define WOOTZ_TYPED(n, count, type, o0, o1, o2, o3, o4, o5, o6) \
  if constexpr (same<P, u64>) { \
    asm volatile(WOOTZ_START(n, count, type, o0) o3 ", " o1 ", adds, 1, 1, " o4 ", " o2 "; }" \
                 : WOOTZ_SUMS_##count(0) \
                 : "r"(int(adds)), "l"(q), "n"(int(!kQAlongK)), "l"(p), "n"(int(!kPAlongK))); \
  } else { \
    asm volatile(WOOTZ_START(n, count, type, o0) "{" o3 ", " o4 ", " o5 ", " o6 "}, " o1 ", adds, 1, 1, " o2 "; }" \
                 : WOOTZ_SUMS_##count(0) \
                 : "r"(int(adds)), "l"(q), "n"(int(!kQAlongK)), "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3])); \
  }
#define WOOTZ_WGMMA(n, count, ...) \
  if constexpr (kCount == count && same<T, f16>) { WOOTZ_TYPED(n, count, "f16", __VA_ARGS__) } \
  if constexpr (kCount == count && same<T, bf16>) { WOOTZ_TYPED(n, count, "bf16", __VA_ARGS__) }

/// Starts d = p q', or with `adds` d += p q', for 64 rows, `2 * kCount` columns and 16 values of k.
/// `q` is a descriptor. `p` is one too, or four registers that hold each warp's 16 rows as `mma` would.
/// Each run of four in `d` is laid out as the sums of `mma`.
template <class T, bool kPAlongK, bool kQAlongK, int kCount, class P>
__forceinline__ void multiply(f32 (&d)[kCount], const P& p, u64 q, bool adds = true) {
  static_assert(kCount >= 4 && kCount <= 128 && (kCount > 64 ? kCount % 16 : kCount & (kCount - 1)) == 0);
  WOOTZ_WGMMA(8, 4, "%4", "%5", "%6", "%7", "%8", "%9", "%10")
  WOOTZ_WGMMA(16, 8, "%8", "%9", "%10", "%11", "%12", "%13", "%14")
  WOOTZ_WGMMA(32, 16, "%16", "%17", "%18", "%19", "%20", "%21", "%22")
  WOOTZ_WGMMA(64, 32, "%32", "%33", "%34", "%35", "%36", "%37", "%38")
  WOOTZ_WGMMA(128, 64, "%64", "%65", "%66", "%67", "%68", "%69", "%70")
  WOOTZ_WGMMA(160, 80, "%80", "%81", "%82", "%83", "%84", "%85", "%86")
  WOOTZ_WGMMA(192, 96, "%96", "%97", "%98", "%99", "%100", "%101", "%102")
  WOOTZ_WGMMA(224, 112, "%112", "%113", "%114", "%115", "%116", "%117", "%118")
  WOOTZ_WGMMA(256, 128, "%128", "%129", "%130", "%131", "%132", "%133", "%134")
}
// clang-format on

}  // namespace hopper
