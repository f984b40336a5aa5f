"""Times norms, scans, sorts, indexing and random numbers beside PyTorch, on the default device."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import wootz.core as mx
from timing import ON_GPU, TORCH_DEVICE, milliseconds, normal

Case = tuple[str, Callable[[], Any], Callable[[], Any]]
ROWS = 16384 if ON_GPU else 1024


def cases() -> Iterator[Case]:
    (x, t), (weight, gain) = normal(ROWS, 4096), normal(4096)
    yield "softmax", lambda: mx.softmax(x, -1), lambda: t.softmax(-1)
    yield (
        "softmax, rows of 131072",
        lambda: mx.softmax(x.reshape(-1, 1 << 17), -1),
        lambda: t.view(-1, 1 << 17).softmax(-1),
    )
    yield (
        "rms_norm",
        lambda: mx.fast.rms_norm(x, weight, 1e-5),
        lambda: torch.rms_norm(t, [4096], gain, 1e-5),
    )
    yield "cumsum of rows", lambda: x.cumsum(1), lambda: t.cumsum(1)
    yield "cumsum of columns", lambda: x.cumsum(0), lambda: t.cumsum(0)
    yield "cumsum of all", lambda: x.cumsum(), lambda: t.view(-1).cumsum(0)
    yield "sort of rows", lambda: mx.sort(x), lambda: t.sort()
    yield "argsort of rows", lambda: mx.argsort(x), lambda: t.argsort(stable=True)
    yield "sort of all", lambda: mx.sort(x, None), lambda: t.view(-1).sort()
    yield "top 16 of rows", lambda: mx.topk(x, 16), lambda: t.topk(16)
    yield "x[x > 0]", lambda: x[x > 0], lambda: t[t > 0]
    picks = torch.randint(ROWS, (ROWS,), device=TORCH_DEVICE)
    indices = mx.array(picks)
    yield "add to picked rows", lambda: x.at[indices].add(x), lambda: t.index_add(0, picks, t)
    yield "normal draws", lambda: mx.random.normal(x.shape), lambda: torch.randn_like(t)


def main() -> None:
    print(f"{mx.device_info()['device_name']}, PyTorch {torch.__version__}")
    print(f"{ROWS} x 4096 in float32, in ms\n| op | Wootz | PyTorch |\n|---|--:|--:|")
    for name, ours, theirs in cases():
        print(f"| {name} | {milliseconds(ours):.3g} | {milliseconds(theirs):.3g} |")


if __name__ == "__main__":
    main()
