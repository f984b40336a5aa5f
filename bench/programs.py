"""Times array programs in Wootz beside PyTorch, eager and compiled, on the default device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import wootz.core as mx
from timing import ON_GPU, milliseconds, normal
from wootz.demo import gelu, heat_stencil, layer_norm


def nearest_centre(xp: Any, points: Any, centres: Any) -> Any:
    offsets = points[:, None] - centres
    return (torch.amin if xp is torch else mx.min)((offsets * offsets).sum(-1), 1)


def transpose(xp: Any, x: Any) -> Any:
    return x.T.contiguous() if xp is torch else mx.contiguous(x.T)


ROWS = 16384 if ON_GPU else 2048
CASES: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "GELU with a bias": (gelu, [(ROWS, 4096), (4096,)]),
    "layer norm": (layer_norm, [(4 * ROWS, 1024), (1024,)]),
    "nearest of 64 centres": (nearest_centre, [(8 * ROWS, 16), (64, 16)]),
    "4 steps of a stencil": (heat_stencil, [(ROWS, 4096)]),
    "transpose": (transpose, [(ROWS, 8192)]),
    "sum of columns": (lambda _, x: x.sum(0), [(ROWS, 8192)]),
    "argmax of rows": (lambda _, x: x.argmax(1), [(ROWS, 8192)]),
    "matrix times vector": (lambda _, a, x: a @ x, [(2 * ROWS, 8192), (8192,)]),
    "matrix product": (lambda _, a, b: a @ b, [(2048, 2048), (2048, 2048)]),
}


def main() -> None:
    print(f"{mx.device_info()['device_name']}, PyTorch {torch.__version__}, float32, in ms")
    print("| program | largest input | Wootz | PyTorch | torch.compile |\n|---|---|--:|--:|--:|")
    for name, (program, shapes) in CASES.items():
        ours, theirs = zip(*(normal(*shape) for shape in shapes), strict=True)
        calls = [partial(program, mx, *ours), partial(program, torch, *theirs)]
        calls.append(partial(torch.compile(program, dynamic=False), torch, *theirs))
        times = " | ".join(f"{milliseconds(call):.3g}" for call in calls)
        print(f"| {name} | {' x '.join(map(str, shapes[0]))} | {times} |")


if __name__ == "__main__":
    main()
