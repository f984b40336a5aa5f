"""Random programs of views, updates, maps and reductions, under each transform."""

import numpy as np
import pytest
import wootz.core as mx
from derivatives import check_first_order, check_vmap
from support import assert_close, get, put
from wootz import nn


def random_slices(rng, shape):
    starts = [int(rng.integers(n)) if rng.random() < 0.5 else None for n in shape]
    return tuple(slice(start, None, int(rng.choice([1, 1, 1, -1, 2]))) for start in starts)


def random_windows(rng, x):
    shape, strides = rng.integers(1, 4, 3), rng.integers(-3, 5, 3)
    spans = (shape - 1) * strides
    first = int(-spans.clip(max=0).sum())
    fits = first + spans.clip(0).sum() < x.size
    return mx.as_strided(x, shape.tolist(), strides.tolist(), first) if fits else x


def updated(rng, x, y):
    x = mx.array(x)
    key = random_slices(rng, x.shape)
    x[key] = mx.sin(x[key]) * y.mean()
    return x


STEPS = [
    lambda rng, x, y: x[random_slices(rng, x.shape)],
    lambda rng, x, y: x.transpose(rng.permutation(x.ndim).tolist()),
    lambda rng, x, y: x.reshape(-1, x.shape[0]),
    lambda rng, x, y: random_windows(rng, x),
    lambda rng, x, y: mx.concatenate([x, mx.tanh(x)], int(rng.integers(x.ndim))),
    lambda rng, x, y: x - x.mean(int(rng.integers(x.ndim)), keepdims=True) * y.mean(),
    lambda rng, x, y: x * nn.gelu(x) / (1 + x * x),
    lambda rng, x, y: mx.softmax(x, int(rng.integers(x.ndim))) * x,
    lambda rng, x, y: mx.checkpoint(lambda a: mx.sin(a) * y.mean())(x),
    lambda rng, x, y: mx.tanh(x[..., None] @ mx.flatten(y)[None, :2]).sum(-1),
    updated,
]


def program(seed):
    def run(*values):
        rng, values = np.random.default_rng(seed), list(values)
        for _ in range(12):
            x, y = (values[rng.integers(len(values))] for _ in range(2))
            values.append(STEPS[rng.integers(len(STEPS))](rng, x, y))
        return values[-5:]

    return run


def arguments(rng, *shapes):
    return [put(rng.standard_normal(shape), "float64") for shape in shapes]


@pytest.mark.parametrize("seed", range(10 if mx.default_device() == mx.gpu else 150))
def test_small_programs(seed):
    rng, run = np.random.default_rng(seed), program(seed)
    given = arguments(rng, (3, 4, 5), (6, 4))
    check_first_order(run, given, rng)
    check_vmap(run, given)
    gradient = mx.grad(lambda *x: sum((y * y).sum() for y in run(*x)), (0, 1))
    for got, expected in zip(mx.compile(gradient)(*given), gradient(*given), strict=True):
        assert_close(got, get(expected), 256, scale=max(abs(get(expected)).max(), 1))


@pytest.mark.parametrize("seed", range(2 if mx.default_device() == mx.gpu else 12))
def test_programs_large_enough_to_recompute(seed):
    rng, run = np.random.default_rng(seed), program(seed)
    norm = nn.BatchNorm(40, track_running_stats=False)

    def loss(x, w):
        return sum((y * y).sum() for y in run(nn.silu(norm(x * w)), x))

    gradient = mx.grad(loss, (0, 1))
    check_first_order(lambda *x: list(gradient(*x)), arguments(rng, (30, 30, 40), (40,)), rng)
