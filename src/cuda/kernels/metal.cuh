// What a kernel in Metal's shading language starts with: its library, and where each thread is.

#pragma once

#include "metal_simd.cuh"

#define METAL_FUNC __forceinline__
#define MLX_MTL_CONST static constexpr
#define MLX_MTL_PRAGMA_UNROLL _Pragma("unroll")

namespace wootz_metal {

using namespace metal;

/// MLX's.
template <class T, class U>
constexpr T ceildiv(T count, U size) {
  return (count + size - 1) / size;
}

}  // namespace wootz_metal

namespace wootz {

/// Metal's attributes of a thread. A threadgroup at the edge of the grid is smaller than the others,
/// and numbers its threads without gaps, so they are the first of its block and the rest do not exist.
///
/// `kFlat` says that threadgroups lie along x. With `kFolded`, blocks are counted along x alone, since
/// CUDA's y or z would not hold them.
template <bool kFlat, bool kFolded>
struct Thread {
  using uint3 = vec<u32, 3>;

  /// `sizes` has the grid's threads, a whole threadgroup's, and the grid's threadgroups.
  __forceinline__ explicit Thread(const List<u32, 9>& sizes)
      : threads_per_grid(sizes[0], sizes[1], sizes[2]),
        dispatch_threads_per_threadgroup(sizes[3], kFlat ? 1 : sizes[4], kFlat ? 1 : sizes[5]),
        threadgroups_per_grid(sizes[6], sizes[7], sizes[8]) {
    const uint3 whole = dispatch_threads_per_threadgroup;
    threadgroup_position_in_grid =
        kFolded ? position(blockIdx.x, threadgroups_per_grid) : uint3(blockIdx.x, blockIdx.y, blockIdx.z);
    const uint3 first = threadgroup_position_in_grid * whole;
    uint3 size = wootz_metal::min(whole, threads_per_grid - first);
    if (kFlat) size.y = size.z = 1;
    const u32 index = threadIdx.x + (kFlat ? 0 : blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z));
    uint3 local(threadIdx.x, kFlat ? 0 : threadIdx.y, kFlat ? 0 : threadIdx.z);
    if (!kFlat && (size.x != blockDim.x || size.y != blockDim.y)) local = position(index, size);

    const u32 count = size.x * size.y * size.z, whole_count = whole.x * whole.y * whole.z;
    exists = index < count;
    start_together();
    threads_per_threadgroup = size;
    thread_position_in_threadgroup = local;
    thread_position_in_grid = first + local;
    thread_index_in_threadgroup = index;
    thread_index_in_simdgroup = index % 32;
    thread_index_in_quadgroup = index % 4;
    simdgroup_index_in_threadgroup = index / 32;
    quadgroup_index_in_threadgroup = index / 4;
    simdgroups_per_threadgroup = (count + 31) / 32;
    quadgroups_per_threadgroup = (count + 3) / 4;
    dispatch_simdgroups_per_threadgroup = (whole_count + 31) / 32;
    dispatch_quadgroups_per_threadgroup = (whole_count + 3) / 4;
  }

  static __forceinline__ uint3 position(u32 index, uint3 size) {
    return {index % size.x, index / size.x % size.y, index / size.x / size.y};
  }

  bool exists;
  uint3 threads_per_grid, dispatch_threads_per_threadgroup, threadgroups_per_grid, threads_per_threadgroup;
  uint3 thread_position_in_grid, thread_position_in_threadgroup, threadgroup_position_in_grid;
  uint3 grid_origin = 0, grid_size = threads_per_grid;
  u32 thread_index_in_threadgroup, thread_index_in_simdgroup, thread_index_in_quadgroup;
  u32 simdgroup_index_in_threadgroup, simdgroups_per_threadgroup, dispatch_simdgroups_per_threadgroup;
  u32 quadgroup_index_in_threadgroup, quadgroups_per_threadgroup, dispatch_quadgroups_per_threadgroup;
  u32 threads_per_simdgroup = 32, thread_execution_width = 32;
};

}  // namespace wootz
