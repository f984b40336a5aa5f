"""Random programs of every primitive and kernel family, under each transform."""

import functools

import numpy as np
import pytest
import wootz.core as mx
from derivatives import assert_near, check_first_order, check_vmap
from primitives import missing_from
from quantized import pack
from support import assert_close, get, on_gpu, put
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


def on_rows(function):
    """The step that applies a function of a matrix, and keeps the shape."""
    return lambda rng, x, y: function(rng, mx.tanh(x).reshape(-1, x.shape[-1]), y).reshape(x.shape)


def picks(rng, x):
    return mx.array(rng.integers(-len(x), len(x), len(x)))


def square(x):
    """Positive definite, and far from singular."""
    return x.T @ x / len(x) + mx.eye(x.shape[1], dtype=x.dtype)


def masked(rng, x, y):
    blocks = [-(-n // 32) for n in x.shape]
    return mx.block_masked_mm(x, square(x), 32, mask_lhs=y.mean() * mx.array(rng.random(blocks)))


def attended(rng, x, y):
    x, mask = x[None, None], "causal" if rng.random() < 0.5 else None
    return mx.fast.scaled_dot_product_attention(x, x * y.mean(), x * x, scale=0.5, mask=mask)


def convolved(rng, x, y):
    weight = mx.stack([x[0], x[-1], x.mean(0)], 1)[..., None]
    return mx.conv1d(x[None], weight, padding=1, groups=x.shape[1])


def moved(rng, x, y):
    first, second = (mx.array([i]) for i in rng.integers(0, len(x), 2).tolist())
    return mx.slice_update(x, mx.slice(x, first, (0,), (1, x.shape[1])) * y.mean(), second, (0,))


# Some have kinks, which a difference would cross if there were thousands of elements.
FAMILIES = [
    on_rows(function)
    for function in [
        lambda rng, x, y: x[picks(rng, x)] * x,
        lambda rng, x, y: x.at[picks(rng, x)].add(x * y.mean()),
        lambda rng, x, y: mx.put_along_axis(x, picks(rng, x)[:, None], x * x, 0),
        lambda rng, x, y: x.at[picks(rng, x)].multiply(1 + x),
        lambda rng, x, y: x * x.max(0) + (1 + x / 4).prod(1, keepdims=True),
        lambda rng, x, y: mx.cumsum(x, 0, reverse=True) + mx.cumprod(x, 1, inclusive=False),
        lambda rng, x, y: mx.logcumsumexp(x, 1) + mx.cummin(x, 0),
        lambda rng, x, y: mx.sort(x, int(rng.integers(2))) + mx.topk(x, 1),
        lambda rng, x, y: x * mx.searchsorted(mx.arange(-2, 3) * 0.3 + 0.01, x.astype(mx.float32)),
        lambda rng, x, y: x * ((x + 0.1).view(mx.int64)[..., None].view(mx.int32)[..., 1] < 0),
        lambda rng, x, y: x + mx.hadamard_transform(mx.tile(x, (1, 4))[:, :4]).prod(1)[:, None],
        lambda rng, x, y: mx.linalg.solve(square(x), x.T).T,
        lambda rng, x, y: x @ mx.linalg.cholesky(square(x)),
        lambda rng, x, y: mx.gather_mm(x[:, None], square(x)[None], picks(rng, x) % len(x)),
        lambda rng, x, y: mx.segmented_mm(x, square(x), mx.array([x.shape[1] // 2, x.shape[1]])),
        masked,
        attended,
        convolved,
        moved,
    ]
]


def filtered(rng, x, y, dense):
    n = x.shape[1]
    if not dense:
        return mx.fft.ifft(mx.fft.fft(x) * mx.fft.fft(x[0])).real.astype(x.dtype) / n
    return x @ x[0][(mx.arange(n) - mx.arange(n)[:, None]) % n] / n


def quantized(rng, x, y, dense):
    codes = rng.integers(0, 16, (x.shape[1], 32))
    scales, biases = x[0, :, None] / 16, x[-1, :, None]
    if dense:
        w = mx.array(codes) * scales + biases
        return x @ w @ w.T / 64
    parts = mx.array(pack(codes, 4)), scales.astype(mx.float32), biases.astype(mx.float32)
    product = mx.quantized_matmul(x.astype(mx.float32), *parts, transpose=False, group_size=32)
    return (product @ mx.dequantize(*parts, group_size=32).T / 64).astype(x.dtype)


def single_precision(dense):
    """Steps whose kernels have no float64, or the dense products that they stand for."""
    return STEPS + 2 * [on_rows(functools.partial(f, dense=dense)) for f in (filtered, quantized)]


def program(seed, steps=STEPS + FAMILIES):
    def run(*values):
        rng, values = np.random.default_rng(seed), list(values)
        for _ in range(12):
            x, y = (values[rng.integers(len(values))] for _ in range(2))
            values.append(steps[rng.integers(len(steps))](rng, x, y))
        return values[-5:]

    return run


def arguments(rng, *shapes):
    return [put(rng.standard_normal(shape), "float64") for shape in shapes]


@pytest.mark.parametrize("seed", range(10 if on_gpu() else 150))
def test_small_programs(seed):
    rng, run = np.random.default_rng(seed), program(seed)
    given = arguments(rng, (3, 4, 5), (6, 4))
    check_first_order(run, given, rng)
    check_vmap(run, given)
    gradient = mx.grad(lambda *x: sum((y * y).sum() for y in run(*x)), (0, 1))
    for got, expected in zip(mx.compile(gradient)(*given), gradient(*given), strict=True):
        assert_close(got, get(expected), 256, scale=max(abs(get(expected)).max(), 1))


@pytest.mark.parametrize("seed", range(3 if on_gpu() else 30))
def test_programs_of_single_precision(seed):
    rng = np.random.default_rng(seed)
    given, tangents = (arguments(rng, (3, 4, 5), (6, 4)) for _ in range(2))

    def derivatives(dense):
        run = program(seed, single_precision(dense))
        outputs, pushed = mx.jvp(run, given, tangents)
        batched = mx.vmap(run)(*map(mx.stack, zip(given, tangents, strict=True)))
        return [*pushed, *mx.vjp(run, given, outputs)[1], *batched]

    for got, expected in zip(derivatives(False), derivatives(True), strict=True):
        assert_near(got, get(expected), "float32")


@pytest.mark.cpu
def test_the_programs_draw_every_primitive():
    given = arguments(np.random.default_rng(0), (3, 4, 5), (6, 4))
    kinds = [STEPS + FAMILIES, single_precision(dense=False)]
    calls = [[program(seed, steps), *given] for seed in range(30) for steps in kinds]
    assert missing_from(calls) == set()


@pytest.mark.parametrize("seed", range(2 if on_gpu() else 12))
def test_programs_large_enough_to_recompute(seed):
    rng, run = np.random.default_rng(seed), program(seed, STEPS)
    norm = nn.BatchNorm(40, track_running_stats=False)

    def loss(x, w):
        return sum((y * y).sum() for y in run(nn.silu(norm(x * w)), x))

    gradient = mx.grad(loss, (0, 1))
    check_first_order(lambda *x: list(gradient(*x)), arguments(rng, (30, 30, 40), (40,)), rng)
