import numpy as np
import pytest
import wootz.core as mx
from support import DTYPES, assert_close, assert_equal, get, put, run_python, sample, wide

# One for each way to run a reduction, on either back end.
CASES = [
    ((1,), None),
    ((1000,), None),
    ((1_000_003,), None),
    ((70_000, 3), 1),
    ((5000, 6), 1),
    ((300, 16), 1),
    ((300, 95), 1),
    ((300, 127), 1),
    ((300, 128), 1),
    ((33, 4096), 1),
    ((3, 200_001), 1),
    ((3000, 4100), 0),
    ((100_000, 2), 0),
    ((20_000, 16), 0),
    ((5, 70_000), 0),
    ((20, 300, 50), 1),
    ((64, 48, 7), (0, 2)),
    ((6, 5, 40, 300), (0, 3)),
]


@pytest.mark.each_target
@pytest.mark.parametrize(("shape", "axis"), CASES)
def test_shapes(shape, axis):
    a = sample(np.random.default_rng(0), shape, "float32")
    x = put(a)
    assert_close(x.sum(axis), wide(a).sum(axis), 2, np.abs(wide(a)).sum(axis))
    assert_equal(x.max(axis), a.max(axis))
    if not isinstance(axis, tuple):
        ties = np.round(a)
        assert_equal(put(ties).argmin(axis), ties.argmin(axis))


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_dtypes(dtype, axis):
    a = sample(np.random.default_rng(0), (150, 201), dtype)
    x = put(a, dtype)
    names = ["min", "max", "argmin", "argmax", "any", "all"]
    results = [getattr(x, name)(axis) for name in [*names, "sum"]]
    mx.eval(results)
    for name, result in zip(names, results, strict=False):
        assert_equal(result, getattr(a, name)(axis))
    if a.dtype.kind in "fc":
        # NumPy's own float64 sum down a column is less accurate than this asks for.
        exact = a.astype(np.result_type(a, np.longdouble)).sum(axis)
        assert_close(results[-1], exact, 1, np.abs(wide(a)).sum(axis))
    else:
        assert_equal(results[-1], a.sum(axis))


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float16", "float64", "complex64"])
def test_prod(dtype):
    a = sample(np.random.default_rng(0), (7, 5), dtype)
    result = put(a, dtype).prod(0)
    if a.dtype.kind in "fc":
        assert_close(result, wide(a).prod(0), 8)
    else:
        assert_equal(result, a.prod(0).astype(result.dtype.name))


def test_result_dtypes():
    expected = {
        mx.bool_: mx.int32,
        mx.int8: mx.int32,
        mx.uint8: mx.uint32,
        mx.bfloat16: mx.bfloat16,
    }
    assert {dtype: mx.ones(3, dtype).sum().dtype for dtype in expected} == expected
    assert mx.arange(3).mean().dtype == mx.float32
    assert mx.arange(3).argmax().dtype == mx.uint32
    assert mx.ones(3, mx.complex64).var().dtype == mx.float32


@pytest.mark.each_target
@pytest.mark.parametrize(("shape", "axis"), [((4, 300_000), 1), ((500, 130), 0), ((500, 5), 1)])
def test_the_first_nan_wins(shape, axis):
    rng = np.random.default_rng(0)
    a = sample(rng, shape, "float32")
    a.flat[rng.integers(0, a.size, 6)] = np.nan
    for name in ["min", "max", "argmin", "argmax"]:
        assert_equal(getattr(put(a), name)(axis), getattr(a, name)(axis))


def test_extremes_of_infinities_and_of_flipped_arrays():
    assert put(np.full(1000, -np.inf)).argmax().item() == 0
    a = np.round(sample(np.random.default_rng(0), (40, 300), "float32"))
    assert put(a).T[::-1].argmax().item() == a.T[::-1].argmax()


@pytest.mark.each_target
def test_long_sums_stay_accurate():
    assert mx.ones(1024, mx.bfloat16).sum().item() == 1024
    assert mx.ones(100_000, mx.float16).mean().item() == 1
    tenth = float(np.float32(0.1))
    assert_close(put(np.full(1 << 24, tenth)).sum(), np.float64(tenth * 2**24), 16)
    assert_close(put(np.full((1 << 17, 128), tenth)).sum(0), np.full(128, tenth * 2**17), 16)
    assert mx.full(4, 2**31 - 1).mean().item() == 2**31


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_mean_var_std(axis):
    a = sample(np.random.default_rng(0), (300, 500), "float32") + 1000
    x = put(a)
    assert_close(x.mean(axis), wide(a).mean(axis))
    assert_close(x.var(axis, ddof=1), wide(a).var(axis, ddof=1), 16)
    assert_close(x.std(axis, keepdims=True), wide(a).std(axis, keepdims=True), 16)


@pytest.mark.parametrize("count", [2**22 - 1, 2**22])
@pytest.mark.parametrize("first", [1000, -1e6])
def test_the_variance_of_a_long_array_far_from_zero(count, first):
    a = sample(np.random.default_rng(0), count, "float32") + 1000
    a[0] = first
    x = put(a)
    assert_close(x.var(ddof=1), wide(a).var(ddof=1), 16)
    assert_close(
        mx.grad(mx.var)(x),
        2 * (wide(a) - wide(a).mean()) / count,
        16,
        1000 / count + abs(first) / count,
    )


def test_columns_that_are_not_adjacent():
    a = sample(np.random.default_rng(0), (700, 1100), "int32")
    for step in (-1, 2, -4, 5):
        assert_equal(put(a, "int32")[:, ::step].sum(0), a[:, ::step].sum(0))


def test_empty_arrays():
    x = mx.zeros((3, 0))
    assert x.sum(1).tolist() == [0, 0, 0] and x.prod(1).tolist() == [1, 1, 1]
    assert x.all().item() and not x.any().item()
    assert x.max(0).shape == (0,) and np.isnan(get(x.mean()))
    with pytest.raises(ValueError, match="max: an empty axis"):
        x.max(1)


def test_bad_axes():
    with pytest.raises(ValueError, match="sum: axis 2 is out of range for 2 axes"):
        mx.ones((2, 3)).sum(2)
    with pytest.raises(ValueError, match="axis 1 is given twice"):
        mx.ones((2, 3)).sum((1, -1))


@pytest.mark.cpu
def test_the_number_of_threads_changes_no_bit():
    program = """
import hashlib, numpy as np, wootz.core as mx
mx.set_default_device(mx.cpu)
x = mx.array(np.random.default_rng(0).standard_normal((700, 5000)))
results = [x.sum(), x.sum(0), x.var(1), x @ x.T, x[:40] @ x[:50].T, x[0] @ x.T, x[:, 0] @ x]
print(hashlib.sha256(b"".join(np.array(each).tobytes() for each in results)).hexdigest())
"""
    assert len({run_python("-c", program, WOOTZ_NUM_THREADS=n) for n in "137"}) == 1


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["int8", "uint32", "float64"])
def test_short_rows_that_lie_end_to_end(dtype):
    rng = np.random.default_rng(9)
    for length in [2, 3, 4, 5, 8, 9, 16, 17, 33]:
        a, b = sample(rng, (3, 701, length), dtype), sample(rng, (3, 1, length), dtype)
        product = put(a, dtype) * put(b, dtype)
        results = [product.min(-1), product.max(-1), (product > 0).sum(-1)]
        mx.eval(results)
        for got, reduce in zip(
            results, [np.min, np.max, lambda x, axis: (x > 0).sum(axis)], strict=True
        ):
            assert_equal(got, reduce(a * b, -1))


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_a_few_long_columns(dtype):
    rng = np.random.default_rng(0)
    for shape in [
        (2, 2),
        (1365, 3),
        (1366, 3),
        (40_001, 7),
        (3, 171, 24),
        (301, 95),
        (301, 96),
        (33, 2051),
    ]:
        a = sample(rng, shape, dtype)
        x = put(a, dtype)
        for key in [np.s_[...], np.s_[..., 1:], np.s_[..., ::2], np.s_[..., ::-1]]:
            assert_equal(x[key].min(-2), a[key].min(-2))
            assert_equal(x[key].argmax(-2), a[key].argmax(-2))
            assert_equal(x[key] - x[key].max(-2, True), a[key] - a[key].max(-2, keepdims=True))
            assert_close(x[key].mean(-2), wide(a[key]).mean(-2), scale=np.abs(a).mean())
            assert_close(x[key].var(-2), a[key].astype(np.longdouble).var(-2), 16)
