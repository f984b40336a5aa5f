"""One row times quantized weights: bytes read per second, as a share of a plain sum's.

    python bench/quantized.py [--shape N K] [--dtypes bfloat16 ...] [--formats affine4 nvfp4 ...]

Each call multiplies by enough distinct matrices to overflow the cache, as a model's layers do.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import wootz.core as mx

ON_GPU = mx.default_device() == mx.gpu
FORMATS = {f"affine{bits}": ("affine", bits, 64) for bits in (2, 3, 4, 5, 6, 8)} | {
    "affine4/32": ("affine", 4, 32),
    "mxfp4": ("mxfp4", 4, 32),
    "mxfp8": ("mxfp8", 8, 32),
    "nvfp4": ("nvfp4", 4, 16),
}


def seconds(call: Callable[[], list[mx.array]]) -> float:
    calls = 10 if ON_GPU else 1
    start = time.perf_counter()
    for _ in range(calls):
        mx.async_eval(call())
    mx.synchronize()
    return (time.perf_counter() - start) / calls


def compare(name: str, dtype: mx.Dtype, options: argparse.Namespace) -> tuple[float, float]:
    """The product's bytes per second, and their share of those of sums that are timed in turn."""
    mode, bits, group_size = FORMATS[name]
    n, k = options.shape
    rng = np.random.default_rng(0)
    sample = mx.array(rng.standard_normal((min(n, 64), k)), dtype)
    parts = [
        mx.tile(part, (-(-n // 64), 1))[:n] for part in mx.quantize(sample, group_size, bits, mode)
    ]
    size = sum(part.nbytes for part in parts)
    count = -(-options.megabytes * 10**6 // size)
    layers = [[part + 0 for part in parts] for _ in range(count)]
    plain = [mx.arange(size // 4, dtype=mx.float32) for _ in range(count)]
    x = mx.array(rng.standard_normal((options.rows, n if options.untransposed else k)), dtype)
    mx.eval(layers, plain, x)
    settings = {
        "transpose": not options.untransposed,
        "group_size": group_size,
        "bits": bits,
        "mode": mode,
    }
    rounds = [
        (
            seconds(lambda: [mx.quantized_matmul(x, *layer, **settings) for layer in layers]),
            seconds(lambda: [each.sum() for each in plain]),
        )
        for _ in range(options.rounds + 1)
    ][1:]
    speed = size * count / statistics.median(ours for ours, _ in rounds)
    return speed, statistics.median(floor / ours for ours, floor in rounds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--shape", type=int, nargs=2, default=[65536 if ON_GPU else 16384, 4096])
    parser.add_argument("--dtypes", nargs="+", default=["bfloat16", "float16", "float32"])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--rows", type=int, default=1)
    parser.add_argument("--untransposed", action="store_true")
    parser.add_argument("--megabytes", type=int, default=400 if ON_GPU else 150)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print(f"{'GB/s, share':12}" + "".join(f"{dtype:>14}" for dtype in options.dtypes))
    for name in options.formats:
        cells = [compare(name, getattr(mx, dtype), options) for dtype in options.dtypes]
        print(f"{name:12}" + "".join(f"{speed / 1e9:9.0f}{share:5.0%}" for speed, share in cells))


if __name__ == "__main__":
    main()
