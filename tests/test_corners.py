"""Kinds of input that array libraries get wrong, each crossed with every kind of op and dtype."""

import contextlib
import functools

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import wootz.core as mx
from support import DTYPES, FLOATS, INTEGERS, assert_close, assert_equal, get, on_gpu, put, wide

REAL = [dtype for dtype in DTYPES if dtype != "complex64"]
SINGLE = ["float16", "bfloat16", "float32"]


def named(name, *arguments, dtypes=DTYPES, theirs=None):
    return (
        lambda x: getattr(mx, name)(x, *arguments),
        lambda x: (theirs or getattr(np, name))(x, *arguments),
        dtypes,
    )


def both(function, dtypes=DTYPES):
    return functools.partial(function, mx), functools.partial(function, np), dtypes


def normalized(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1)


def attended(x):
    return scipy.special.softmax(x @ x.swapaxes(1, 2) / 8, -1) @ x


def correlated(x):
    return np.einsum("bpc,oc->bpo", x[:, :-1], x[-1]) + np.einsum("bpc,oc->bpo", x[:, 1:], x[0])


def added_at(x):
    y = x.copy()
    np.add.at(y, (slice(None), [0, 0]), x[:, -1:])
    return y


# Of an array with three axes: ours, NumPy's, and the dtypes that it takes.
OPS = {
    "copy": (mx.contiguous, np.array, DTYPES),
    "map": both(lambda xp, x: xp.where(x == x[:1], x * x, x + x)),
    "extremes": both(lambda xp, x: xp.minimum(xp.maximum(x, x[:, :1]), x[..., :1]), REAL),
    "exp": named("exp", dtypes=[*FLOATS, "complex64"]),
    "concatenate": both(lambda xp, x: xp.concatenate([x, x[:, ::-1]], 1)),
    "pad": named("pad", 1),
    "tile": named("tile", (1, 2, 1)),
    "roll": named("roll", 1, 2),
    "take": both(lambda xp, x: xp.take(x, xp.array([-1, 0, 0]), 2)),
    "scatter": (lambda x: x.at[:, mx.array([0, 0])].add(x[:, -1:]), added_at, DTYPES),
    "nonzero": both(lambda xp, x: xp.stack(xp.nonzero(x))),
    "softmax": named("softmax", 2, dtypes=FLOATS, theirs=scipy.special.softmax),
    "logsumexp": named("logsumexp", 1, dtypes=FLOATS, theirs=scipy.special.logsumexp),
    "rms_norm": (lambda x: mx.fast.rms_norm(x, None, 1), normalized, FLOATS),
    "matmul": both(lambda xp, x: x @ x.swapaxes(1, 2), [*FLOATS, "complex64"]),
    "gemv": both(lambda xp, x: x[:1] @ x[:, :1].swapaxes(1, 2), [*FLOATS, "complex64"]),
    "einsum": both(lambda xp, x: xp.einsum("bmk,bnk->bnm", x[:1], x), DTYPES[1:]),
    "masked": (
        lambda x: mx.block_masked_mm(x, x.swapaxes(1, 2), 32, mask_lhs=mx.array([[True]])),
        lambda x: x @ x.swapaxes(1, 2),
        FLOATS,
    ),
    "attention": (
        lambda x: mx.fast.scaled_dot_product_attention(*[x[:, None]] * 3, scale=1 / 8)[:, 0],
        attended,
        FLOATS,
    ),
    "convolution": (lambda x: mx.conv1d(x, mx.stack([x[-1], x[0]], 1)), correlated, FLOATS),
    "fft": both(lambda xp, x: xp.fft.fft(x, axis=1), [*SINGLE, "int8", "complex64"]),
    "irfft": both(lambda xp, x: xp.fft.irfft(x, 5), [*SINGLE, "complex64"]),
    "hadamard": (
        lambda x: mx.hadamard_transform(x[..., :2], 1),
        lambda x: x[..., :2] @ scipy.linalg.hadamard(2),
        FLOATS,
    ),
    "searchsorted": both(lambda xp, x: xp.searchsorted(xp.arange(2).astype(x.dtype), x), REAL),
}
for axis in range(3):
    for name in ["sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "cumsum", "sort"]:
        OPS[f"{name} {axis}"] = named(name, axis)
    OPS[f"var {axis}"] = named("var", axis, dtypes=REAL)
    OPS[f"median {axis}"] = named("median", axis, dtypes=REAL)
    OPS[f"cummax {axis}"] = named("cummax", axis, theirs=np.maximum.accumulate)
    OPS[f"argsort {axis}"] = named(
        "argsort", axis, theirs=functools.partial(np.argsort, stable=True)
    )

# Each makes three axes of an array of shape (4, 6, 10).
VIEWS = [
    lambda xp, x: x[::-1, ::-1, ::-1],
    lambda xp, x: x[1:, :5, 3:],
    lambda xp, x: x[::2, ::-2, 1::3],
    lambda xp, x: x.transpose(2, 0, 1),
    lambda xp, x: x.transpose(1, 0, 2),
    lambda xp, x: xp.broadcast_to(x[0, 0], (2, 3, 10)),
    lambda xp, x: xp.broadcast_to(x[..., :1], (4, 6, 3)),
    lambda xp, x: x[2:3, 1:3, 5:],
]
each_op = pytest.mark.parametrize("name", OPS)


def dtypes_of(name, among=DTYPES):
    dtypes = [dtype for dtype in OPS[name][2] if dtype in among]
    # Each dtype would take the GPU a compilation.
    return [dtypes[list(OPS).index(name) % len(dtypes)]] if on_gpu() else dtypes


def small(shape, dtype):
    values = np.random.default_rng(0).integers(0, 2 if dtype == "bool_" else 3, shape)
    return values + 1j * values[::-1] if dtype == "complex64" else values


def check(name, x, function=None):
    before = get(x)
    result = (function or OPS[name][0])(x)
    expected = np.asarray(OPS[name][1](wide(before)))
    if result.dtype.name in [*INTEGERS, "bool_"]:
        assert_equal(result, expected.astype(np.int64).astype(get(result).dtype))
    else:
        assert_close(result, expected, 2 if result.itemsize == 2 else 16)
    assert_equal(x, before)


@each_op
def test_negative_zero_and_padded_strides(name):
    for dtype in dtypes_of(name):
        whole = put(small((4, 6, 10), dtype), dtype)
        for view in VIEWS[:: 3 if on_gpu() else 1]:
            x = view(mx, whole)
            mx.eval(x)
            check(name, x)


def has_an_answer(name, shape):
    # NumPy gives NaN for these medians, and uninitialized memory for this transform.
    if (name, shape.index(0)) in [("convolution", 1), ("irfft", 2)]:
        return False
    with contextlib.suppress(ValueError, IndexError):
        OPS[name][1](np.zeros(shape))
        return name != f"median {shape.index(0)}"
    return False


@each_op
def test_an_empty_axis_gives_numpys_answer_or_an_error(name):
    for dtype in dtypes_of(name):
        for shape in [(0, 3, 4), (2, 0, 4), (2, 3, 0)]:
            x = put(np.zeros(shape), dtype)
            if has_an_answer(name, shape):
                check(name, x)
            else:
                with contextlib.suppress(ValueError, IndexError):
                    assert not get(OPS[name][0](x)).any()


@each_op
def test_nan_spreads_as_in_numpy(name):
    for dtype in dtypes_of(name, FLOATS):
        values = small((3, 5, 20), dtype).astype(float)
        values[1, 2, 1] = values[1, 3, 19] = np.nan
        check(name, put(values, dtype))


@each_op
def test_more_batches_than_a_grid_has_rows(name):
    values = small((66_000, 2, 2), "float32")
    check(name, put(np.maximum(values, 1) % 2 if name == "prod 0" else values))


@each_op
def test_one_shapeless_function_takes_two_shapes(name):
    if name != "nonzero":
        function = mx.compile(OPS[name][0], shapeless=True)
        for shape in [(2, 3, 4), (3, 2, 7)]:
            check(name, put(small(shape, "float32")), function)


@pytest.mark.parametrize("dtype", SINGLE)
def test_long_sums_do_not_stall(dtype):
    n = 2**14 if dtype == "float16" else 3 * 2**17
    x = put(np.full((n, 2), 0.7), dtype)
    one, ones, line = wide(get(x[0, 0])), mx.ones_like(x), x[None, None]
    totals = [x.sum(0), x.sum() / 2, x.mean(0) * n, x.cumsum(0)[-1], x.T.cumsum(1)[:, -1]]
    totals += [mx.einsum("ij,ij->j", x, ones), x.T @ ones, x[:, 0] @ ones[:, 0]]
    totals += [mx.conv1d(x[None, :, :1], ones[None, :, :1])]
    totals += [mx.fast.scaled_dot_product_attention(line[:, :, :1], line, line, scale=1) * n]
    totals += [mx.grad(lambda bias: ((x + bias) * x).sum())(x[0])]
    for total in totals:
        assert_close(total, np.full(total.shape, n * one), 2 if x.itemsize == 2 else 64)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_indices_of_every_dtype_reach_their_whole_range(dtype):
    top = min(np.iinfo(dtype).max, 70_000)
    x, index = put(np.arange(top + 2), "int32"), put([top], dtype)
    assert x[index].tolist() == [top]
    assert mx.slice(x, index, (0,), (2,)).tolist() == [top, top + 1]
    assert x.at[index].add(1)[top].item() == top + 1
    assert mx.slice_update(x, mx.array([0, 0]), index, (0,))[-3:].tolist() == [top - 1, 0, 0]
    for result in [x[:top][index], mx.slice(x[:-1], index, (0,), (2,)), x[:top].at[index].add(1)]:
        with pytest.raises(IndexError):
            mx.eval(result)


@pytest.mark.parametrize("dtype", FLOATS)
def test_ranges_and_limits_of_floats(dtype):
    kind = getattr(mx, dtype)
    assert mx.arange(2060, 0, -1, dtype=kind)[-3:].tolist() == [3, 2, 1]
    assert mx.arange(3.0, 7.0, np.inf, dtype=kind).tolist() == [3]
    limits = mx.finfo(kind)
    assert mx.nan_to_num(put([-np.inf, 2, np.inf], dtype)).tolist() == [limits.min, 2, limits.max]
    for length in [5, 64, 5000]:
        assert get(mx.isnan(mx.softmax(mx.full(length, -np.inf, kind)))).all()


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_the_gradient_of_arctan2_where_its_squares_do_not_fit(size):
    of_a, of_b = mx.grad(mx.arctan2, (0, 1))(mx.array(3 * size), mx.array(4 * size))
    np.testing.assert_allclose([of_a.item(), of_b.item()], [4 / 25 / size, -3 / 25 / size], 1e-6)


def test_a_zeroth_power_is_flat_at_subnormals():
    assert mx.grad(lambda x: (x**0).sum())(mx.array([1e-42, 0.0, 2.0])).tolist() == [0, 0, 0]
