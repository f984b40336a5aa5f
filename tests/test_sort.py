import bisect

import numpy as np
import pytest
import wootz.core as mx
from support import DTYPES, assert_close, assert_equal, get, put, sample, wide

# Around each change of network, of tiles, and of how threads share a row.
SHAPES = [
    (50, 2),
    (70, 31),
    (9, 33),
    (5, 511),
    (5, 512),
    (3, 1024),
    (3, 1025),
    (2, 4096),
    (2, 4097),
]
SHAPES += [(2, 8192), (2, 8193), (1, 16383), (1, 16384), (3, 20000), (1, 131071), (1, 140000)]


def awkward(rng, shape, dtype):
    """With many ties, and with every special value that the dtype has."""
    values = sample(rng, shape, dtype)
    if values.dtype.kind in "fc":
        specials = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0]
    else:
        specials = [False] if dtype == "bool_" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    chosen = rng.random(shape) < 0.2
    values[chosen] = rng.choice(np.array(specials, values.dtype), chosen.sum())
    return values


def check_partition(parted, values, kth):
    ordered = np.sort(values)
    np.testing.assert_array_equal(parted[:, kth], ordered[:, kth])
    np.testing.assert_array_equal(np.sort(parted[:, :kth]), ordered[:, :kth])
    np.testing.assert_array_equal(np.sort(parted[:, kth:]), ordered[:, kth:])


def check_everything(values, dtype, places):
    x = put(values, dtype)
    assert_equal(mx.sort(x), np.sort(values))
    assert_equal(mx.argsort(x), np.argsort(values, stable=True))
    for kth in places:
        check_partition(get(mx.partition(x, kth)), values, kth)
        positions = get(mx.argpartition(x, kth))
        assert (np.sort(positions) == np.arange(values.shape[1])).all()
        check_partition(np.take_along_axis(values, positions, 1), values, kth)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_every_length(shape, dtype):
    values = awkward(np.random.default_rng(0), shape, dtype)
    check_everything(values, dtype, [0, shape[1] * 2 // 5, -1])


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    for shape in [(4, 100), (1, 17001)]:
        check_everything(awkward(np.random.default_rng(1), shape, dtype), dtype, [shape[1] // 3])


def test_patterns_that_mislead_a_sample():
    steps = np.arange(1 << 16)
    for values in [steps, steps[::-1], steps % 64, steps * 0, np.minimum(steps, 5)]:
        check_everything(values[None].astype(np.int32), "int32", [3, 40000])


def test_axes_and_layouts():
    values = sample(np.random.default_rng(2), (6, 7, 8), "float32")
    x = put(values)
    for axis in (0, 1, -1, None):
        assert_equal(mx.sort(x.T[::-1], axis), np.sort(values.T[::-1], axis))
        assert_equal(mx.argsort(x[:, 1:, :5], axis), np.argsort(values[:, 1:, :5], axis))
    assert_equal(mx.sort(mx.broadcast_to(x[0, 0], (3, 8))), np.sort([values[0, 0]] * 3))
    assert mx.sort(mx.zeros((3, 0))).shape == (3, 0)
    assert mx.argsort(x).dtype == mx.uint32


@pytest.mark.parametrize("length", [9, 256, 257, 30000])
def test_topk(length):
    values = sample(np.random.default_rng(3), (length, 3), "float32")
    for k in (0, 1, 5, length):
        assert_equal(mx.topk(put(values), k, 0), np.sort(values, 0)[length - k :])


@pytest.mark.parametrize("dtype", ["int32", "float16", "float32", "float64"])
def test_median(dtype):
    values = sample(np.random.default_rng(4), (4, 5, 1001), dtype)
    for axes in (None, 0, 2, (0, 2), (2, 1)):
        got = mx.median(put(values, dtype), axes, keepdims=True)
        assert_close(got, np.median(wide(values), axes, keepdims=True), 1)


def test_the_median_of_special_values():
    rows = [
        [1, np.nan, 2, 3],
        [3e38, 3e38, 3e38, 1],
        [1, 2, 3, np.inf],
        [1, np.inf, np.inf, np.inf],
    ]
    assert_close(
        mx.median(put(rows), 1), [np.nan, 3e38, 2.5, np.inf], scale=np.array([1, 3e38, 1, 1])
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(dtype, side):
    rng = np.random.default_rng(5)
    values = awkward(rng, (3, 700), dtype)
    for length in (0, 1, 2, 1000):
        sequence = np.sort(awkward(rng, length, dtype))
        got = mx.searchsorted(put(sequence, dtype), put(values, dtype), side)
        assert_equal(got, np.searchsorted(sequence, values, side))


@pytest.mark.parametrize("dtype", ["bool_", "int16", "float32"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_unique(dtype, axis):
    values = np.random.default_rng(6).integers(0, 3, (40, 3)).astype(getattr(np, dtype))
    got = mx.unique(put(values, dtype), True, True, True, axis)
    for ours, theirs in zip(got, np.unique(values, True, True, True, axis), strict=True):
        assert_equal(ours, theirs)


def test_unique_counts_nans_as_one():
    assert_equal(mx.unique(put([np.nan, 0.0, -0.0, np.nan, 1])), [0, 1, np.nan])
    assert mx.unique(mx.zeros((0, 3))).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mx.sort(x, 2), "sort: axis 2 is out of range"),
        (lambda x: mx.argpartition(x, -4), "kth -4 is out of range for an axis of size 3"),
        (lambda x: mx.topk(x, 4), "expected k from 0 to the axis's size 3, got 4"),
        (lambda x: mx.median(x[:0]), "an empty axis has no median"),
        (lambda x: mx.searchsorted(x, x), "expected a 1-d sequence"),
        (lambda x: mx.searchsorted(x[0], x, "up"), 'got "up"'),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(mx.ones((2, 3)))


@pytest.mark.parametrize("alike", [0, 15, 16, 64, 69])
def test_unique_rows_that_begin_alike(alike):
    rng = np.random.default_rng(9)
    values = rng.integers(0, 3, (20, 70), np.int32)[rng.integers(0, 20, 50)]
    values[:, :alike] = 1
    for got, expected in zip(
        mx.unique(put(values, "int32"), True, True, True, 0),
        np.unique(values, True, True, True, 0),
        strict=True,
    ):
        assert_equal(got, expected)


@pytest.mark.parametrize("axis", [0, -1, None])
def test_descending(axis):
    values = np.random.default_rng(10).integers(0, 4, (5, 6), np.int32)
    x = put(values, "int32")
    assert_equal(mx.sort(x, axis, descending=True), -np.sort(-values, axis))
    assert_equal(
        mx.argsort(x, axis=axis, descending=True, stable=True),
        np.argsort(-values, axis, kind="stable"),
    )
    assert_equal(mx.sort(x, axis, stable=False), np.sort(values, axis))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searching_between_uint64_and_signed_integers(side):
    signed, unsigned = [-(2**63), -1, 0, 2**24, 2**63 - 1], [0, 2**24 + 1, 2**63, 2**64 - 1]
    arrays = [(signed, mx.array(signed, mx.int64)), (unsigned, mx.array(unsigned, mx.uint64))]
    for (sequence, x), (values, y) in [arrays, arrays[::-1]]:
        expected = [getattr(bisect, f"bisect_{side}")(sequence, each) for each in values]
        assert mx.searchsorted(x, y, side).tolist() == expected
