"""How the benchmarks time a call: the median of nine runs of about 20 ms each."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import wootz.core as mx

ON_GPU = mx.default_device() == mx.gpu
TORCH_DEVICE = "cuda" if ON_GPU else "cpu"


def milliseconds(call: Callable[[], Any], wait: Callable[[Any], Any] = mx.eval) -> float:
    """`wait` is for a library that has a queue of its own on the host."""

    def run(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            results = call()
            mx.async_eval(results) if ON_GPU else wait(results)
        wait(results)
        mx.synchronize()
        return 1e3 * (time.perf_counter() - start) / calls

    run(2)
    # Lets the other library's threads fall asleep, and a GPU recover its clock.
    time.sleep(0.3)
    calls = max(1, int(20 / run(2)))
    return statistics.median(run(calls) for _ in range(9))


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> tuple[mx.array, torch.Tensor]:
    """The same random values for Wootz and for PyTorch."""
    theirs = torch.randn(shape, dtype=dtype, device=TORCH_DEVICE)
    return mx.array(theirs), theirs
