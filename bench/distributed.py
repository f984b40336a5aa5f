"""Times all_sum beside mpi4py's Allreduce: mpirun -n 2 python bench/distributed.py

The two take turns. Each figure is the median of 15 runs, on the slowest rank.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import wootz.core as mx
from mpi4py import MPI

WORLD = MPI.COMM_WORLD


def seconds(call: Callable[[], Any], calls: int) -> float:
    WORLD.Barrier()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return WORLD.allreduce((time.perf_counter() - start) / calls, MPI.MAX)


def compare(size: int) -> None:
    values = np.random.default_rng(WORLD.rank).standard_normal(size // 4, np.float32)
    x, total = mx.array(values), np.empty_like(values)
    calls = [lambda: mx.eval(mx.distributed.all_sum(x)), lambda: WORLD.Allreduce(values, total)]
    repeats = min(max(1, (4 << 20) // size), 200)
    runs = [[seconds(call, repeats) for call in calls] for _ in range(17)][2:]
    np.testing.assert_allclose(mx.distributed.all_sum(x), total, atol=1e-5)
    ours, theirs = (1e3 * statistics.median(each) for each in zip(*runs, strict=True))
    if WORLD.rank == 0:
        print(
            f"{size:>10} bytes: {ours:8.4f} ms, mpi4py {theirs:8.4f} ms, {ours / theirs:.2f} times"
        )


if __name__ == "__main__":
    mx.set_default_device(mx.cpu)
    for size in [4, 8 << 10, 64 << 10, 1 << 20, 5_000_004, 64 << 20]:
        compare(size)
