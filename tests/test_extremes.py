"""`minmax`, and `unique` with a size."""

import numpy as np
import pytest
import wootz.core as mx
from support import DTYPES, assert_equal, put, rounded


def test_minmax():
    values = np.array([[3, np.nan, 1], [-2, 5, 4]])
    for axis in [None, 0, (-1,)]:
        low, high = mx.minmax(put(values), axis, keepdims=True)
        assert_equal(low, values.min(axis, keepdims=True))
        assert_equal(high, values.max(axis, keepdims=True))
    with pytest.raises(ValueError, match="minmax: an empty axis"):
        mx.minmax(mx.zeros((0, 2)), 0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [0, 1, 5, 9])
def test_unique_of_a_size(dtype, size):
    values = rounded(np.random.default_rng(0).integers(0, 5, (7, 6)), dtype)
    distinct, index, inverse, counts = np.unique(values.T, True, True, True)
    kept = np.where(np.arange(size) < len(distinct), np.arange(size), 0)
    found = np.arange(size) < len(distinct)
    got = mx.compile(lambda x: mx.unique(x, size, True, True, True))(put(values, dtype).T)
    expected = distinct[kept], index[kept], inverse.clip(0, max(size - 1, 0)), counts[kept] * found
    for ours, theirs in zip(got, expected, strict=True):
        assert_equal(ours, theirs)
    filled = mx.unique(put(values, dtype), size=size, fill_value=1)
    assert_equal(filled, np.where(found, distinct[kept], 1))


def test_unique_of_a_size_at_the_edges():
    values, counts = mx.unique(put([np.nan, 1, np.nan]), 3, return_counts=True, fill_value=-1)
    assert_equal(values, [1, np.nan, -1])
    assert_equal(counts, [1, 2, 0])
    assert_equal(mx.unique(mx.array(7), 2), [7, 7])
    assert_equal(mx.unique(mx.zeros(0), 2, fill_value=3), [3, 3])
    assert_equal(mx.vmap(lambda x: mx.unique(x, 2))(put([[2, 1, 2], [4, 4, 4]])), [[1, 2], [4, 4]])
    for arguments in [(mx.zeros(0), 2), (mx.zeros(3), -1), (mx.zeros(3), 2, *[False] * 3, [1, 2])]:
        with pytest.raises(ValueError, match="unique"):
            mx.unique(*arguments)


@pytest.mark.cpu
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_the_gpu_kernels_compile(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    x = put(np.ones(40))
    results = mx.unique(x, 5, True, True, True), mx.minmax(x)
    assert mx.precompile(results, architecture=architecture) > 0
