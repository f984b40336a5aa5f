"""Making arrays, reading them, viewing them and indexing them."""

import copy

import numpy as np
import pytest
import wootz.core as mx
from support import DTYPES, assert_close, assert_equal, get, put, sample

BASE = np.arange(120).reshape(2, 3, 4, 5)
BASIC_KEYS = [
    np.s_[1],
    np.s_[-1, 2, 3, -5],
    np.s_[...],
    np.s_[()],
    np.s_[None, :, 1:, None],
    np.s_[..., ::-1],
    np.s_[::-1, ..., 4:0:-3],
    np.s_[:, -100:100, 3:1],
    np.s_[np.int64(1), :: 10**18, -9::-1],
    np.s_[1, ..., None, 2],
]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (True, mx.bool_),
        (3, mx.int32),
        ([1, 2**31], mx.int64),
        ([1, 2**63], mx.uint64),
        ([[True, 2], [3, 4.5]], mx.float32),
        ([1, 2j], mx.complex64),
        ([], mx.float32),
        ([[], []], mx.float32),
        (range(3), mx.int32),
        (np.float64(0.5), mx.float32),
        (np.arange(3), mx.int64),
        (np.array([1j, 2]), mx.complex64),
        ([np.arange(2, dtype=np.int8), mx.array([5, 6], mx.int16)], mx.int16),
    ],
)
def test_dtype_and_values_of_a_new_array(value, dtype):
    x = mx.array(value)
    assert x.dtype == dtype
    assert_equal(x, np.array(value))


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ([[1, 2], [3]], ValueError, "ragged"),
        ([1, [2]], ValueError, "ragged"),
        ([2**64], ValueError, "does not fit in 64 bits"),
        ("text", TypeError, "got str"),
        ([1, None], TypeError, "got NoneType"),
        (np.array(["a"]), ValueError, "no dtype"),
    ],
)
def test_bad_values(value, error, message):
    with pytest.raises(error, match=message):
        mx.array(value)


def test_a_list_that_contains_itself():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="nested deeper"):
        mx.array(loop)
    with pytest.raises(RecursionError):
        mx.eval(loop)


@pytest.mark.parametrize("dtype", DTYPES)
def test_round_trip_through_python_values(dtype):
    values = sample(np.random.default_rng(0), (2, 3), dtype)
    x = mx.array(values.tolist(), getattr(mx, dtype))
    assert x.tolist() == values.tolist() and x.T.tolist() == values.T.tolist()
    assert x[1, 2].item() == values[1, 2]
    assert (x.shape, x.ndim, x.size, x.nbytes) == ((2, 3), 2, 6, 6 * x.dtype.size)


def test_conversions_and_printing():
    x = mx.array(2.5)
    assert (int(x), float(x), complex(x), bool(x), f"{x:.2f}") == (2, 2.5, 2.5, True, "2.50")
    assert repr(mx.arange(10) / 4) == "array([0, 0.25, 0.5, ..., 1.75, 2, 2.25], dtype=float32)"
    assert str(mx.eye(2) > 0) == "array([[True, False],\n       [False, True]], dtype=bool)"
    assert [row.tolist() for row in mx.arange(4).reshape(2, 2)] == [[0, 1], [2, 3]]
    assert (mx.ones(2) == None) is False  # noqa: E711
    with pytest.raises(ValueError, match="neither true nor false"):
        bool(mx.ones(2))


def test_limits_of_dtypes():
    for name in ["float16", "float32", "float64"]:
        ours, theirs = mx.finfo(getattr(mx, name)), np.finfo(name)
        assert (ours.max, ours.eps, ours.smallest_normal) == (theirs.max, theirs.eps, theirs.tiny)
    assert (mx.iinfo(mx.int8).min, mx.iinfo(mx.uint64).max) == (-128, 2**64 - 1)
    assert mx.issubdtype(mx.bfloat16, mx.inexact) and not mx.issubdtype(mx.bool_, mx.integer)


@pytest.mark.parametrize(
    "arguments",
    [
        (5,),
        (0,),
        (3, 1),
        (10, -7, -3),
        (2**40, 2**40 + 5),
        (0.5, 3),
        (1, 0, -0.125),
        (3.0, 7.0, np.inf),
    ],
)
def test_arange(arguments):
    assert_equal(mx.arange(*arguments), np.arange(*arguments))


def test_creation():
    assert_equal(
        mx.arange(2060, 0, -1, dtype=mx.float16), np.arange(2060, 0, -1).astype(np.float16)
    )
    assert_equal(mx.arange(0, 1e5, 0.1), np.arange(0, 1e5, 0.1).astype(np.float32))
    assert_close(mx.linspace(-1, 0.3, 7), np.linspace(-1, 0.3, 7), 1)
    assert_equal(mx.full((2, 3), mx.array([1, 2, 3])), [[1, 2, 3]] * 2)
    assert_equal(mx.eye(3, 5, 1), np.eye(3, 5, 1))
    assert_equal(mx.tri(40, 300, -1), np.tri(40, 300, -1))
    assert_equal(mx.triu(mx.array(BASE), 1), np.triu(BASE, 1))
    assert mx.ones_like(mx.arange(3)).dtype == mx.int32


def test_shapes_have_64_bits():
    x = mx.zeros((2**20, 3 * 2**14))
    assert x.flatten().shape == (3 * 2**34,)
    assert mx.arange(2**33)[-2:].tolist() == [2**33 - 2, 2**33 - 1]
    with pytest.raises(ValueError, match="too many elements"):
        mx.zeros((2**40, 2**40))


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: x.reshape(5, -1),
        lambda xp, x: x.transpose(2, 0, 3, 1).reshape(8, 15),
        lambda xp, x: xp.moveaxis(x, 0, -2),
        lambda xp, x: x.swapaxes(1, 3),
        lambda xp, x: xp.expand_dims(x, (0, -2)).squeeze(0),
        lambda xp, x: xp.flip(x, (1, 2)),
        lambda xp, x: xp.tile(x, (2, 1, 1, 1, 3)),
        lambda xp, x: xp.repeat(x, 3, 1),
        lambda xp, x: xp.stack([x, -x], 2),
        lambda xp, x: xp.concatenate([x, x[:, :0], x[:, 1:] * 2], 1),
        lambda xp, x: xp.concatenate([x, x.T], None),
        lambda xp, x: xp.split(x, 2, 2)[1],
        lambda xp, x: xp.split(x, [1, 4], -1)[1],
        lambda xp, x: xp.take(x, xp.array([[7, -1]])),
        lambda xp, x: xp.take(x, 1, 2),
    ],
)
def test_rearrangements(call):
    assert_equal(call(mx, mx.array(BASE)), call(np, BASE))


def test_as_strided():
    x = mx.arange(10)
    assert mx.as_strided(x, (3, 4), (3, 1)).tolist() == [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 8, 9]]
    with pytest.raises(ValueError, match="reach outside"):
        mx.as_strided(x, (3, 4), (3, 1), 1)


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize(
    "shape", [(257, 130), (1000, 3), (3, 1000), (700, 7), (2, 65, 33), (4,) * 7]
)
def test_copies_between_layouts(shape, dtype):
    values = sample(np.random.default_rng(0), shape, dtype)
    x = put(values, dtype)
    for view in (lambda a: a.T, lambda a: a.swapaxes(-1, -2)[..., ::-1], lambda a: a[..., ::2]):
        assert_equal(mx.contiguous(view(x)), view(values))


@pytest.mark.parametrize(
    "key",
    [
        *BASIC_KEYS,
        np.s_[[1, 0, 1]],
        np.s_[:, [[2], [0]], [1, -1]],
        np.s_[[1, 0], :, [1, 2]],
        np.s_[:, 1, :, [4, 2]],
        np.s_[:, None, 1, np.array([3, 0], np.uint8)],
        np.s_[:, []],
    ],
)
def test_subscripts(key):
    assert_equal(mx.array(BASE)[key], BASE[key])


@pytest.mark.parametrize("key", BASIC_KEYS)
def test_assignment(key):
    for value in (7, -BASE[key], np.ones(BASE[key].shape[-1:])):
        x, expected = mx.array(BASE), BASE.copy()
        x[key], expected[key] = value, value
        assert_equal(x, expected)


def test_assignment_changes_one_array_only():
    x = put(np.arange(6))
    same, copied, view, pending = x, copy.deepcopy(x), x[:2], x + 1
    x[1:] = x[:-1]
    x *= 2
    assert same.tolist() == [0, 0, 2, 4, 6, 8]
    assert (copied.tolist(), view.tolist(), pending[1].item()) == (list(range(6)), [0, 1], 2)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (np.s_[0, 3], "index 3 is out of range for axis 1 of size 3"),
        (np.s_[0, 0, 0, 0, 0], "too many indices"),
        (np.s_[..., 0, ...], "only one ellipsis"),
        (1.5, "got float32"),
        ("a", "got str"),
    ],
)
def test_bad_subscripts(key, message):
    with pytest.raises(IndexError, match=message):
        mx.array(BASE)[key]


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize("width", [1, 3, 64, 1001])
def test_take_rows(width, dtype):
    rng = np.random.default_rng(0)
    values, rows = sample(rng, (300, width), dtype), rng.integers(-300, 300, 2500)
    assert_equal(put(values, dtype)[mx.array(rows, mx.int32)], values[rows])


@pytest.mark.parametrize(("index", "dtype"), [(4, "int32"), (-5, "int64"), (2**64 - 1, "uint64")])
def test_an_index_out_of_range_spoils_only_what_depends_on_it(index, dtype):
    x = put(np.arange(4))
    bad, good = x[mx.array([0, index], getattr(mx, dtype))] + 1, x * 2
    for _ in range(2):
        with pytest.raises(IndexError, match="out of range for an axis of size 4"):
            mx.eval(good, bad.sum())
    with pytest.raises(IndexError):
        get(bad)
    assert (good + x).tolist() == [0, 3, 6, 9]


@pytest.mark.parametrize("caught", [ValueError, IndexError])
@pytest.mark.parametrize("op", [mx.sum, mx.sort, mx.cumsum, mx.expand_dims, mx.squeeze])
def test_a_bad_axis_is_caught_as_in_mlx_or_numpy(op, caught):
    with pytest.raises(caught, match="axis 5 is out of range"):
        op(mx.ones((2, 2)), 5)
