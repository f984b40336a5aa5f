"""Times users' kernels on the GPU beside the built-in ops that do the same."""

import timeit
from collections.abc import Callable

import wootz.core as mx
from timing import milliseconds

METAL = "uint i = thread_position_in_grid.x; y[i] = x[i] * T(factor);"
CUDA = "int i = blockIdx.x * blockDim.x + threadIdx.x; y[i] = x[i] * T(2);"
ROW_SUMS = """
    float sum = 0;
    auto row = (const device vec<T, 4>*)x + size_t(thread_position_in_grid.y) * (x_shape[1] / 4);
    for (int i = thread_index_in_simdgroup; i < x_shape[1] / 4; i += 32)
        sum += dot(float4(row[i]), float4(1));
    sum = simd_sum(sum);
    if (simd_is_first()) y[thread_position_in_grid.y] = sum;"""

Function = Callable[[mx.array], mx.array]


def doubling(kernel: mx.fast.CustomKernel, *numbers: float) -> Function:
    return lambda x: kernel(
        inputs=[x, *numbers],
        output_shapes=[x.shape],
        output_dtypes=[x.dtype],
        template=[("T", x.dtype)],
        grid=(x.size, 1, 1),
        threadgroup=(256, 1, 1),
    )[0]


def row_sums(kernel: mx.fast.CustomKernel) -> Function:
    return lambda x: kernel(
        inputs=[x],
        output_shapes=[x.shape[:1]],
        output_dtypes=[x.dtype],
        template=[("T", x.dtype)],
        grid=(32, x.shape[0], 1),
        threadgroup=(32, 8, 1),
    )[0]


def report(name: str, function: Function, small: mx.array, large: mx.array) -> None:
    lazy = min(timeit.repeat(lambda: function(small), number=1000, repeat=9)) * 1e3
    waited = min(timeit.repeat(lambda: mx.eval(function(small)), number=100, repeat=9)) * 1e4
    queued = milliseconds(lambda: function(small)) * 1e3
    rate = (large.nbytes + function(large).nbytes) / milliseconds(lambda: function(large)) / 1e6
    print(f"| {name} | {lazy:.2f} | {queued:.1f} | {waited:.1f} | {rate:.0f} |")


def main() -> None:
    small, large = mx.random.normal((4, 256)), mx.random.normal((65536, 4096))
    mx.eval(small, large)
    print(mx.device_info()["device_name"])
    print("| | call, us | and queue, us | and wait, us | 1 GB of float32, GB/s |")
    print("|---|--:|--:|--:|--:|")
    for name, function in {
        "x * 2": lambda x: x * 2,
        "in Metal": doubling(mx.fast.metal_kernel("twice", ["x", "factor"], ["y"], METAL), 2.0),
        "in CUDA": doubling(mx.fast.cuda_kernel("twice", ["x"], ["y"], CUDA)),
        "x.sum(1)": lambda x: x.sum(1),
        "with simd_sum": row_sums(mx.fast.metal_kernel("sums", ["x"], ["y"], ROW_SUMS)),
    }.items():
        report(name, function, small, large)


if __name__ == "__main__":
    main()
