import numpy as np
import pytest
import wootz.core as mx
from support import (
    DTYPES,
    FLOATS,
    assert_close,
    assert_equal,
    get,
    kinds,
    on_gpu,
    put,
    sample,
    wide,
)

UFUNCS = {
    "cumsum": np.add,
    "cumprod": np.multiply,
    "cummin": np.minimum,
    "cummax": np.maximum,
    "logcumsumexp": np.logaddexp,
}
# Around each change of tiles, chunks, teams and splits, along rows and down columns.
CASES = [((3, n), 1) for n in (1, 2, 31, 32, 33, 1023, 1024, 1025, 4097, 20000)]
CASES += [((n, 40), 0) for n in (2, 16, 17, 127, 128, 129, 513)]
CASES += [((5, n, inner), 1) for n in (3, 300) for inner in (2, 7, 8, 33)]
CASES += [((300001,), 0), ((70001, 3), 0), ((40001, 9), 0), ((3000, 5), 1), ((900, 3, 2), 1)]
CASES += [((9, 2049), 0), ((700, 100), 1), ((2, 150000), 1)]


def expected(name, values, axis, reverse=False, inclusive=True, identity=0):
    turn = (lambda x: np.flip(x, axis)) if reverse else (lambda x: x)
    result = UFUNCS[name].accumulate(turn(values), axis, dtype=values.dtype)
    if not inclusive:
        result = np.roll(result, 1, axis)
        np.moveaxis(result, axis, 0)[0] = identity
    return turn(result)


@pytest.mark.each_target
def test_every_layout_of_the_work():
    rng = np.random.default_rng(0)
    for shape, axis in CASES:
        values = sample(rng, shape, "int32")
        x = put(values, "int32")
        for options in [{}, {"reverse": True, "inclusive": False}]:
            assert_equal(mx.cumsum(x, axis, **options), expected("cumsum", values, axis, **options))


@pytest.mark.each_target
@pytest.mark.parametrize("name", UFUNCS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(name, dtype):
    rng = np.random.default_rng(1)
    identity = {"cumsum": 0, "cumprod": 1, "cummin": np.inf}.get(name, -np.inf)
    values = rng.standard_normal((35, 1100))
    x = put(1 + values / 64 if name == "cumprod" else values, dtype)
    for axis, reverse, inclusive in [(0, True, True), (1, False, False)]:
        got = getattr(x, name)(axis, reverse=reverse, inclusive=inclusive)
        assert got.dtype == x.dtype
        # NumPy's own float64 scan adds one by one, so it needs more digits to be the reference.
        exact = expected(
            name, wide(get(x)).astype(np.longdouble), axis, reverse, inclusive, identity
        )
        assert_close(got, wide(exact), 32 if (name, dtype) == ("cumprod", "float64") else 8)


@pytest.mark.parametrize("dtype", [each for each in DTYPES if each not in FLOATS])
def test_other_dtypes(dtype):
    values = sample(np.random.default_rng(2), (4, 37), dtype)
    x = put(values, dtype)
    for name in ["cumsum", "cumprod", "cummin", "cummax"]:
        source = values.astype(np.int32) if (name, dtype) == ("cumsum", "bool_") else values
        got = getattr(mx, name)(x, 1, reverse=True)
        assert got.dtype.name.rstrip("_") == source.dtype.name
        if dtype == "complex64":
            assert_close(got, expected(name, wide(source), 1, reverse=True), 16)
        else:
            assert_equal(got, expected(name, source, 1, reverse=True))


@pytest.mark.parametrize("dtype", ["bool_", "uint8", "int8", "int16", "uint32", "int64"])
def test_an_exclusive_extreme_starts_from_the_dtypes_limit(dtype):
    x = mx.ones(2, getattr(mx, dtype))
    low, high = (0, 1) if dtype == "bool_" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert mx.cummax(x, inclusive=False).tolist() == [low, 1]
    assert mx.cummin(x, inclusive=False).tolist() == [high, 1]


def test_special_values():
    values = np.ones(5000, np.float32)
    values[1500] = np.nan
    for name in ["cummin", "cummax", "cumsum"]:
        assert_equal(getattr(mx, name)(put(values)), expected(name, values, 0))
    edges = np.array([-np.inf, -np.inf, 1000, 1000, np.inf, 3])
    assert_close(mx.logcumsumexp(put(edges)), np.logaddexp.accumulate(edges))
    assert_equal(mx.cumprod(put([0] + [3] * 300)), np.zeros(301))


def test_long_sums_keep_their_digits():
    assert mx.cumsum(mx.ones(640, mx.bfloat16))[-1].item() == 640
    values = np.random.default_rng(3).random(1 << 22, np.float32)
    assert_close(mx.cumsum(put(values)), np.cumsum(wide(values)), 2)


def test_the_map_before_a_scan_joins_it():
    values = sample(np.random.default_rng(4), (50, 70), "float32")
    x = put(values)
    for axis in (0, 1):
        y = mx.cumsum(mx.exp(x.T[::-1]) * 2 + mx.arange(50), axis, reverse=True)
        assert kinds(y) == ["cumsum"]
        source = np.exp(wide(values).T[::-1]) * 2 + np.arange(50)
        assert_close(y, expected("cumsum", source, axis, reverse=True))
    held = x * 3
    assert_close(
        mx.cumsum(held) + held.reshape(-1), 3 * (np.cumsum(wide(values)) + values.ravel()), 8
    )
    assert_equal(mx.cumsum(mx.broadcast_to(put([1, 2, 3]), (4, 3))), np.cumsum([1, 2, 3] * 4))


@pytest.mark.parametrize("length", [2, 33, 252, 257, 1030, 8192, 8193])
def test_what_reads_a_scan_joins_it_on_the_gpu(length):
    values = sample(np.random.default_rng(5), (11, length), "float32")
    x = put(values)

    def statistics(xp, steps):
        paths = xp.exp((steps / 64).cumsum(1))
        return paths.mean(1), paths.min(1)

    got = statistics(mx, x)
    assert kinds(*got) == (["row"] if on_gpu() and length <= 8192 else ["cumsum", "reduce"])
    mx.eval(got)
    for ours, exact in zip(got, statistics(np, wide(values)), strict=True):
        assert_close(ours, exact, 8)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "bfloat16", "float64"])
def test_scans_among_the_passes_of_a_row(dtype):
    values = np.random.default_rng(6).integers(0, 3, (5, 3, 101))
    x = put(values, dtype)
    peaks = np.maximum.accumulate(values.max(-1, keepdims=True) - values, -1)
    assert_equal(mx.cummax(x.max(-1, keepdims=True) - x, -1).cumsum(-1) * 1, peaks.cumsum(-1))
    assert_equal(
        mx.cummin(x + 1, -1) + x.cumprod(-1).max(-1, keepdims=True).astype(mx.bool_),
        np.minimum.accumulate(values + 1, -1) + (values[..., :1] > 0),
    )
    flat = values.reshape(5, -1).cumsum(1).reshape(values.shape)
    assert_equal(
        x.astype(mx.int32).reshape(5, -1).cumsum(1).reshape(x.shape) - mx.arange(101),
        flat - np.arange(101),
    )
    assert_equal(x.cumsum(-1).astype(mx.int32).sum(0), values.cumsum(-1).sum(0))


def test_arguments():
    assert mx.cumsum(mx.zeros((3, 0)), 1).shape == (3, 0)
    assert mx.cumsum(mx.array(3)).tolist() == [3]
    assert mx.cumsum(mx.array([100, 100], mx.int8), dtype=mx.int32).tolist() == [100, 200]
    assert mx.logcumsumexp(mx.arange(3)).dtype == mx.float32
    with pytest.raises(ValueError, match="cummax: axis 2 is out of range"):
        mx.cummax(mx.ones((2, 2)), 2)


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 8, 9])
def test_short_adjacent_rows(length, dtype):
    values = np.random.default_rng(9).integers(-9, 9, (11001, length)).astype(dtype)
    x = put(values, dtype)
    assert_equal(mx.cummax(x, 1), np.maximum.accumulate(values, 1))
    assert_equal(mx.cumsum(x[1:], 1, inclusive=False), (values.cumsum(1) - values)[1:])


def test_short_rows_have_the_same_bits_fused_or_not():
    for shape in [(7, 5), (8, 5), (99, 8)]:
        x = put(np.random.default_rng(10).standard_normal(shape))
        assert_equal(mx.cumsum(2 * x, 1), 2 * get(mx.cumsum(x, 1)))


def test_the_array_api_may_ask_for_the_identity_first():
    x = mx.array([[2, 3], [4, 5]])
    assert mx.cumulative_sum(x, axis=-1, include_initial=True).tolist() == [[0, 2, 5], [0, 4, 9]]
    assert mx.cumulative_prod(x[0], include_initial=True).tolist() == [1, 2, 6]
    assert mx.cumulative_prod(x[0], include_initial=False).tolist() == [2, 6]
