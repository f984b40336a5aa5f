"""Plain array programs, each written once and run by both Wootz and NumPy."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import wootz
import wootz.core as mx


def gelu(xp: Any, x: Any, bias: Any) -> Any:
    y = x + bias
    return 0.5 * y * (1 + xp.tanh(0.79788456 * (y + 0.044715 * y * y * y)))


def layer_norm(xp: Any, x: Any, scale: Any) -> Any:
    x = x - x.mean(-1, keepdims=True)
    return x / xp.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale


def nearest_centre(xp: Any, points: Any, centres: Any) -> Any:
    offsets = points[:, None] - centres
    return (offsets * offsets).sum(-1).min(1)


def heat_stencil(xp: Any, u: Any) -> Any:
    for _ in range(4):
        u = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def masked_product(xp: Any, a: Any, b: Any, scores: Any) -> Any:
    # About a quarter of normal scores are above this.
    live = scores > 0.67
    if xp is mx:
        return mx.block_masked_mm(a, b, 64, mask_lhs=live)
    return (a * live.repeat(64, 0).repeat(64, 1)) @ b


PROGRAMS: dict[Callable[..., Any], list[tuple[int, ...]]] = {
    gelu: [(2048, 4096), (4096,)],
    layer_norm: [(8192, 1024), (1024,)],
    nearest_centre: [(16384, 16), (64, 16)],
    heat_stencil: [(2048, 2048)],
    masked_product: [(2048, 2048), (2048, 2048), (32, 32)],
}


def milliseconds(call: Callable[[], object]) -> float:
    """The median of five calls, after one to warm up."""
    times = []
    for _ in range(6):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


def show(program: Callable[..., Any], inputs: list[Any]) -> None:
    arrays = [mx.array(each) for each in inputs]
    print(f"\n{program.__name__}: ", end="")
    wootz.explain(program(mx, *arrays))
    exact = program(np, *(each.astype(np.float64) for each in inputs))
    error = np.linalg.norm(np.array(program(mx, *arrays)) - exact) / np.linalg.norm(exact)
    if not error < 1e-5:
        raise SystemExit(f"{program.__name__} differs from NumPy by {error:.1e}")
    # NumPy's threads spin for a while after a product, and would be in Wootz's way.
    time.sleep(0.2)
    ours = milliseconds(lambda: mx.eval(program(mx, *arrays)))
    theirs = milliseconds(partial(program, np, *inputs))
    print(f"  Wootz {ours:.2f} ms, NumPy {theirs:.2f} ms; error against float64 {error:.0e}")


def main() -> None:
    print(f"Wootz {wootz.__version__} on {mx.device_info()['device_name']}")
    rng = np.random.default_rng(0)
    for program, shapes in PROGRAMS.items():
        show(program, [rng.standard_normal(shape, np.float32) for shape in shapes])
