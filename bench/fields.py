"""Times whole programs beside JAX and PyTorch on the default device: fields.py [PROGRAM...]

Every library's results are checked against eager PyTorch in float64.
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import wootz.core as mx
from field_programs import PROGRAMS, Dialect
from timing import ON_GPU, TORCH_DEVICE, milliseconds


def like_numpy(xp: Any, logsumexp: Callable[[Any, int], Any]) -> Dialect:
    return Dialect(
        xp,
        cast=lambda x, dtype: x.astype(getattr(xp, dtype)),
        add_at=lambda x, indices, values: x.at[indices].add(values),
        amin=xp.min,
        logsumexp=logsumexp,
        pad_edges=lambda x, width: xp.pad(x, [(0, 0), *[(width, width)] * 2], mode="edge"),
        sort=xp.sort,
    )


WOOTZ = like_numpy(mx, mx.logsumexp)
JAX = like_numpy(jnp, jax.nn.logsumexp)
TORCH = Dialect(
    torch,
    cast=lambda x, dtype: x.to(getattr(torch, dtype)),
    add_at=lambda x, indices, values: x.index_add(0, indices, values),
    amin=torch.amin,
    logsumexp=torch.logsumexp,
    pad_edges=lambda x, width: torch.nn.functional.pad(x, [width] * 4, mode="replicate"),
    sort=lambda x: x.sort().values,
)


def flatten(results: Any) -> list[np.ndarray]:
    return [np.asarray(x.cpu() if torch.is_tensor(x) else x) for x in jax.tree.leaves(results)]


def race(name: str) -> list[float]:
    program, draw = PROGRAMS[name]
    narrow = {"float64": np.float32, "int64": np.int32}
    drawn = draw(np.random.default_rng(0), 16 if ON_GPU else 1)
    inputs = [x.astype(narrow.get(x.dtype.name, x.dtype)) for x in drawn]
    ours = [mx.array(x) for x in inputs]
    tensors = [torch.from_numpy(x).to(TORCH_DEVICE) for x in inputs]
    calls = [
        partial(program, WOOTZ, *ours),
        partial(mx.compile(partial(program, WOOTZ)), *ours),
        partial(program, TORCH, *tensors),
        partial(torch.compile(program, dynamic=False), TORCH, *tensors),
        partial(jax.jit(partial(program, JAX)), *map(jnp.array, inputs)),
    ]
    wanted = flatten(program(TORCH, *(x.double() if x.is_floating_point() else x for x in tensors)))
    for call in calls:
        for got, want in zip(flatten(call()), wanted, strict=True):
            # Loose enough for JAX, which multiplies float32 as TF32 on a GPU.
            assert np.linalg.norm(got - want) <= 2e-3 * np.linalg.norm(want), (name, call)
    return [*map(milliseconds, calls[:-1]), milliseconds(calls[-1], wait=jax.block_until_ready)]


def main() -> None:
    print(f"{mx.device_info()['device_name']}, PyTorch {torch.__version__}, JAX {jax.__version__}")
    print("| program | Wootz | compiled | PyTorch | torch.compile | JAX | lead |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    leads = []
    for name in sys.argv[1:] or PROGRAMS:
        times = race(name)
        leads.append(min(times[2:]) / min(times[:2]))
        print(f"| `{name}` | {' | '.join(f'{ms:.3g}' for ms in times)} | {leads[-1]:.2f} |")
    print(f"Times are in ms. The leads' geometric mean is {statistics.geometric_mean(leads):.2f}.")


if __name__ == "__main__":
    main()
